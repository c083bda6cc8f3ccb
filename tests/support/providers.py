"""A server that speaks the three model APIs as their makers document them, and refuses what they refuse.

A script is a function from the number of steps so far, and the request, to a `Step`. Every reply comes with signed
reasoning, which must come back unchanged, after an unchanged conversation. Four characters are counted as a token.
"""

import hashlib
import json
from dataclasses import dataclass, field

import servers
from model_server import ModelServer

EFFORTS = ("none", "low", "medium", "high", "xhigh", "max")
_LEAST_CACHED = 1024  # tokens
_LOOK_BACK = 20  # blocks
_MOST_MARKS = 4


@dataclass
class Step:
    calls: list = field(default_factory=list)  # of (tool, arguments)
    text: str = ""
    thinks: int = 10  # tokens, which count against the cap
    error: dict | None = None  # sent after status 200


class Refusal(Exception):
    pass


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _unmarked(value):
    if isinstance(value, list):
        return [_unmarked(each) for each in value]
    if isinstance(value, dict):
        return {key: _unmarked(each) for key, each in value.items() if key != "cache_control"}
    return value


def blocks_of(body):
    """A request of any API as the blocks that a cache sees, in their order."""
    system = body.get("system") or body.get("instructions") or []
    blocks = [*body.get("tools", ()), *([system] if isinstance(system, str) else system)]
    for item in body.get("messages") or body["input"]:
        content = item.get("content")
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        rest = {key: value for key, value in item.items() if key != "content"}
        blocks += [rest | part for part in content] if content else [rest]
    return blocks


@dataclass
class Counts:
    input: int
    cached: int
    written: int


class PromptCache:
    """Claude caches only up to a mark, and looks back 20 blocks from each. The others cache every prefix."""

    def __init__(self):
        self._prefixes = set()

    def count(self, body):
        blocks = blocks_of(body)
        keys, sizes = [], []
        key, size = _digest([body["model"], body.get("thinking"), body.get("reasoning")]), 0
        for block in _unmarked(blocks):
            key, size = _digest([key, block]), size + len(json.dumps(block)) // 4
            keys.append(key)
            sizes.append(size)
        ends = looked_at = range(len(blocks))
        if "claude" in body["model"]:
            ends = [at for at, block in enumerate(blocks) if "cache_control" in block]
            if len(ends) > _MOST_MARKS:
                raise Refusal("A maximum of 4 blocks with cache_control may be provided.")
            looked_at = [at for end in ends for at in range(max(end - _LOOK_BACK, 0), end + 1)]
        cached = max((sizes[at] for at in looked_at if keys[at] in self._prefixes), default=0)
        stored = [at for at in ends if sizes[at] >= _LEAST_CACHED]
        self._prefixes |= {keys[at] for at in stored}
        return Counts(size, cached, max(max((sizes[at] for at in stored), default=0) - cached, 0))


class Provider(ModelServer):
    def __init__(self, script, apis=("chat/completions", "responses", "messages")):
        super().__init__(script)
        self.RequestHandlerClass = _Handler
        self.apis = apis
        self.cache = PromptCache()
        self.counts = []
        self.refusals = []
        self.paths = []
        self.steps = 0

    def reply_to(self, body, cap):
        """The step, its calls with their ids, whether it is cut, and the counts."""
        step = self.script(self.steps, body)
        is_cut = step.thinks >= cap
        self.steps += not is_cut and bool(step.calls)
        self.counts.append(self.cache.count(body))
        calls = [] if is_cut else step.calls
        numbered = [(f"call_{len(self.counts)}_{at}", name, arguments) for at, (name, arguments) in enumerate(calls)]
        return step, numbered, is_cut, self.counts[-1]


def _check_effort(effort, name):
    if effort is not None and effort not in EFFORTS:
        raise Refusal(f"Unsupported value: '{name}' does not support '{effort}' with this model.")


def _check_schema(schema):
    if schema is not None and (schema.get("type") != "object" or "anyOf" in schema):
        raise Refusal("Invalid schema for response_format: schema must have type 'object' at the top level.")


def _chat(server, body, headers):
    is_gpt = not body["model"].startswith("anthropic/") and body["model"] != "thinker"
    if is_gpt and "max_tokens" in body:
        raise Refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if is_gpt and body.get("tools") and body.get("reasoning_effort") != "none" and "claude" not in body["model"]:
        raise Refusal("Function tools with reasoning_effort are not supported here. Please use /v1/responses.")
    _check_effort(body.get("reasoning_effort"), "reasoning_effort")
    _check_schema(body.get("response_format", {}).get("json_schema", {}).get("schema"))
    for message in body["messages"]:
        if set(message) - {"role", "content", "tool_calls", "tool_call_id", "reasoning_content"}:
            raise Refusal(f"Unknown field in a message: {sorted(message)}")
        if body["model"] == "thinker" and message.get("tool_calls") and "reasoning_content" not in message:
            raise Refusal("The reasoning_content in the thinking mode must be passed back to the API.")
    step, calls, is_cut, counts = server.reply_to(body, body.get("max_tokens") or body["max_completion_tokens"])
    message = {"role": "assistant", "content": "" if is_cut else step.text, "reasoning_content": "Hm."}
    message["tool_calls"] = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in calls
    ]
    choice = {"message": message, "finish_reason": "length" if is_cut else "stop", "error": step.error}
    details = {"cached_tokens": counts.cached, "cache_write_tokens": counts.written}
    usage = {"prompt_tokens": counts.input, "completion_tokens": step.thinks, "prompt_tokens_details": details}
    return {"choices": [choice], "usage": usage}


