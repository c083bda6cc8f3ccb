"""The simulated model: always right, never faster than its delay, and with a provider's cache of prefixes."""

import hashlib
import json
import re
import time
from dataclasses import dataclass

from chat import cases_in, is_routing, scores
from model_server import call, say_json

from .workload import AGENT_CALL, SCALE, TRIAGE_CALL, router_call

_BLOCK = 256  # characters; a token is four
_JOB = re.compile(r"job-\w+")


@dataclass(frozen=True)
class Call:
    role: str
    messages: int  # in a router's batch
    read: int
    cached: int
    written: int


class SimulatedModel:
    """A script for `ModelServer`. It goes by what it is sent, but for how long each job's coding takes."""

    def __init__(self):
        self.coding = {}
        self.calls = []
        self._prefixes = set()

    def __call__(self, request):
        began, batch = time.monotonic(), {}
        if "tools" in request.body:
            role, delay, answer = "agent", AGENT_CALL, self._next_step(request)
        elif is_routing(request):
            batch = {case: _route(text) for case, text in cases_in(request).items()}
            role, delay, answer = "router", router_call(len(batch)), say_json(batch)
        else:
            words = re.search(r"# The message, from .*\n~+\n(.*)", request.last)[1]
            role, delay, answer = "triage", TRIAGE_CALL, scores(words, relevance="low", bugs=False)
        prompt = json.dumps([request.body.get("tools"), request.messages])
        used = Call(role, len(batch), len(prompt) // 4, self._cached(prompt) // 4, len(json.dumps(answer.message)) // 4)
        self.calls.append(used)
        answer.usage = {"prompt_tokens": used.read, "completion_tokens": used.written}
        time.sleep(max(began + delay / SCALE - time.monotonic(), 0))
        return answer

    def _next_step(self, request):
        job = _JOB.search(request.text)[0]
        if request.step == 0:
            return call("plan", criteria=[{"quote": f"build the feature {job}", "check": "its file is there"}])
        if request.step == 1:
            return call("shell", command=f"sleep {self.coding[job] / SCALE:.3f}; echo coded {job} | tee {job}.txt")
        if f"coded {job}" in "".join(said["content"] for said in request.messages if said["role"] != "assistant"):
            return call("finish", status="done", summary=f"Built {job}.")
        return call("wait")

    def _cached(self, prompt):
        digest, cached = hashlib.sha1(), 0
        for end in range(_BLOCK, len(prompt) + 1, _BLOCK):
            digest.update(prompt[end - _BLOCK : end].encode())
            cached = end if digest.digest() in self._prefixes else cached
            self._prefixes.add(digest.digest())
        return cached


def _route(case):
    said, job = case.split("\n")[2], _JOB.search(case)[0]
    if "Please build" in said:
        return {"action": "new", "ticket": ""}
    ticket = re.search(rf"(?m)^ticket (\w+) .*{job}", case)[1]
    return {"action": "status" if "How is" in said else "add", "ticket": ticket}
