"""From a file's rows to the tokens that `sft` trains on."""

import csv
import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sliceyard.specs.errors import InputError
from sliceyard.specs.work.settings import ConversationArgs
from sliceyard.workloads.conversations.conversation import END, Conversation
from sliceyard.workloads.conversations.reading import read_conversations
from sliceyard.workloads.conversations.tokens import tokenize_all
from sliceyard.workloads.data.drops import Dropped
from sliceyard.workloads.model.chat import ChatFormat
from support.models import write_tools_model
from support.pairs import assistant, user
from support.templates import real_templates, write_tokenizer

PLAIN = [user("Ripe?"), assistant("Yes, é.")]
SCHEMA = {"name": "weigh", "description": "Weigh it.", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": SCHEMA}]
CALL = {"type": "function", "function": {"name": "weigh", "arguments": {"fruit": "pear"}}}
CALLING = [
    user("Heavy?"),
    assistant("") | {"tool_calls": [CALL]},
    {"role": "tool", "content": "180 g"},
    assistant("No."),
]
TEMPLATES = real_templates()


def read(file, **settings):
    found = read_conversations(str(file), file.name, ConversationArgs(source=str(file), **settings))
    return [(where, it if isinstance(it, Dropped) else it[1]) for where, it in found]


def read_row(folder, row, **settings):
    (file := folder / "a.jsonl").write_text(json.dumps(row))
    return read(file, **settings)[0][1]


def shared_gpt(*turns):
    return {"conversations": [{"from": role, "value": text} for role, text in turns]}


def tokens_of(chat, messages, tools=None, **settings):
    return tokenize_all([Conversation(messages, tools)], chat, ConversationArgs(source="x", **settings))[0]


def trained_texts(chat, tokens):
    """Return each stretch of tokens that is trained on."""
    pairs = (zip(*it, strict=True) for it in zip(tokens["sequences"], tokens["trained"], strict=True))
    stretches = (run for it in pairs for is_trained, run in itertools.groupby(it, lambda x: x[1] > 0) if is_trained)
    return [chat.spell([token for token, _ in run]) for run in stretches]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": PLAIN},
        {"prompt": "Ripe?", "prompt_id": "1", "messages": PLAIN},
        {"messages": [*PLAIN, user("Thanks")]},
        {"prompt": "Ripe?", "completion": "Yes, é."},
        {"prompt": PLAIN[:1], "completion": PLAIN[1:]},
        {"instruction": "Ripe?", "input": "", "output": "Yes, é."},
        shared_gpt(("human", "Ripe?"), ("gpt", "Yes, é.")),
        {"prompt": "Ripe?", "chosen": "Yes, é.", "rejected": "No."},
        {"chosen": PLAIN, "rejected": [PLAIN[0], assistant("No.")]},
    ],
    ids=lambda row: ",".join(row),
)
@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_each_layout_in_each_format_gives_the_same_conversation(tmp_path, row, suffix):
    file = tmp_path / f"a.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist([row]), file)
    elif suffix == "csv":
        with file.open("w", encoding="utf-8-sig", newline="") as stream:
            csv.writer(stream).writerows([row, [it if isinstance(it, str) else json.dumps(it) for it in row.values()]])
    else:
        file.write_text(json.dumps([row], indent=1) if suffix == "json" else json.dumps(row))
    assert [it for _, it in read(file)] == [Conversation(PLAIN)]


