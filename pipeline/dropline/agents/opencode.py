"""`kind: opencode`: OpenCode, as `opencode run --format json`."""

import json

from dropline.agents.external import Event, ExternalAgent, OneWayDriver, Update, token_count
from dropline.agents.logins import OPENCODE_FILE
from dropline.agents.process import ModelAccess
from dropline.llm import catalog
from dropline.llm.api import api_for
from dropline.store.logbook import Usage

# All three are built into it.
_PACKAGES = {"chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai", "anthropic": "@ai-sdk/anthropic"}


def opencode_environment(access: ModelAccess | None) -> dict[str, str]:
    config: dict[str, object] = {"permission": "allow", "share": "disabled", "snapshot": False}
    unwanted = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD"]
    if access and access.model:
        unwanted.append("DEFAULT_PLUGINS")  # which is where its logins are
        model = access.model
        api = api_for(model)
        entry: dict[str, object] = {"limit": {"context": catalog.context_of(model), "output": model.max_output}}
        if model.effort:
            entry["options"] = {"effort" if api == "anthropic" else "reasoningEffort": model.effort}
        provider = {
            "npm": _PACKAGES[api],
            "options": {"baseURL": access.url, "apiKey": access.key},
            "models": {model.model: entry},
        }
        config |= {"provider": {"dropline": provider}, "enabled_providers": ["dropline"]}
        config |= dict.fromkeys(("model", "small_model"), f"dropline/{model.model}")
    # Naming the conversation would cost a model call.
    config["agent"] = {"title": {"disable": True}}
    return {"OPENCODE_CONFIG_CONTENT": json.dumps(config), **{f"OPENCODE_DISABLE_{name}": "1" for name in unwanted}}


class OpenCodeDriver(OneWayDriver):
    def argv(self) -> list[str]:
        resume = ["--session", self.start.session] if self.start.session else []
        program, *own_options = self.start.program
        return [program, "run", "--pure", "--format", "json", *own_options, *resume]

    def env(self) -> dict[str, str]:
        return opencode_environment(self.start.access)

    def read(self, event: Event) -> Update | None:
        match event:
            case {"type": "step_start", "sessionID": str(session)}:
                return Update(session=session, ended=False)
            case {"type": "text", "part": {"text": str(text)}}:
                return Update(message=text)
            case {"type": "tool_use", "part": {"tool": tool, "state": dict(state)}}:
                call = f"> {tool} {json.dumps(state.get('input'), ensure_ascii=False)}"
                return Update(step=f"{call}\n{state.get('output') or state.get('error') or ''}")
            case {"type": "step_finish", "part": dict(part)}:
                return Update(ended=part.get("reason") == "stop", usage=_usage(part.get("tokens")))
            case {"type": "error", "error": error}:
                return Update(error=json.dumps(error, ensure_ascii=False))
        return None


def _usage(counts: object) -> Usage:
    cache = counts.get("cache") if isinstance(counts, dict) else None
    read = token_count(counts, "input") + token_count(cache, "read", "write")
    return Usage("opencode", read, token_count(cache, "read"), token_count(counts, "output", "reasoning"))


class OpenCodeAgent(ExternalAgent, frozen=True):
    DRIVER = OpenCodeDriver
    PROGRAM = "opencode"
    HOW_TO_INSTALL = "npm install -g opencode-ai"
    LOGIN_FILE = OPENCODE_FILE
    HOW_TO_LOG_IN = "Run `opencode auth login`"
