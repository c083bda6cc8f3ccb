"""`kind: codex`: Codex, as `codex exec --json`."""

import json
import re
import time

from dropline.agents.external import Event, ExternalAgent, OneWayDriver, Update, token_count
from dropline.agents.logins import CODEX_FILE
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
    "features.apps": False,  # the account's connected apps, such as its mail
}
_TRY_AGAIN = re.compile(r"[Tt]ry again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)")


class CodexDriver(OneWayDriver):
    def argv(self) -> list[str]:
        settings = dict(_SETTINGS)
        access = self.start.access
        if access:
            provider = {"name": "dropline", "base_url": access.url, "env_key": _KEY_VARIABLE, "wire_api": "responses"}
            settings |= {f"model_providers.dropline.{name}": value for name, value in provider.items()}
            settings["model_provider"] = "dropline"
        if access and access.model:
            settings["model"] = access.model.model
            if access.model.effort:
                settings["model_reasoning_effort"] = access.model.effort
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
                return Update(error=message, limit_ends_at=_limit_end(message))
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


def _limit_end(message: str) -> float | None:
    """It gives that only in words, in local time, and leaves out the date if it is today."""
    found = _TRY_AGAIN.search(message)
    if not found:
        return None
    day = " ".join(found.group(1, 2, 3)) if found[1] else time.strftime("%b %d %Y")
    try:
        return time.mktime(time.strptime(f"{day} {found[4]}", "%b %d %Y %I:%M %p"))
    except ValueError:
        return None


def _usage(counts: object) -> Usage:
    read = token_count(counts, "input_tokens")
    return Usage("codex", read, token_count(counts, "cached_input_tokens"), token_count(counts, "output_tokens"))


class CodexAgent(ExternalAgent, frozen=True):
    DRIVER = CodexDriver
    PROGRAM = "codex"
    HOW_TO_INSTALL = "npm install -g @openai/codex"
    API = "responses"
    LOGIN_FILE = CODEX_FILE
    LOGIN_HOSTS = ("chatgpt.com",)
    LOGIN_URL = "https://chatgpt.com/backend-api/codex"
    HOW_TO_LOG_IN = "Run `codex login`"
