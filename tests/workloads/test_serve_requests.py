"""What our own engine's API makes of each option. The network is a stand-in, so nothing is compiled."""

import json
import typing
from unittest import mock

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_params
from pydantic import ValidationError

from sliceyard.rehearsal.random_model import write_random_model
from sliceyard.workloads.model.chat import ChatFormat
from sliceyard.workloads.serve.bodies import Chat, Completion
from sliceyard.workloads.serve.prompt_limits import PromptLimits
from support.models import HYBRID_TEMPLATE
from support.serving import local_api

MAX_TOKENS = 256
ASK = {"role": "user", "content": "Hi"}
PLAIN = {"chat/completions": {"model": "tiny", "messages": [ASK]}, "completions": {"model": "tiny", "prompt": "Hi"}}
# It shows the keys of a message, and a variable, that the template before it has no use for.
TELLING = HYBRID_TEMPLATE + (
    "{% for m in messages %}{{ m.name or '' }}{{ m.reasoning_content or '' }}{% endfor %}{{ mood + '!' if mood }}"
)


class OneTokenEngine:
    """Ends each reply at once, and keeps its prompt."""

    max_positions, vocabulary = 2**20, 260

    def __init__(self, chat):
        self.chat, self.prompts, self._waiting = chat, [], []

    @property
    def is_busy(self):
        return bool(self._waiting)

    def add(self, reply):
        self.prompts.append(self.chat.spell(reply.prompt))
        self._waiting.append(reply)

    def advance(self):
        reply = self._waiting.pop()
        reply.tokens, reply.finish = [50], "length"
        return [reply]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return OneTokenEngine(ChatFormat(write_random_model(tmp_path_factory.mktemp("model"), template=TELLING), "tiny"))


@pytest.fixture(scope="module")
def client(engine):
    with TestClient(local_api(engine, MAX_TOKENS)) as client:
        yield client


def post(client, options, route="chat/completions"):
    return client.post(f"/v1/{route}", content=json.dumps(PLAIN[route] | options))


def refusal(response):
    assert response.status_code == 400, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"} and error["type"] == "invalid_request_error"
    return error


def after_reply(**reply):
    return {"messages": [ASK, {"role": "assistant"} | reply, ASK]}


@pytest.mark.parametrize(
    "options",
    [
        {"store": False, "metadata": {"team": "search"}, "user": "", "safety_identifier": "x"},
        {"tool_choice": "none", "parallel_tool_calls": False, "tools": None, "functions": []},
        {"response_format": {"type": "text"}, "modalities": ["text"], "service_tier": "auto"},
        {"frequency_penalty": 0.0, "logit_bias": {}, "logprobs": False, "top_logprobs": 0, "stop": []},
        {"top_k": -1, "repetition_penalty": 1.0, "add_generation_prompt": True, "stream_options": {}},
        {"max_tokens": 4.0, "n": 1.0, "seed": -(2**63), "temperature": 2, "top_p": 0},
        {"chat_template_kwargs": {"mood": None, "enable_thinking": "auto", "unknown": [1]}},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]}]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_that_ask_for_nothing_leave_the_prompt_as_it_is(client, engine, options):
    assert (post(client, {}).status_code, post(client, options).status_code) == (200, 200)
    assert engine.prompts[-1] == engine.prompts[-2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, "assistant\n<think>\n\n</think>\n\n"),
        ({"reasoning_effort": "none"}, "assistant\n<think>\n\n</think>\n\n"),
        ({"chat_template_kwargs": {"mood": "glad"}}, "glad!"),
        ({"messages": [ASK | {"name": "Noor"}]}, "Noor"),
        ({"messages": [ASK | {"content": ""}]}, "user\n<|im_end|>"),
        (after_reply(content="Yes", refusal=None, audio=None, tool_calls=[], annotations=[]), "Yes<|im_end|>"),
        (after_reply(content="Yes", reasoning_content="Hmm"), "Hmm"),
        (after_reply(content=None, reasoning="Hmm"), "Hmm"),
        (after_reply(content=None, refusal="No"), "assistant\nNo<|im_end|>"),
    ],
)
def test_what_a_request_gives_reaches_the_template(client, engine, options, words):
    assert post(client, options).status_code == 200
    assert words in engine.prompts[-1]


