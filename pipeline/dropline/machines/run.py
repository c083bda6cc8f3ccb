"""A machine that a command of the operator's reaches, such as `docker exec -i`."""

from dropline.config import Config
from dropline.home import Home
from dropline.machines.stream import Program, Stream, last_words
from dropline.sandbox.workspace import MachineUnavailable

UPGRADE = "Install this version of Dropline there."


def dial(home: Home, config: Config, name: str, claim: str) -> Stream:
    argv, fix = list(config.machines[name].run or ()), f"If that lasts, check machines.{name}.run."

    def explain(code: int, errors: str) -> str:
        return f"{last_words(errors) or f'its command exited with {code}'}. {fix}"

    try:
        return Program(argv, explain, cwd=str(home.root))
    except OSError as error:
        raise MachineUnavailable(f"machine {name}: cannot start {argv[0]} ({error.strerror}). {fix}") from None
