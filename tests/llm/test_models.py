import time
import traceback

import pytest

from dropline.config.models import ModelSettings, Price
from dropline.llm.api import read_key
from dropline.llm.client import Model
from dropline.llm.replies import (
    BadKey,
    CutShort,
    Denied,
    NoSuchApi,
    OutOfCredit,
    Refused,
    TooLong,
    Unavailable,
    Unreachable,
    Unusable,
)
from dropline.util.errors import ConfigError, DroplineError, Transient
from dropline_prompts import Prompts
from model_server import ModelServer, Raw, error, raw, say, say_json, trickle

KEY = "dummy-key-0123456789"
QUESTION = [{"role": "user", "content": "Is it work?"}]


def model_on(server, metered=None, **settings):
    meter = ([] if metered is None else metered).append
    return Model("worker", ModelSettings(server.url, "small", **settings), Prompts(), meter)


def ask(model, seconds=60):
    return model.ask_json(QUESTION, {"type": "object"}, time.monotonic() + seconds)


def formats_in(server):
    return [request.body.get("response_format", {}).get("type") for request in server.requests]


def test_a_key_comes_from_the_named_variable_or_file(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKER_KEY", KEY)
    (tmp_path / "key").write_text(f"\ufeff{KEY}\r\n")
    assert read_key("worker", ModelSettings("", "", api_key_env="WORKER_KEY")) == KEY
    assert read_key("worker", ModelSettings("", "", api_key_file=str(tmp_path / "key"))) == KEY


def test_a_missing_key_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(ConfigError, match=r"models\.worker: the variable UNSET_KEY is not set"):
        read_key("worker", ModelSettings("", "", api_key_env="UNSET_KEY"))
    with pytest.raises(ConfigError, match="absent cannot be read"):
        read_key("worker", ModelSettings("", "", api_key_file=str(tmp_path / "absent")))


def test_a_file_with_more_than_a_key_is_refused_without_showing_it(tmp_path):
    (tmp_path / "key").write_text(f"# for work\n{KEY}\n")
    with pytest.raises(ConfigError, match="more than a key") as raised:
        read_key("worker", ModelSettings("", "", api_key_file=str(tmp_path / "key")))
    assert KEY not in str(raised.value)


def test_no_openai_variable_reaches_another_server(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Team: {KEY}")
    with ModelServer(lambda _: say_json({})) as server:
        ask(model_on(server))
    assert KEY not in str(server.requests[0].headers)


@pytest.mark.parametrize("echo", [lambda key: error(401, key), lambda key: raw(f"<p>{key}</p>"), say])
def test_a_key_that_the_server_echoes_is_in_no_error(echo, monkeypatch):
    monkeypatch.setenv("WORKER_KEY", KEY)
    with ModelServer(lambda request: echo(request.headers["authorization"])) as server:  # noqa: SIM117
        with pytest.raises(DroplineError, match=r"Bearer \[key\]") as raised:
            ask(model_on(server, api_key_env="WORKER_KEY"))
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_redirect_is_not_followed():
    with ModelServer(lambda _: say_json({})) as elsewhere:
        moved = Raw("", 307, {"location": f"{elsewhere.url}/chat/completions"})
        with ModelServer(lambda _: moved) as server, pytest.raises(DroplineError, match="base_url"):
            ask(model_on(server))
    assert not elsewhere.requests


def test_a_refused_format_is_stepped_down_from_once():
    def script(request):
        return error(400, "unavailable") if "response_format" in request.body else say_json({"work": True})

    with ModelServer(script) as server:
        model = model_on(server)
        assert ask(model) == ask(model) == {"work": True}
    assert formats_in(server) == ["json_schema", "json_object", None, None]
    assert all("JSON" in request.last for request in server.requests)


def test_a_refusal_for_another_reason_does_not_cost_the_schema():
    with ModelServer(lambda _: error(400, "content filtered")) as server:
        model = model_on(server)
        with pytest.raises(Refused, match="content filtered"):
            ask(model)
        server.script = lambda _: say_json({})
        ask(model)
    assert formats_in(server)[-1] == "json_schema"


def test_the_cap_goes_under_the_name_that_the_server_takes():
    def script(request):
        return error(400, "Use 'max_completion_tokens'") if "max_tokens" in request.body else say_json({})

    with ModelServer(script) as server:
        model = model_on(server, max_output=99)
        ask(model)
        ask(model)
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [None, 99, 99]


@pytest.mark.parametrize("text", ['```json\n{"a": 1}\n```', '<think>{or}</think>{"a": 1}', 'Here: {"a": 1}. Done.'])
def test_json_is_found_in_an_unconstrained_reply(text):
    with ModelServer(lambda _: say(text)) as server:
        assert ask(model_on(server)) == {"a": 1}


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (say("Certainly!"), Unusable),
        (say(None), Unusable),
        (say('{"a": NaN}'), Unusable),
        (say("[" * 100_000), Unusable),
        (say("{}", finish_reason="length"), CutShort),
    ],
)
def test_a_useless_reply_is_unusable_and_still_metered(answer, fault):
    metered = []
    with ModelServer(lambda _: answer) as server, pytest.raises(fault):
        ask(model_on(server, metered))
    assert len(metered) == 1


