"""`kind: claude`: Claude Code, as `claude -p --output-format stream-json`."""

import json

from dropline.agents.external import Event, ExternalAgent, OneWayDriver, Update, token_count
from dropline.store.logbook import Usage

_OPTIONS = "-p --output-format stream-json --verbose --permission-mode acceptEdits --allowedTools Bash"
# It picks a model by size for subagents and small jobs, and the proxy passes only one.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS")),
)


class ClaudeDriver(OneWayDriver):
    def argv(self) -> list[str]:
        resume = ["--resume", self.start.session] if self.start.session else []
        return [*self.start.program, *_OPTIONS.split(), *resume]

    def env(self) -> dict[str, str]:
        env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        access = self.start.access
        if access:
            env |= {"ANTHROPIC_BASE_URL": access.origin, "ANTHROPIC_API_KEY": access.key}
            env |= dict.fromkeys(_MODEL_VARIABLES, access.model.model)
        return env

    def read(self, event: Event) -> Update | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                return Update(session=session)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                return Update(step="\n".join(filter(None, map(_shown, blocks))))
            case {"type": "result", "is_error": False, "result": str(text)}:
                return Update(message=text, ended=True, usage=_usage(event.get("usage")))
            case {"type": "result"}:
                why = event.get("result") or event.get("errors") or event.get("subtype")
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
    API_PATH = "messages"
    LOGIN_FILE = "~/.claude/.credentials.json"
    LOGIN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
    LOGIN_HOSTS = ("api.anthropic.com", "platform.claude.com")
    HOW_TO_LOG_IN = f"Run `claude setup-token` and export {LOGIN_VARIABLE}"