def test_columns_of_other_names_can_be_mapped_and_a_mistyped_one_is_refused(tmp_path):
    row, columns = {"ask": "Ripe?", "say": "Yes, é."}, {"prompt": "ask", "completion": "say"}
    assert read_row(tmp_path, row, columns=columns) == Conversation(PLAIN)
    with pytest.raises(InputError, match="has no column 'tols'"):
        read_row(tmp_path, row, columns=columns | {"tools": "tols"})


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CALLING, "tools": TOOLS},
        {
            "messages": [
                CALLING[0],
                {
                    "role": "assistant",
                    "content": None,
                    "function_call": {"name": "weigh", "arguments": '{"fruit": "pear"}'},
                },
                {"role": "function", "content": "180 g"},
                CALLING[3],
            ],
            "functions": [SCHEMA],
        },
        shared_gpt(
            ("human", "Heavy?"),
            ("function_call", json.dumps(CALL["function"])),
            ("observation", "180 g"),
            ("gpt", "No."),
        )
        | {"tools": json.dumps([SCHEMA])},
    ],
    ids=["TRL", "OpenAI's older", "LLaMA-Factory"],
)
def test_each_way_to_write_a_tool_call_gives_the_same_conversation(tmp_path, row):
    assert read_row(tmp_path, row) == Conversation(CALLING, TOOLS)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"messages": PLAIN[:1]}, "has no reply from the assistant to train on; add one"),
        ({"messages": [PLAIN[0], assistant(" ")]}, "message 2, the assistant's, is empty; fill it in"),
        ({"messages": [PLAIN[0], PLAIN[1] | {"weight": 0.5}]}, "the weight 0.5; write 0 or 1"),
        ({"messages": [PLAIN[0], assistant("") | {"tool_calls": [{"name": "f", "arguments": "{"}]}]}, "JSON object"),
        ({"messages": PLAIN, "tools": "weigh"}, "expected the schemas of tools"),
        ({"prompt": "Ripe?", "completion": "No.", "label": False}, "marks a reply not to learn"),
        ({"messages": PLAIN * 501}, "the limit is 1,000"),
        ({"colour": "red"}, "name yours with sft.columns"),
    ],
)
def test_a_bad_row_is_dropped_with_its_line_its_cause_and_the_fix(tmp_path, row, words):
    (file := tmp_path / "a.jsonl").write_text(f"{json.dumps({'messages': PLAIN})}\n{json.dumps(row)}\n")
    (_, good), (where, dropped) = read(file)
    assert good == Conversation(PLAIN) and where == "a.jsonl, line 2" and words in dropped.detail


@pytest.fixture(scope="module")
def chat(tiny_model):
    return ChatFormat(tiny_model, "tiny")


def test_only_the_assistants_turns_and_their_ends_are_trained_on(chat):
    turns = [{"role": "system", "content": "S"}, *PLAIN, user("?"), assistant("Skip") | {"weight": 0}, *PLAIN]
    tokens = tokens_of(chat, turns)
    assert trained_texts(chat, tokens) == ["Yes, é.<|im_end|>"] * 2
    assert len(tokens["sequences"]) == 1 and tokens["trained"][0].count(END) == 2


def test_a_reply_that_is_cut_does_not_teach_the_model_to_stop_there(chat):
    whole = len(tokens_of(chat, PLAIN)["sequences"][0])
    cut = tokens_of(chat, PLAIN, max_tokens=whole - 2)
    assert trained_texts(chat, cut) == ["Yes, é"] and cut["cut_conversation"] and END not in cut["trained"][0]
    assert "raise sft.maxTokens" in tokens_of(chat, PLAIN, max_tokens=16).detail


def test_a_call_is_trained_on_and_its_result_is_not(tmp_path, chat):
    able = ChatFormat(write_tools_model(tmp_path), "tools")
    call, reply = trained_texts(able, tokens := tokens_of(able, CALLING, TOOLS))
    assert '"fruit": "pear"' in call and reply.endswith("No.<|im_end|>") and "180" not in call + reply
    assert "split" in tokens["remarks"]  # This template drops an earlier turn's thinking block.
    assert tokens_of(chat, CALLING, TOOLS).reason == "tool use"


@pytest.mark.parametrize("name", TEMPLATES)
def test_on_a_real_template_each_reply_follows_the_prompt_that_serving_would_give(tmp_path, name):
    try:
        chat = ChatFormat(write_tokenizer(tmp_path, TEMPLATES[name]), name)
    except InputError:
        pytest.skip("the template takes images")
    turns = [user("Is the pear ripe?"), assistant("The pear is ripe."), user("42?"), assistant("no")]
    tokens = tokens_of(chat, turns)
    texts = trained_texts(chat, tokens)
    assert len(texts) == 2 and "pear is ripe." in texts[0] and "no" in texts[1] and "?" not in "".join(texts)
    assert [it[-1] for it in tokens["sequences"]] == [chat.end_of_turn] * len(tokens["sequences"])
    if "elsewhere" not in tokens["remarks"]:
        assert chat.encode([chat.render_finished(turns)])[0] == tokens["sequences"][-1]
    with_call = tokens_of(chat, CALLING, TOOLS)
    if not isinstance(with_call, Dropped):
        said = "".join(trained_texts(chat, with_call))
        assert "pear" in said and "180 g" not in said