@pytest.mark.parametrize(
    ("options", "param"),
    [
        *(
            ({option: value}, option)
            for option, values in {
                "tools": [[], [{"function": {"name": "f"}}]],
                "tool_choice": ["auto", "required"],
                "store": [True, 0],
                "response_format": [{"type": "json_object"}, {}],
                "frequency_penalty": [0.5, False],
                "logprobs": [0],
                "top_logprobs": [1, 21],
                "reasoning_effort": ["high"],
                "temperature": [True, "1", -0.1, float("nan"), 10**400],
                "max_tokens": [True, 0, 1.5, 2**63, float("inf")],
                "n": [True, 65],
                "seed": [False, 2**63],
                "stream": [1, "true"],
                "stream_options": [{"include_usage": True}],
                "metadata": [{str(key): "" for key in range(17)}],
                "messages": [[], "Hi"],
                "chat_template_kwargs": [[], {"tokenize": True}, {"chat_template": "x"}, {"messages": []}, {"mood": 1}],
                "temprature": [0],
            }.items()
            for value in values
        ),
        ({"messages": [{"role": "user"}]}, "messages.0"),
        ({"messages": [ASK | {"reasoning": "Hmm"}]}, "messages.0"),
        ({"messages": [ASK | {"content": []}]}, "messages.0.content"),
        ({"messages": [ASK | {"content": [{"type": "image_url", "text": "A cat"}]}]}, "messages.0.content"),
        (after_reply(content="Yes", tool_calls=[{"id": "1"}]), "messages.1.tool_calls.0.function"),
        ({"messages": [ASK, {"role": "tool", "content": "1"}]}, "messages.1"),
        ({"messages": [ASK, {"role": "tool", "content": "1", "tool_call_id": "1"}]}, "messages"),
        (after_reply(content="Yes", audio={"id": "1"}), "messages.1.audio"),
        (after_reply(content="Yes", reasoning="A", reasoning_content="B"), "messages.1"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_an_option_that_is_wrong_or_would_be_ignored_is_named(client, options, param):
    assert refusal(post(client, options))["param"] == param


@pytest.mark.parametrize("options", [{"logprobs": 21}, {"suffix": "."}, {"best_of": 2}])
def test_a_completion_is_refused_what_only_a_chat_may_leave_idle(client, options):
    assert [refusal(post(client, options, "completions"))["param"]] == list(options)


def test_no_thinking_is_refused_where_the_template_always_thinks(tmp_path):
    template = HYBRID_TEMPLATE.replace("{% if enable_thinking is false %}", "<think>\n{% if false %}")
    with TestClient(
        local_api(OneTokenEngine(ChatFormat(write_random_model(tmp_path, template=template), "")), 99)
    ) as it:
        assert "always thinks" in refusal(post(it, {"reasoning_effort": "none"}))["message"]


ODD_VALUES = [
    *("", "x", "\0", "\ud800", [], [[]], [None], [""], [True], [{}], {}, {"": None}, {"type": []}, [{"type": {}}]),
    *(True, False, 0, -1, 1.5, 1e308, 5e-324, 2**64, -(10**400), float("nan"), float("-inf")),
    json.loads("[" * 300 + "]" * 300),
]
OPTIONS = {
    "chat/completions": {*typing.get_type_hints(chat_params.CompletionCreateParamsStreaming), *Chat.model_fields},
    "completions": {
        *typing.get_type_hints(completion_create_params.CompletionCreateParamsStreaming),
        *Completion.model_fields,
    },
}


@pytest.mark.parametrize("route", PLAIN)
def test_each_option_of_openais_reference_may_be_null_and_no_value_is_a_server_error(client, route):
    for option in sorted(OPTIONS[route]):
        assert post(client, {option: None}, route).status_code == (400 if option in PLAIN[route] else 200), option
        for value in ODD_VALUES:
            response = post(client, {option: value}, route)
            if response.status_code != (404 if option == "model" else 200):
                assert refusal(response)["param"] is None or option in response.text, (option, value)


def test_no_value_in_a_message_or_for_a_template_is_a_server_error(client):
    for value in ODD_VALUES:
        keys = ("role", "content", "name", "refusal", "audio", "tool_calls", "function_call", "reasoning_content")
        for options in (
            *(after_reply(**{"content": "Yes", key: value}) for key in keys),
            *({"chat_template_kwargs": {name: value}} for name in ("mood", "enable_thinking", "eos_token", "")),
            {"stream": True, "stream_options": {"include_usage": value}},
        ):
            response = post(client, options)
            assert response.status_code == 200 or refusal(response)


@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("completions", {"prompt": "ab " * 10**6}),
        ("chat/completions", {"messages": [ASK | {"content": "ab " * 10**6}]}),
        ("chat/completions", {"messages": [ASK | {"content": "ab " * 1000}] * 1000}),
        ("chat/completions", {"chat_template_kwargs": {"mood": "ab " * 10**6}}),
    ],
    ids=["prompt", "message", "many messages", "variable"],
)
def test_a_huge_prompt_is_refused_before_it_is_tokenized(client, engine, route, options):
    with mock.patch.multiple(engine.chat, encode=None, encode_plain=None):
        error = refusal(post(client, options, route))
    assert error["code"] == "context_length_exceeded" and "over the limit of 10,752 bytes" in error["message"]


def test_a_prompt_under_the_limit_in_bytes_is_counted_in_pieces(engine):
    with (
        TestClient(local_api(engine, 50_000)) as client,
        mock.patch.object(engine.chat, "encode", wraps=engine.chat.encode) as encode,
    ):
        assert refusal(post(client, {"messages": [ASK | {"content": "a" * 2 * 10**6}]}))["code"]
        assert sum(len(call.args[0][0]) for call in encode.call_args_list) < 150_000
        assert post(client, {"prompt": "<|endoftext|>" * 49_999, "max_tokens": 1}, "completions").status_code == 200


@given(st.lists(st.sampled_from(["<|endoftext|>", "<|im_end|>", " ", "a", "\U0001f600"]), min_size=1))
def test_no_prompt_that_fits_is_refused(engine, parts):
    text = "".join(parts)
    assert PromptLimits(engine.chat, engine.vocabulary, len(engine.chat.encode_plain(text))).check(text, "") == text


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Chat, {"messages": [1] * 1000}),
        (Chat, {"messages": [ASK], "stop": [None] * 1000, "metadata": dict.fromkeys(map(str, range(1000)))}),
        (Chat, {"messages": [ASK]} | dict.fromkeys(map(str, range(1000)), 1)),
        (Completion, {"prompt": [[None] * 1000] * 10}),
    ],
)
def test_a_body_full_of_faults_does_not_fill_memory_with_errors(kind, options):
    with pytest.raises(ValidationError) as raised:
        kind.model_validate_json(json.dumps({"model": "tiny"} | options))
    assert raised.value.error_count() <= 2
