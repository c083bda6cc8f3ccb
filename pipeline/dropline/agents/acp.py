"""`kind: acp`: any agent that speaks version 1 of the Agent Client Protocol on its standard input and output.

Dropline offers it no files and no terminal, so whatever it does, it does itself, inside the sandbox.
"""

import json
import os

from dropline.agents.external import Event, ExternalAgent, TurnStart, Update, token_count
from dropline.agents.opencode import opencode_environment
from dropline.agents.process import AgentProcess
from dropline.llm.replies import LoggedOut
from dropline.store.logbook import Usage
from dropline.util.errors import DroplineError

_VERSION = 1
_NO_SUCH_METHOD = -32601
_LOGGED_OUT = -32000
_SECONDS_TO_LEAVE = 3
_UNINTERESTING = ("agent_thought_chunk", "user_message_chunk", "available_commands_update", "usage_update")


class AcpDriver:
    def __init__(self, start: TurnStart, process: AgentProcess) -> None:
        self.start = start
        self._process = process
        self._session = start.session
        self._awaited = ""  # the method that was called last, which also serves as the call's id
        self._message = ""
        self._call("initialize", protocolVersion=_VERSION, clientCapabilities={})

    def argv(self) -> list[str]:
        return list(self.start.program)

    def env(self) -> dict[str, str]:
        access = self.start.access
        if os.path.basename(self.start.program[0]) == "opencode":
            return opencode_environment(access)
        return access.environment() if access else {}

    def read(self, event: Event) -> Update | None:
        match event:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                # Loading a session plays it back.
                return self._updated(update) if self._awaited == "session/prompt" else Update()
            case {"method": "session/request_permission", "id": asked, "params": {"options": list(options)}}:
                self._send(id=asked, result={"outcome": _permission(options)})
                return Update()
            case {"method": _, "id": asked}:
                self._send(id=asked, error={"code": _NO_SUCH_METHOD, "message": "Method not found"})
            case {"id": self._awaited, "error": dict(error)}:
                if error.get("code") == _LOGGED_OUT and self._awaited != "session/prompt":
                    raise LoggedOut("the agent is logged out. Log in, and list its login files under `login`.")
                return self._leave(Update(error=json.dumps(error, ensure_ascii=False)))
            case {"id": self._awaited, "result": result}:
                return self._answered(result if isinstance(result, dict) else {})
        return None

    def _answered(self, result: Event) -> Update:
        place: Event = {"cwd": self.start.folder, "mcpServers": []}
        match self._awaited, result:
            case "initialize", {"protocolVersion": version} if version != _VERSION:
                raise DroplineError(f"the agent does not speak version {_VERSION} of ACP. Use a release that does.")
            case "initialize", _ if not self._session:
                self._call("session/new", **place)
            case "initialize", {"agentCapabilities": {"sessionCapabilities": {"resume": dict()}}}:
                self._call("session/resume", sessionId=self._session, **place)
            case "initialize", {"agentCapabilities": {"loadSession": True}}:
                self._call("session/load", sessionId=self._session, **place)
            case "initialize", _:
                return self._leave(Update(error="the agent cannot resume a conversation"))
            case "session/prompt", _:
                counts, why = result.get("usage"), result.get("stopReason")
                read = token_count(counts, "inputTokens", "cachedReadTokens", "cachedWriteTokens")
                usage = Usage("acp", read, token_count(counts, "cachedReadTokens"), token_count(counts, "outputTokens"))
                error = "" if why == "end_turn" else f"it stopped with the reason {why}"
                return self._leave(Update(message=self._message, ended=True, error=error, usage=usage))
            case _:
                self._session = self._session or str(result.get("sessionId"))
                self._call(
                    "session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": self.start.prompt}]
                )
                return Update(session=self._session)
        return Update()

    def _updated(self, update: Event) -> Update | None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._message += text
                return Update()
            case {"sessionUpdate": "tool_call"}:
                before, self._message = self._message, ""
                return Update(step=f"{before}\n> {update.get('title')}")
            case {"sessionUpdate": "tool_call_update", "status": "completed" | "failed", "content": [first, *_]}:
                match first:
                    case {"content": {"text": str(text)}}:
                        return Update(step=f"{update.get('title') or ''}\n{text}")
                return Update()
            case {"sessionUpdate": kind} if kind in (*_UNINTERESTING, "tool_call_update"):
                return Update()
        return None

    def _call(self, method: str, **params: object) -> None:
        self._awaited = method
        self._send(id=method, method=method, params=params)

    def _send(self, **message: object) -> None:
        self._process.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def _leave(self, update: Update) -> Update:
        """The protocol has no goodbye, and not every agent exits at the end of its input."""
        self._awaited = ""
        self._process.close_input()
        self._process.end(after=_SECONDS_TO_LEAVE)
        return update


def _permission(options: list[object]) -> Event:
    """The sandbox is the limit, and nobody is there to ask."""
    for option in options:
        match option:
            case {"kind": "allow_once" | "allow_always", "optionId": choice}:
                return {"outcome": "selected", "optionId": choice}
    return {"outcome": "cancelled"}


class AcpAgent(ExternalAgent, frozen=True):
    DRIVER = AcpDriver