def _responses(server, body, headers):
    _check_effort(body.get("reasoning", {}).get("effort"), "reasoning.effort")
    _check_schema(body.get("text", {}).get("format", {}).get("schema"))
    for tool in body.get("tools", ()):
        schema = tool["parameters"]
        if tool.get("strict", True) and set(schema.get("required", ())) != set(schema["properties"]):
            raise Refusal("Invalid schema for function: 'required' must include every key in properties.")
    items = body["input"]
    for before, item in zip([{}, *items], items, strict=False):
        if item.get("type") == "reasoning" and item.get("encrypted_content") != _digest(item["id"]):
            raise Refusal("The encrypted content could not be verified.")
        if str(item.get("id")).startswith("fc_") and before.get("type") not in (
            "reasoning",
            "function_call",
            "message",
        ):
            raise Refusal("Item of type 'function_call' was provided without its required 'reasoning' item.")
    asked = [item["call_id"] for item in items if item.get("type") == "function_call"]
    if asked != [item["call_id"] for item in items if item.get("type") == "function_call_output"]:
        raise Refusal("No tool output found for function call.")
    step, calls, is_cut, counts = server.reply_to(body, body["max_output_tokens"])
    thought = {"type": "reasoning", "id": f"rs_{len(server.counts)}", "summary": []}
    if "reasoning.encrypted_content" in body.get("include", ()):
        thought["encrypted_content"] = _digest(thought["id"])
    output = [thought]
    if step.text and not is_cut:
        output.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.text}]})
    output += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in calls
    ]
    details = {"cached_tokens": counts.cached, "cache_write_tokens": counts.written}
    usage = {"input_tokens": counts.input, "output_tokens": step.thinks, "input_tokens_details": details}
    response = {"output": output, "usage": usage, "error": step.error}
    ending = "failed" if step.error else "completed"
    if is_cut:
        ending, response["incomplete_details"] = "incomplete", {"reason": "max_output_tokens"}
    return [{"type": "response.created", "response": {}}, {"type": f"response.{ending}", "response": response}]


def _signature(body, upto):
    return _digest(_unmarked([body.get("system"), body.get("tools"), body["messages"][:upto]]))


def _check_messages(body, headers):
    if "x-api-key" not in headers or "anthropic-version" not in headers:
        raise Refusal("x-api-key and anthropic-version are required")
    _check_effort(body.get("output_config", {}).get("effort"), "output_config.effort")
    thinking = body.get("thinking", {}).get("type")
    if thinking == "adaptive" and "haiku-4" in body["model"]:
        raise Refusal("adaptive thinking is not supported on this model")
    if thinking == "enabled" and not 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]:
        raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`")
    asked = []
    for at, message in enumerate(body["messages"]):
        blocks = message["content"]
        if message["role"] != ("user", "assistant")[at % 2] or not blocks:
            raise Refusal("messages: roles must alternate, and no content may be empty")
        if isinstance(blocks, str):
            continue
        if [block.get("tool_use_id") for block in blocks[: len(asked)]] != asked:
            raise Refusal("`tool_use` ids were found without `tool_result` blocks immediately after")
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                raise Refusal("text content blocks must contain non-whitespace text")
            if block["type"] == "thinking" and block["signature"] != _signature(body, at):
                raise Refusal("Invalid `signature` in `thinking` block. It is bound to a different conversation.")


def _messages(server, body, headers):
    _check_messages(body, headers)
    step, calls, is_cut, counts = server.reply_to(body, body["max_tokens"])
    signature = {"type": "signature_delta", "signature": _signature(body, None)}
    blocks = [({"type": "thinking", "thinking": ""}, [{"type": "thinking_delta", "thinking": "Hm."}, signature])]
    if step.text and not is_cut:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": step.text}]))
    for id, name, arguments in calls:
        text = json.dumps(arguments)
        halves = [{"type": "input_json_delta", "partial_json": half} for half in (text[:5], text[5:])]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, halves))
    usage = {"cache_read_input_tokens": counts.cached, "cache_creation_input_tokens": counts.written}
    usage["input_tokens"] = counts.input - counts.cached - counts.written
    events = [{"type": "message_start", "message": {"content": [], "usage": usage | {"output_tokens": 1}}}]
    if step.error:
        return [*events, {"type": "error", "error": step.error}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": "max_tokens" if is_cut else "end_turn"}
    return [
        *events,
        {"type": "message_delta", "delta": delta, "usage": {"output_tokens": step.thinks}},
        {"type": "message_stop"},
    ]


_APIS = {"chat/completions": _chat, "responses": _responses, "messages": _messages}


class _Handler(servers.QuietHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = self.path.removeprefix("/v1/")
        self.server.requests.append(body)
        self.server.paths.append(api)
        if api not in self.server.apis:
            return self.send(404, {"error": {"message": "no such page"}})
        try:
            return self.send(200, _APIS[api](self.server, body, self.headers))
        except Refusal as refusal:
            self.server.refusals.append(str(refusal))
            return self.send(400, {"error": {"type": "invalid_request_error", "message": str(refusal)}})
        except Exception as mistake:
            self.server.mistakes.append(mistake)
            return self.send(401, {"error": {"message": f"the test's script raised {mistake!r}"}})

    def send(self, status, answer):
        is_stream = isinstance(answer, list)
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        if is_stream:
            self.wfile.write("".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in answer).encode())
        else:
            self.wfile.write(json.dumps(answer).encode())
