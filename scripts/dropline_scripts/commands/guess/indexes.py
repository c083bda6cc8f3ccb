"""Carry the person's package index and certificate settings into the sandbox, which sees none of their files.

A variable is passed by its name. A setting from a file becomes a line of `setup`, unless it may hold a secret.
"""

import configparser
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from urllib.parse import unquote

from dropline.sandbox.base import is_under
from dropline.sandbox.bubblewrap import SYSTEM
from dropline_scripts.commands.guess.project import Files, Host, items, table, toml

_VARIABLES = {
    "pip": r"PIP_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST|CERT)|REQUESTS_CA_BUNDLE",
    "uv": r"UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|INDEX_STRATEGY|FIND_LINKS|INSECURE_HOST|NATIVE_TLS"
    r"|SYSTEM_CERTS|PYTHON_INSTALL_MIRROR)",
    "poetry": r"POETRY_CERTIFICATES_\w+(?<!_CLIENT)_CERT",
    "npm": r"(?i:npm_config_(registry|cafile))|NODE_EXTRA_CA_CERTS|COREPACK_NPM_REGISTRY|YARN_NPM_REGISTRY_SERVER",
    "go": r"GO(PROXY|PRIVATE|NOPROXY|SUMDB|NOSUMDB|INSECURE)",
    "cargo": r"CARGO_(HTTP_CAINFO|REGISTRIES_\w+_INDEX)",
}
_PIP_KEYS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert")
_SHOWN = (*SYSTEM, "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
# A user in a URL, a query, or a long random-looking part of a path, where some hosted indexes put their token.
_MAY_BE_SECRET = re.compile(r"://[^/\s]*@|://\S*\?|://\S*/(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]*[A-Za-z\d]{16,}")


@dataclass
class Settings:
    setup: list[str] = field(default_factory=list)
    env: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Setting:
    """One value from a tool's configuration file."""

    file: str
    value: str
    line: str  # sets it in the sandbox
    variable: str = ""  # which does the same, and outranks the file


def settings_for(installers: Sequence[str], files: Files, host: Host) -> Settings:
    found = Settings()
    if not installers:
        return found
    pattern = "|".join(["SSL_CERT_FILE", *(_VARIABLES[tool] for tool in installers)])
    names = [name for name in sorted(host.env) if re.fullmatch(pattern, name) and host.env[name]]
    logins = [name for name in _logins(installers, files) if host.env.get(name)]
    found.env = [*names, *logins]
    for name in names:
        found.read += _paths(host.env[name], host)
    secret = [*(name for name in names if _MAY_BE_SECRET.search(host.env[name])), *logins]
    if secret:
        found.notes.append(
            f"`env` passes {', '.join(secret)}, and agents can read the login there. Use one that can only download."
        )
    for tool in installers:
        for setting in _from_files(tool, host, found.notes):
            _add(found, setting, host)
    return found


def _add(found: Settings, setting: _Setting, host: Host) -> None:
    if setting.variable.upper() in map(str.upper, found.env):
        return
    if not _MAY_BE_SECRET.search(setting.value):
        found.setup.append(setting.line)
        found.read += _paths(setting.value, host)
        return
    fix = "Set that index in `setup`, with its login in a variable that `env` lists."
    if setting.variable:
        found.env.append(setting.variable)
        fix = f"Export it as {setting.variable} where Dropline runs."
    found.notes.append(
        f"An address in {setting.file} may hold a login, so it was not copied. {fix} Agents can read it."
    )


def _logins(installers: Sequence[str], files: Files) -> Iterator[str]:
    """The variables for the private indexes that the project names. Any other token may be one for publishing."""
    tools = table(toml(files.get("pyproject.toml", "")), "tool")
    for tool, key, start in (("uv", "index", "UV_INDEX"), ("poetry", "source", "POETRY_HTTP_BASIC")):
        for index in map(table, items(table(tools, tool).get(key))):
            if tool in installers and "url" in index:
                name = re.sub(r"[^A-Z0-9]", "_", str(index.get("name")).upper())
                yield from (f"{start}_{name}_USERNAME", f"{start}_{name}_PASSWORD")
    npmrc = files.get(".npmrc", "")
    if "npm" in installers:
        for registry in re.findall(r"(?m)^(?:@\S+:)?registry *= *https?:(//[^/\s]+)", npmrc):
            yield from re.findall(rf"(?ma)^{re.escape(registry)}/\S*:_\w+ *= *\$\{{([A-Za-z_]\w*)\}}", npmrc)


def _paths(value: str, host: Host) -> list[str]:
    """The files and folders that a setting names, and that no sandbox is shown by itself."""
    paths = []
    for word in [value, *re.split(r"[\s,|]+", value)]:
        path = PurePosixPath(unquote(word.removeprefix("file://")) if word.startswith("file://") else word)
        if path.is_absolute() and not is_under(host.env.get("HOME", "/"), [str(path)]):
            paths.append(path)
            if path.name == "simple":  # an index's pages link to packages beside it
                paths += [path.with_name("files"), path.with_name("packages")]
    return [str(path) for path in paths if host.exists(str(path)) and not is_under(str(path), _SHOWN)]


def _from_files(tool: str, host: Host, notes: list[str]) -> list[_Setting]:
    folder = host.env.get("XDG_CONFIG_HOME") or "~/.config"
    if tool == "pip":
        return _pip(host, folder, notes)
    if tool == "uv":
        return _uv(host, folder)
    if tool == "npm":
        return _npm(host, notes)
    if tool == "go":
        path = host.env.get("GOENV") or f"{folder}/go/env"
        pairs = [line.partition("=")[::2] for line in host.read(path).splitlines()]
        return [_export(path, name, value) for name, value in pairs if re.fullmatch(_VARIABLES["go"], name)]
    if tool == "cargo":
        return _cargo(host)
    return []


def _export(file: str, variable: str, value: str) -> _Setting:
    return _Setting(file, value, f"export {variable}={shlex.quote(value)}", variable)


def _note_proxy(file: str, host: Host, notes: list[str]) -> None:
    if not (host.env.get("HTTPS_PROXY") or host.env.get("https_proxy")):
        notes.append(f"{file} names a proxy. Export it as HTTPS_PROXY where Dropline runs.")


def _pip(host: Host, folder: str, notes: list[str]) -> list[_Setting]:
    paths = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", f"{folder}/pip/pip.conf"]
    chosen = host.env.get("PIP_CONFIG_FILE")
    if chosen:  # it takes the place of the person's own, and /dev/null that of all
        paths = [] if chosen == "/dev/null" else [*paths[:2], chosen]
    settings: dict[str, _Setting] = {}
    for path in paths:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(host.read(path))
        except configparser.Error:
            continue
        for section in filter(parser.has_section, ("global", "install")):
            for key, value in parser.items(section):
                if key.replace("_", "-") in _PIP_KEYS:
                    variable = f"PIP_{key.upper().replace('-', '_')}"
                    settings[variable] = _export(path, variable, " ".join(value.split()))
                if key == "proxy":
                    _note_proxy(path, host, notes)
    return list(settings.values())


def _uv(host: Host, folder: str) -> list[_Setting]:
    settings: dict[str, _Setting] = {}
    for path in ("/etc/uv/uv.toml", host.env.get("UV_CONFIG_FILE") or f"{folder}/uv/uv.toml"):
        file = toml(host.read(path))
        indexes = [index for index in map(table, items(file.get("index"))) if not index.get("explicit")]
        values = {
            "UV_DEFAULT_INDEX": [index.get("url") for index in indexes if index.get("default")][:1],
            "UV_INDEX": [index.get("url") for index in indexes if not index.get("default")],
            "UV_INDEX_URL": items(file.get("index-url")),
            "UV_EXTRA_INDEX_URL": items(file.get("extra-index-url")),
            "UV_INSECURE_HOST": items(file.get("allow-insecure-host")),
            "UV_NATIVE_TLS": ["true"] if file.get("native-tls") else [],
        }
        settings |= {name: _export(path, name, " ".join(map(str, words))) for name, words in values.items() if words}
    return list(settings.values())


def _npm(host: Host, notes: list[str]) -> list[_Setting]:
    path = host.env.get("NPM_CONFIG_USERCONFIG") or host.env.get("npm_config_userconfig") or "~/.npmrc"
    pairs = re.findall(r"(?m)^ *([^\s;#=]+) *= *\"?([^\s\"]+)", host.read(path))
    settings = []
    for key, value in pairs:
        if key in ("proxy", "https-proxy"):
            _note_proxy(path, host, notes)
        if not re.fullmatch(r"(@[\w.-]+:)?registry|cafile", key):
            continue
        variable = "" if key.startswith("@") else f"NPM_CONFIG_{key.upper()}"
        settings.append(_Setting(path, value, f"npm config set {key} {shlex.quote(value)}", variable))
        server = re.match(r"https?:(//[^/@]+)(/|$)", value)
        if server and any(other.startswith(f"{server[1]}/") for other, _ in pairs):
            line = f"npm config set {server[1]}/:_authToken '${{NPM_TOKEN}}'"
            notes.append(
                f"The login in {path} was not copied. If the install needs it, list NPM_TOKEN under `env`, where "
                f"agents can read it, and start `setup` with: {line}"
            )
    return settings


def _cargo(host: Host) -> list[_Setting]:
    """As a file, since `cargo test` must see the same sources, and no variable replaces one."""
    path = f"{host.env.get('CARGO_HOME') or '~/.cargo'}/config.toml"
    file = toml(host.read(path))
    values: dict[str, str] = {}
    kept: Mapping[str, Sequence[str]] = {
        "source": ("replace-with", "registry", "local-registry", "directory"),
        "registries": ("index",),
    }
    for section, keys in kept.items():
        for name in table(file, section):
            entry = table(file, section, name)
            values |= {f"{section}.{json.dumps(name)}.{key}": str(entry[key]) for key in keys if key in entry}
    if "cainfo" in table(file, "http"):
        values["http.cainfo"] = str(file["http"]["cainfo"])
    if not values:
        return []
    lines = shlex.join(f"{key} = {json.dumps(value)}" for key, value in values.items())
    line = f"mkdir -p ~/.cargo && printf '%s\\n' {lines} > ~/.cargo/config.toml"
    return [_Setting(path, " ".join(values.values()), line)]