@pytest.mark.parametrize(
    ("answer", "fault", "words"),
    [
        (error(429, "slow down"), Unavailable, "slow down"),
        (error(503), Unavailable, "503"),
        (error(429, code="insufficient_quota"), OutOfCredit, "Add credit"),
        (error(402), OutOfCredit, "Add credit"),
        (error(401), BadKey, "api_key_env"),
        (error(403), Denied, "api_key_env"),
        (error(404), NoSuchApi, "small"),
        (error(400, "Model Not Exist"), Denied, "small"),
        (error(400, code="context_length_exceeded"), TooLong, "`context`"),
        (error(200, "upstream is down"), Unavailable, "upstream is down"),
        (error(200, code=402), OutOfCredit, "Add credit"),
        (raw("<html>Sign in</html>"), Unreachable, "base_url"),
        (raw("\n\n"), Unreachable, "an empty answer"),
        (raw('{"choices": []}'), Unreachable, "no chat completion"),
        (Raw("{", headers={"content-length": "99"}), Unreachable, "no answer"),
    ],
)
def test_each_fault_has_its_kind_and_its_fix_after_one_request(answer, fault, words):
    with ModelServer(lambda _: answer) as server, pytest.raises(DroplineError, match=words) as raised:
        ask(model_on(server))
    assert type(raised.value) is fault
    assert len(server.requests) == 1


def test_an_address_without_a_scheme_is_a_mistake_in_the_configuration():
    with pytest.raises(ConfigError, match="base_url"):
        Model("worker", ModelSettings("localhost:8080", "small"), Prompts(), print)


@pytest.mark.parametrize("script", [lambda _: trickle(), lambda request: request.hang() or say("late")])
def test_a_deadline_holds_against_a_server_that_never_ends(script):
    with ModelServer(script) as server, pytest.raises(Transient, match="timed out"):
        ask(model_on(server), seconds=0.5)


@pytest.mark.parametrize("hits", [{"prompt_cache_hit_tokens": 600}, {"prompt_tokens_details": {"cached_tokens": 600}}])
def test_cached_tokens_have_their_own_price(hits):
    metered = []
    with ModelServer(lambda _: say_json({}, usage={"prompt_tokens": 1000, "completion_tokens": 50, **hits})) as server:
        ask(model_on(server, metered, price=Price(input=2, output=10, cached=0.5)))
        ask(model_on(server, metered))
    assert [(usage.input, usage.cached, usage.output) for usage in metered] == [(1000, 600, 50)] * 2
    assert [usage.cost for usage in metered] == [pytest.approx(0.0016), None]


def test_a_call_without_counts_does_not_look_free():
    metered = []
    with ModelServer(lambda _: say_json({}, usage={})) as server:
        ask(model_on(server, metered, price=Price(input=2, output=10)))
    assert metered[0].cost > 0


def test_a_probe_passes_when_reasoning_takes_all_its_tokens():
    with ModelServer(lambda _: say("", finish_reason="length")) as server:
        model_on(server).probe(time.monotonic() + 60)
    assert server.requests[0].body["max_tokens"] == 8000, "a tiny cap can get 400 from a reasoning model"
