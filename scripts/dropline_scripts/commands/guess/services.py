"""Suggest `services` for the servers that a project's CI starts, and the variables by which its tests find them."""

import re
import shlex
from collections.abc import Mapping

from dropline.config.limits import Service
from dropline_scripts.commands.guess.ci import Command, Container, Job
from dropline_scripts.commands.guess.project import Host

_SERVERS = {
    "redis": r"redis|valkey",
    "postgres": r"postgres|postgis|pgvector|timescale",
    "memcached": r"memcached",
    "mysql": r"mysql|mariadb",
    "mongodb": r"mongo",
    "rabbitmq": r"rabbitmq",
    "elasticsearch": r"elasticsearch|opensearch",
}
_STARTS_A_SERVER = ("sudo", "systemctl", "service", "docker", "redis-server", "memcached")
_FOR_THE_TESTS = re.compile(r"DJANGO_SETTINGS_MODULE|PYTHONPATH|TZ|NODE_ENV")
_FOR_A_SERVER = re.compile(r"PG[A-Z]+|(\w+_)?(DATABASE|DB|POSTGRES\w*|REDIS|MEMCACHED?)(_\w+)?")
_SECRET = re.compile(r"PASS|PWD|SECRET|TOKEN|KEY")
_WORD = re.compile(r"\w[\w-]{0,62}", re.ASCII)


def suggest(job: Job, host: Host) -> tuple[dict[str, Service], list[str]]:
    """The entries, and what the person must be told."""
    started = [command for command in job.commands if command.program in _STARTS_A_SERVER]
    containers = [*job.containers, *(Container(" ".join(each.words)) for each in started if _starts(each))]
    services, notes = {}, []
    for name, pattern in _SERVERS.items():
        container = next((each for each in containers if re.search(pattern, each.image.lower())), None)
        if not container:
            continue
        program, service = _entry(name, container, host)
        if not service:
            notes.append(f"CI starts {name}. If the tests need it, add it under `services`.")
            continue
        services[name] = service
        install = "" if host.which(program) else f"install {program} and "
        notes.append(f"CI starts {name}. If the tests need it, {install}uncomment `services` in dropline.yaml.")
    return services, notes


def _starts(command: Command) -> bool:
    """And does not only install a client, say."""
    return command.program in ("redis-server", "memcached") or bool({"start", "run"} & set(command.words))


def _entry(name: str, container: Container, host: Host) -> tuple[str, Service | None]:
    """The program that must be installed, and the entry."""
    if name == "redis":
        port = _port(container, 6379)
        return "redis-server", Service(f"redis-server --port {port} --dir /tmp", f"redis-cli -p {port} ping")
    if name == "postgres":
        return _postgres(container, host)
    return name, None  # no entry has been tried for it


def _postgres(container: Container, host: Host) -> tuple[str, Service]:
    # Debian keeps the server's programs off PATH.
    folders = (f"/usr/lib/postgresql/{release}/bin" for release in range(30, 9, -1))
    folder = next((each for each in folders if host.exists(f"{each}/initdb")), "")
    user = _word(container.env, "POSTGRES_USER", "postgres")
    database = _word(container.env, "POSTGRES_DB", user)
    port = _port(container, 5432)
    steps = [f"export PATH={folder}:$PATH"] if folder else []
    steps.append(f"initdb -D /tmp/postgres -U {user} -A trust --no-sync")
    if database != "postgres":
        steps.append(f"""echo 'CREATE DATABASE "{database}"' | postgres --single -D /tmp/postgres postgres""")
    steps.append(f"postgres -D /tmp/postgres -k /tmp -p {port} -F")
    program = f"{folder}/postgres" if folder else "postgres"
    return program, Service(" && ".join(steps), f"pg_isready -h 127.0.0.1 -p {port}")


def _word(env: Mapping[str, str], name: str, default: str) -> str:
    return env[name] if _WORD.fullmatch(env.get(name, "")) else default


def _port(container: Container, usual: int) -> int:
    """The one that the tests connect to."""
    mapped = (re.fullmatch(rf"(\d{{1,5}}):{usual}(/tcp)?", each) for each in container.ports)
    return next((int(match[1]) for match in mapped if match), usual)


def exports(env: Mapping[str, str], services: Mapping[str, Service]) -> str:
    """What CI sets for the tests, to go before `verify`. The suggested servers ask for no password."""
    pairs = []
    for name, value in env.items():
        is_wanted = _FOR_THE_TESTS.fullmatch(name) or (services and _FOR_A_SERVER.fullmatch(name))
        if not is_wanted or not name.isascii() or _SECRET.search(name) or re.search(r"\$|password=", value, re.I):
            continue
        value = re.sub(r"(://[^/:@]*):[^\s,]*@", r"\1@", value).replace("://@", "://")
        for server in services:  # in a container's network, its name is its address
            value = re.sub(rf"(@|://){server}(?=[:/]|$)", r"\1localhost", value)
            if name.endswith("HOST") and value == server:
                value = "localhost"
        pairs.append(f"{name}={shlex.quote(value)}")
    return f"export {' '.join(pairs)} && " if pairs else ""
