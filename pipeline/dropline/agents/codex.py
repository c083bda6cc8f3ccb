"""`kind: codex`: Codex, as `codex exec --json`."""

import json

from dropline.agents.external import Event, ExternalAgent, OneWayDriver, Update, token_count
from dropline.store.logbook import Usage

_KEY_VARIABLE = "DROPLINE_MODEL_KEY"
_SETTINGS: dict[str, object] = {
    # Its own sandbox cannot start inside Dropline's.
    "sandbox_mode": "danger-full-access",
    "approval_policy": "never",
    "web_search": "disabled",
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "features.plugins": False,  # it would try to download them at each start
}


class CodexDriver(OneWayDriver):
    def argv(self) -> list[str]:
        settings = dict(_SETTINGS)
        access = self.start.access
        if access:
            provider = {"name": "dropline", "base_url": access.url, "env_key": _KEY_VARIABLE, "wire_api": "responses"}
            settings |= {f"model_providers.dropline.{name}": value for name, value in provider.items()}
            settings |= {"model_provider": "dropline", "model": access.model.model}
        options = [word for name, value in settings.items() for word in ("-c", f"{name}={json.dumps(value)}")]
        resume = ["resume", self.start.session] if self.start.session else []
        program, *own_options = self.start.program
        return [program, "exec", "--json", *options, *own_options, *resume, "-"]

    def env(self) -> dict[str, str]:
        return {_KEY_VARIABLE: self.start.access.key} if self.start.access else {}

    def read(self, event: Event) -> Update | None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread)}:
                return Update(session=thread)
            case {"type": "turn.completed"}:
                return Update(ended=True, usage=_usage(event.get("usage")), is_running_total=True)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                return Update(error=message)
            # These also come in a good run, for instance before it tries a call again.
            case {"type": "error", "message": str(message)} | {"item": {"type": "error", "message": str(message)}}:
                return Update(notice=message)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                return Update(message=text)
            case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
                return Update(step=f"> {command}")
            case {"type": "item.completed", "item": {"type": "command_execution", "aggregated_output": str(output)}}:
                return Update(step=output)
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                return Update(step=f"> change {json.dumps(changes)}")
            case {"type": "turn.started" | "item.started" | "item.updated"} | {"item": {"type": "reasoning"}}:
                return Update()
        return None


def _usage(counts: object) -> Usage:
    read = token_count(counts, "input_tokens")
    return Usage("codex", read, token_count(counts, "cached_input_tokens"), token_count(counts, "output_tokens"))


class CodexAgent(ExternalAgent, frozen=True):
    DRIVER = CodexDriver
    PROGRAM = "codex"
    HOW_TO_INSTALL = "npm install -g @openai/codex"
    API_PATH = "responses"
    LOGIN_FILE = "~/.codex/auth.json"
    LOGIN_HOSTS = ("chatgpt.com", "auth.openai.com")
    HOW_TO_LOG_IN = "Run `codex login`"
