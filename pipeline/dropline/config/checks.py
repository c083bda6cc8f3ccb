"""What is wrong with settings whose every value is fine alone."""

import re
from collections.abc import Iterator

from dropline.channels.settings import ChannelSettings
from dropline.config.reader import Key
from dropline.config.settings import Config
from dropline.errors import suggest
from dropline.models.settings import fallback_problems
from dropline.workspace.scope import bad_pattern

AUTHOR = re.compile(r"([^<>\n]*[^<>\s])\s*<([^<>\s]+)>")
_BAD_BRANCH = re.compile(r"[\x00-\x20~^:?*\[\\\x7f]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^/|[/.]$")


def problems(config: Config) -> Iterator[tuple[Key, str]]:
    if not config.repos:
        yield ("repos",), "name at least one repository, as in `app: {url: ...}`."
    if not AUTHOR.fullmatch(config.author):
        yield ("author",), "write it as `Name <address>`."
    if config.timeout <= 0:
        yield ("timeout",), "give the agent some time, such as 30m."
    yield from _of_repos(config)
    yield from _of_agents(config)
    yield from _of_models(config)
    yield from fallback_problems(config.models)
    yield from _of_channels(config)
    yield from _of_rules(config)


def _of_repos(config: Config) -> Iterator[tuple[Key, str]]:
    for name, repo in config.repos.items():
        if re.match(r"https?://[^/@]*:[^/@]*@", repo.url):
            yield ("repos", name, "url"), "secrets are never written here. Use a git credential helper."
        if repo.base and _BAD_BRANCH.search(repo.base):
            yield ("repos", name, "base"), f'git allows no branch named "{repo.base}". Correct it.'
        if repo.deliver == "pr" and not config.forge_for(name):
            yield ("repos", name, "deliver"), f"pull requests need a channel with `kind: github` and `repo: {name}`."
        if repo.review == "pr" and repo.deliver != "pr":
            yield ("repos", name, "review"), "this needs `deliver: pr` too."
        if repo.agent and repo.agent not in config.agents:
            yield ("repos", name, "agent"), f'no agent "{repo.agent}". {suggest(repo.agent, config.agents)}'
        for key, patterns in (("scope", repo.scope), ("protected", repo.protected), ("tests", repo.tests)):
            if problem := bad_pattern(patterns):
                yield ("repos", name, key), f"{problem}."
        for variable in repo.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", variable):
                yield ("repos", name, "env"), "list the names of variables, without values."


def _of_agents(config: Config) -> Iterator[tuple[Key, str]]:
    for name, agent in config.agents.items():
        if agent.kind == "command" and not agent.run:
            yield ("agents", name), "a command agent needs `run`, as in `run: [codespell, -w]`."
        if agent.kind == "builtin" and agent.run:
            yield ("agents", name, "run"), "the built-in agent has no `run`. Add `kind: command`."
        if agent.model != "worker" and agent.model not in config.models:
            yield ("agents", name, "model"), f'no model "{agent.model}". {suggest(agent.model, config.models)}'


def _of_models(config: Config) -> Iterator[tuple[Key, str]]:
    for name, model in config.models.items():
        if not re.match(r"https?://[^/\s]", model.base_url):
            yield ("models", name, "base_url"), "write a URL that starts with http:// or https://."
        if model.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", model.api_key_env):
            yield ("models", name, "api_key_env"), "write the name of the variable that holds the key, not the key."
        if model.api_key_env and model.api_key_file:
            yield ("models", name, "api_key_file"), "keep either api_key_env or api_key_file."


def _of_channels(config: Config) -> Iterator[tuple[Key, str]]:
    for name, channel in config.channels.items():
        if not re.fullmatch(r"\w[\w.-]{0,60}", name):
            yield ("channels", name), "name a channel with letters, digits, dots and hyphens."
        if name in ("agent", "scenario"):
            yield ("channels", name), "that is the source of Dropline's own drafts. Choose another name."
        for under, problem in _of_github(channel) if channel.kind == "github" else _of_files(channel):
            yield ("channels", name, *under), problem
        if channel.repo and channel.repo not in config.repos:
            yield ("channels", name, "repo"), f'no repo "{channel.repo}". {suggest(channel.repo, config.repos)}'
        if channel.has_member(channel.account):
            yield ("channels", name, "members"), f'"{channel.account}" is the agent\'s own account. Remove it.'
        for key, senders in (("approvers", channel.approvers or ()), ("bots", channel.bots)):
            for sender in senders:
                if not channel.has_member(sender) and not channel.members_with:
                    yield ("channels", name, key), f'"{sender}" is no member. Add them to `members` too.'


def _of_files(channel: ChannelSettings) -> Iterator[tuple[Key, str]]:
    keys, plain = channel.__struct_fields__, ChannelSettings("files")
    for key in keys[keys.index("slug") :]:
        if getattr(channel, key) != getattr(plain, key):
            yield (key,), "only a GitHub channel has this key. Remove it, or write `kind: github`."


def _of_github(channel: ChannelSettings) -> Iterator[tuple[Key, str]]:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", channel.slug or "", re.ASCII):
        yield ("slug",) * bool(channel.slug), "give the repository as `slug: owner/name`."
    if not re.match(r"https?://[^/\s@]+(/|$)", channel.api_url):
        yield ("api_url",), "write a URL such as https://HOST/api/v3."
    if sum(map(bool, (channel.token_env, channel.token_file, channel.app_id))) != 1:
        yield (), "give one of `token_env`, `token_file` and, for a GitHub App, `app_id`."
    if bool(channel.app_id) != bool(channel.app_key_file):
        yield (), "a GitHub App needs both `app_id` and `app_key_file`."
    for key, variable in (("token_env", channel.token_env), ("webhook_secret_env", channel.webhook_secret_env)):
        if variable and (not re.fullmatch(r"[A-Za-z_]\w*", variable) or re.match("gh[pousr]_|github_pat_", variable)):
            yield (key,), "write the name of the variable that holds the secret, not the secret."
    if channel.webhook and not (re.fullmatch(r"([\w.-]+:)?[0-9]{1,5}", channel.webhook) and channel.webhook_secret_env):
        yield ("webhook",), "write a port or `address:port`, and name its secret with `webhook_secret_env`."
    if channel.poll < 0.1:
        yield ("poll",), "write at least 100ms."
    if channel.replies:
        yield ("replies",), "only a files channel has this key. Remove it."


def _of_rules(config: Config) -> Iterator[tuple[Key, str]]:
    for name, rule in config.triage.rules.items():
        if rule.agent and rule.agent not in config.agents:
            yield ("triage", "rules", name, "agent"), f'no agent "{rule.agent}". {suggest(rule.agent, config.agents)}'
        if rule.scope is not None and (problem := bad_pattern(rule.scope) if rule.scope else "list some paths"):
            yield ("triage", "rules", name, "scope"), f"{problem}."
