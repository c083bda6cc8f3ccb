"""`dropline init`: make a home, with a commented configuration that fits the repository."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from dropline import config, limits
from dropline.config import Repo, is_local
from dropline.errors import BadText, ConfigError, DroplineError
from dropline.home import Home
from dropline.store.task import first_line
from dropline.workspace import git
from dropline.workspace.mirror import Mirror
from dropline.yamlish import scalar
from dropline_scripts.commands import guess as guesses
from dropline_scripts.commands.context import complain, say, typed
from dropline_scripts.commands.guess import Guess

_TEMPLATE = """\
# Dropline's settings. docs/configuration.md has every key, and `dropline doctor` tries them out.

repos:
  {name}:
    url: {url}
    # Work starts from this branch.
    {base}
    # Runs in the sandbox, before the agent and before verify. HOME is new for each checkout.
    {setup}
    # Must pass on a clean checkout of the agent's commit, with no network.
    {verify}
    # No task may change these paths.
    protected: [".github/**"]
    # `branch` pushes to dropline/<id>. `base` merges into the base, checks again, and pushes that.
    deliver: branch
    # The sandbox sees nothing of your home folder or your environment but what these two list.
    # Proxy, CA and package index settings reach it only through them. The agent can read what you list.
    {read}
    {env}

# The built-in agent needs a model, on any server that speaks OpenAI's chat completions.
# Uncomment these lines and fill them in. A local server needs no key.
# models:
#   worker:
#     base_url: https://api.example.com/v1
#     model: NAME
#     api_key_env: MODEL_API_KEY

# Or let any program be the agent. It starts in the checkout, with the request on standard input.
# agents:
#   default: {{kind: command, run: [codespell, -w]}}

# How many tasks are worked on at once.
workers: 3
"""


@click.command()
@click.argument("folder", metavar="[DIR]", required=False)
@click.option("--repo", "url", metavar="URL", required=True, help="The repository: a git URL or a local path.")
@click.option("--home", "named", metavar="DIR", help="The same as DIR. Default: DROPLINE_HOME, or this folder.")
def init(folder: str | None, url: str, named: str | None) -> None:
    """Make a home: the folders, and a dropline.yaml to start from."""
    given = folder or named or click.get_current_context().meta.get("home") or os.environ.get("DROPLINE_HOME")
    home = Home(Path(os.path.expanduser(given or ".")))
    if os.path.lexists(home.config):
        raise DroplineError(f"{home.config} exists, and is left alone. Edit it, or name another folder.")
    url = _checked(typed(url), home)
    name = name_for(url)
    git.program()
    home.create()
    base, guess = _inspect(Mirror(home, name, Repo(url)))
    with home.config.open("x", encoding="utf-8") as file:
        file.write(render(name, url, base, guess, guesses.certificate_variables(os.environ) if guess.setup else []))
    say(f"Made a home in {home.root}.")
    say(f"The repository looks like {guess.kind}." if guess.kind else "Its kind of project was not recognised.")
    say(f"Its check is `{guess.verify}`." if guess.verify else "Set `verify`, or its work will be marked unverified.")
    say("\nNext:")
    if home.root != Path.cwd():
        say(f"  cd {shlex.quote(str(home.root))}")
    say("  edit dropline.yaml: name your model, and check `setup` and `verify`\n  dropline doctor")


def _checked(url: str, home: Home) -> str:
    if not url.strip():
        raise ConfigError("--repo is empty. Give a git URL or the path of a repository.")
    if is_local(url) or os.path.isdir(url):
        url = os.path.abspath(os.path.expanduser(url))
        if not os.path.exists(url):
            raise ConfigError(f"--repo: there is no {url}. Give a git URL or the path of a repository.")
    try:
        config.parse(render("app", url, "", Guess(), []), home.root)
    except BadText as error:
        raise ConfigError(f"--repo: {str(error).removeprefix('repos.app.url: ')}") from None
    return url


def _inspect(mirror: Mirror) -> tuple[str, Guess]:
    """A remote that cannot be read now costs only the guesses."""
    try:
        tip = mirror.fetch_base()
        listing = os.fsdecode(git.local(mirror.path, "ls-tree", "-z", "--name-only", tip).stdout)
        files = dict.fromkeys(listing.split("\0"), "")
        for name in files.keys() & guesses.WORTH_READING:
            blob = git.local(mirror.path, "cat-file", "blob", f"{tip}:{name}", most=16 * limits.MIB, check=False)
            files[name] = git.word(blob)
        return mirror.base_branch(), guesses.guess(files, guesses.installed())
    except DroplineError as error:
        complain(f"nothing could be guessed, because {first_line(str(error))}")
        return "", Guess()


def name_for(url: str) -> str:
    last = re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    return re.sub(r"[^\w.-]+", "-", last)[:60].strip("-.") or "app"


def render(name: str, url: str, base: str, guess: Guess, variables: Sequence[str]) -> str:
    setup = ["# setup: npm ci", "# setup_network: true"]
    if guess.setup:
        setup = ["setup: |", *(f"  {command}" for command in guess.setup)]
        setup += ["# Lets setup download packages. Install scripts that an agent has edited run with it too."]
        setup += ["setup_network: true"]
    return _TEMPLATE.format(
        name=scalar(name),
        url=scalar(url),
        base=f"base: {scalar(base)}" if base else "# base: main",
        setup="\n    ".join(setup),
        verify=f"verify: {scalar(guess.verify)}" if guess.verify else "# verify: make test",
        read=f"read: {scalar(list(guess.read))}" if guess.read else "# read: [/opt/toolchain]",
        env=f"env: [{', '.join(variables)}]" if variables else "# env: [HTTPS_PROXY, PIP_INDEX_URL, SSL_CERT_FILE]",
    )
