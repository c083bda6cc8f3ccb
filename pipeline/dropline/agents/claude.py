"""`kind: claude`: Claude Code, as `claude -p --output-format stream-json`."""

import json
import sys

from dropline.agents.external import Event, ExternalAgent, OneWayDriver, Update, token_count
from dropline.agents.logins import CLAUDE_FILE
from dropline.store.logbook import Usage

_OPTIONS = "-p --output-format stream-json --verbose --disallowedTools WebSearch"  # its maker would run the search
# With -p, whatever it would ask about is refused. In the sandbox there is nothing to ask.
_CONFINED = "--permission-mode bypassPermissions"
_UNCONFINED = "--permission-mode acceptEdits --allowedTools Bash"
# Before it fetches a page it would ask its maker's server, which the sandbox cannot reach.
_CONFINED_SETTINGS = {"enableAllProjectMcpServers": True, "skipWebFetchPreflight": True}
# It picks a model by size for subagents and small jobs, and the proxy passes only one.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS")),
)


class ClaudeDriver(OneWayDriver):
    def argv(self) -> list[str]:
        resume = ["--resume", self.start.session] if self.start.session else []
        permissions = _UNCONFINED.split()
        if self.start.is_confined:
            permissions = [*_CONFINED.split(), "--settings", json.dumps(_CONFINED_SETTINGS)]
        return [*self.start.program, *_OPTIONS.split(), *permissions, *resume]

    def env(self) -> dict[str, str]:
        env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        env["ENABLE_CLAUDEAI_MCP_SERVERS"] = "false"  # the account's connected apps, such as its mail
        if self.start.is_confined:
            env["IS_SANDBOX"] = "1"  # or it refuses to skip its questions as root
        if sys.platform == "darwin":
            env["CLAUDE_CODE_TMPDIR"] = f"{self.start.folder}/../home"  # that sandbox has no /tmp of its own
        access = self.start.access
        if not access:
            return env
        env["ANTHROPIC_BASE_URL"] = access.origin
        if not access.model:
            return env | {ClaudeAgent.LOGIN_VARIABLE: access.key}
        if access.model.effort not in (None, "none", "minimal"):
            env["CLAUDE_CODE_EFFORT_LEVEL"] = str(access.model.effort)
        elif access.model.effort:
            env["CLAUDE_CODE_EFFORT_LEVEL"] = "low"  # the lowest that it has
        return env | {"ANTHROPIC_API_KEY": access.key} | dict.fromkeys(_MODEL_VARIABLES, access.model.model)

    def read(self, event: Event) -> Update | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                return Update(session=session)
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                if limit.get("status") != "rejected" or limit.get("isUsingOverage"):
                    return Update()
                return Update(limit_ends_at=token_count(limit, "resetsAt"))
            # It words a failed call as a message of the model's.
            case {"type": "assistant", "error": str(kind)}:
                return Update(notice=f"the model call failed: {kind}")
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                return Update(step="\n".join(filter(None, map(_shown, blocks))))
            case {"type": "result", "is_error": False, "result": str(text)}:
                return Update(message=text, ended=True, usage=_usage(event.get("usage")))
            case {"type": "result"}:
                why = event.get("result") or event.get("errors") or event.get("subtype")
                if event.get("api_error_status"):
                    why = f"{why} (status {event['api_error_status']})"
                return Update(error=str(why), usage=_usage(event.get("usage")))
        return None


def _shown(block: object) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "tool_result", "content": str(text)}:
            return text
        case {"type": "tool_use", "name": name, "input": arguments}:
            return f"> {name} {json.dumps(arguments, ensure_ascii=False)}"
    return ""


def _usage(counts: object) -> Usage:
    read = token_count(counts, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage("claude", read, token_count(counts, "cache_read_input_tokens"), token_count(counts, "output_tokens"))


class ClaudeAgent(ExternalAgent, frozen=True):
    DRIVER = ClaudeDriver
    PROGRAM = "claude"
    HOW_TO_INSTALL = "npm install -g @anthropic-ai/claude-code"
    API = "anthropic"
    LOGIN_FILE = CLAUDE_FILE
    LOGIN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
    LOGIN_HOSTS = ("api.anthropic.com",)
    LOGIN_URL = "https://api.anthropic.com"
    HOW_TO_LOG_IN = f"Run `claude auth login`, or `claude setup-token` and export {LOGIN_VARIABLE}"
