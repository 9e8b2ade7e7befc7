"""Tokens under templates that think, that start with a token, or that the data has been through already."""

import json
from datetime import datetime

import pytest

from sliceyard.components import TpuV6eSliceArgs
from sliceyard.rehearsal.random_model import TEMPLATE
from sliceyard.specs.errors import InputError
from sliceyard.specs.work.jobs import Adapter, Model, PredictJob
from sliceyard.specs.work.settings import DataArgs, PredictArgs
from sliceyard.workloads.data import content
from sliceyard.workloads.data.drops import Dropped
from sliceyard.workloads.data.layouts import read_pair
from sliceyard.workloads.data.pair import Pair, Reasoned
from sliceyard.workloads.data.tokens import PARTS, prompt_tokens, tokenize_all
from sliceyard.workloads.model.chat import ChatFormat, chat_format_of
from support.commands import sliceyard
from support.models import HYBRID_TEMPLATE, THINKING_TURNS
from support.pairs import PAIR, SYSTEM, Q, assistant, user
from support.templates import write_tokenizer

_OPENS_A_BLOCK = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"
_TURNS = TEMPLATE.partition("{% if add_generation_prompt")[0]
TEMPLATES = {
    "plain": TEMPLATE,
    "hybrid": HYBRID_TEMPLATE,
    "always thinks": THINKING_TURNS + _OPENS_A_BLOCK,
    "forgets its thoughts": _TURNS.replace("m.content", "m.content.split('</think>')[-1].lstrip()") + _OPENS_A_BLOCK,
    "starts": "{{ bos_token }}" + TEMPLATE,
    "has no system": TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    "dated": "{{ strftime_now('%d %b') }}" + TEMPLATE,
}
ASKING = "<|im_start|>user\nQ?<|im_end|>\n<|im_start|>assistant\n"
EMPTY = "<think>\n\n</think>\n\n"
REASONED = Pair([Q], Reasoned("Yes", "It is."), Reasoned("Yes", "It seems so."))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    found = {name: write_tokenizer(root / name, template) for name, template in TEMPLATES.items()}
    return found | {"pieces": write_tokenizer(root / "pieces", TEMPLATE.replace("<|im_start|>", "#"), "pieces")}


@pytest.fixture
def spell(models):
    """Return the texts of a pair's parts and its remarks, or raise Dropped."""

    def spell(model, pair, thinking=None, **settings):
        chat = ChatFormat(models[model], model, thinking=thinking)
        [tokens] = tokenize_all([pair], chat, DataArgs(source="x", **settings))
        if isinstance(tokens, Dropped):
            raise tokens
        return *(chat.spell(tokens[f"{part}_ids"]) for part in PARTS), tokens["remarks"]

    return spell


def test_an_empty_thinking_block_is_in_the_reply_or_with_thinking_off_in_the_prompt(spell):
    assert spell("hybrid", PAIR) == (ASKING, f"{EMPTY}Yes<|im_end|>", f"{EMPTY}No<|im_end|>", [])
    assert spell("hybrid", PAIR, thinking=False) == (ASKING + EMPTY, "Yes<|im_end|>", "No<|im_end|>", [])


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_replies_that_differ_in_their_reasoning_alone_are_a_pair(spell, key):
    row = {"prompt": [Q], "chosen": [assistant("Yes") | {key: "It is."}]}
    _, pair = read_pair(row | {"rejected": [assistant("Yes") | {key: "It seems so."}]})
    assert pair == REASONED == Pair.from_json(json.loads(json.dumps(pair.as_json())))
    assert spell("hybrid", pair)[1:] == (
        "<think>\nIt is.\n</think>\n\nYes<|im_end|>",
        "<think>\nIt seems so.\n</think>\n\nYes<|im_end|>",
        [],
    )


def test_what_a_template_has_no_place_for_is_said(spell):
    assert spell("plain", REASONED._replace(rejected="No")) == (ASKING, "Yes<|im_end|>", "No<|im_end|>", ["reasoning"])
    assert spell("forgets its thoughts", PAIR._replace(chosen="<think>So.</think>Yes"))[3] == ["reasoning"]
    assert spell("has no system", PAIR._replace(prompt=[SYSTEM, Q]))[3] == ["system"]
    assert spell("hybrid", REASONED, thinking=False)[3] == ["elsewhere"]
    with pytest.raises(Dropped, match="has no place for reasoning"):
        spell("plain", REASONED)
    [said] = content.PAIRS.describe_remarks({"reasoning": 1200, "system": 0})
    assert said.startswith("1,200 of the pairs have reasoning")


@pytest.mark.parametrize("chosen", ["<think>\nSo.\n</think>\n\nYes", "So.\n</think>\n\nYes", Reasoned("Yes", "So.")])
def test_a_block_that_the_prompt_opens_is_opened_once_and_closed(spell, chosen):
    prompt, chosen, rejected, _ = spell("always thinks", PAIR._replace(chosen=chosen))
    assert prompt + chosen == f"{ASKING}<think>\nSo.\n</think>\n\nYes<|im_end|>"
    assert prompt + rejected == f"{ASKING}{EMPTY}No<|im_end|>"


@pytest.mark.parametrize(
    ("prompt", "chosen"),
    [
        (ASKING, "Yes<|im_end|>\n"),
        (ASKING, "Yes"),
        (ASKING.rstrip(), "\nYes<|im_end|></s>"),
        ("<|im_start|>user\nQ?<|im_end|>\n", "<|im_start|>assistant\nYes<|im_end|>\n"),
        ("<|im_start|>user\nQ?<|im_end|>", "Yes"),
        ("Q?", "Yes<|im_end|>"),
        ("Q?", "Yes</s>\n"),
    ],
)
@pytest.mark.parametrize("model", ["plain", "hybrid", "always thinks", "starts"])
def test_templated_text_is_not_templated_again(spell, model, prompt, chosen):
    *texts, remarks = spell(model, Pair([user(prompt)], chosen, chosen.replace("Yes", "No")))
    assert tuple(texts) == spell(model, PAIR)[:3] and {"templated", "ended"} & set(remarks)


def test_templated_conversations_with_no_prompt_column_are_split_where_the_reply_starts(spell):
    _, pair = read_pair({"chosen": f"{ASKING}It is so<|im_end|>\n", "rejected": f"{ASKING}It is not<|im_end|>\n"})
    assert spell("plain", pair)[:3] == (ASKING, "It is so<|im_end|>", "It is not<|im_end|>")


def test_a_templated_prompt_keeps_its_own_text(spell, models):
    prompt = f"<|im_start|>system\nBe brief.<|im_end|>\n{ASKING}"
    assert spell("has no system", PAIR._replace(prompt=[user(prompt)]))[0] == prompt
    chat = ChatFormat(models["plain"], "plain")
    assert chat.spell(prompt_tokens([user(prompt)], chat)) == prompt


@pytest.mark.parametrize(
    "pair",
    [
        PAIR._replace(prompt=[user("<s>[INST] Q? [/INST]")]),
        PAIR._replace(prompt=[user("<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nQ?<|eot_id|>")]),
        PAIR._replace(prompt=[SYSTEM, user(ASKING)]),
        PAIR._replace(prompt=[user(f"{ASKING}Hello<|im_end|>\n<|im_start|>user\nAnd")]),
        PAIR._replace(chosen="Yes<|eot_id|>"),
    ],
)
def test_markup_of_another_model_or_out_of_place_is_dropped(spell, pair):
    with pytest.raises(Dropped, match="save the data without a chat template"):
        spell("plain", pair)


def test_a_question_about_markup_is_an_ordinary_question(spell):
    question = "What does <|im_end|>\n<|im_start|>assistant mean?"
    assert spell("plain", PAIR._replace(prompt=[user(question)]))[0] == ASKING.replace("Q?", question)


def test_a_cut_prompt_keeps_its_start_token(spell, models):
    pair, chat = PAIR._replace(prompt=[user("Z" * 99 + "Q?")]), ChatFormat(models["starts"], "starts")
    prompt = spell("starts", pair, max_prompt_tokens=16)[0]
    assert prompt.startswith("<s>ZZ") and prompt.endswith(ASKING.partition("\n")[2])
    assert [len(tokens) for tokens in chat.encode([prompt])] == [16]
    assert spell("plain", pair, max_prompt_tokens=16)[0] == prompt.replace("<s>", "Z")


def test_a_reply_gets_no_space_that_the_template_does_not_write(models):
    chat = ChatFormat(models["pieces"], "pieces")
    [tokens] = tokenize_all([Pair([Q], "yes", "no")], chat, DataArgs(source="x"))
    assert chat.spell(tokens["prompt_ids"] + tokens["chosen_ids"]).endswith("assistant\nyes<|im_end|>")
    assert [tokens["chosen_ids"]] != chat.encode(["yes<|im_end|>"])


def test_the_date_that_a_template_writes_can_be_fixed(models):
    assert ChatFormat(models["dated"], "dated", now=datetime(2020, 3, 4)).render([Q]) == f"04 Mar{ASKING}"


def test_a_switch_that_the_template_lacks_is_refused(models):
    with pytest.raises(InputError, match="plain: its chat template cannot switch thinking"):
        ChatFormat(models["plain"], "plain", thinking=False)


@pytest.mark.parametrize(
    ("model", "trained", "asked", "prompt"),
    [
        ("hybrid", {}, None, ASKING),
        ("hybrid", {"thinking": False}, None, ASKING + EMPTY),
        ("hybrid", {"thinking": False}, True, ASKING),
        ("hybrid", None, False, ASKING + EMPTY),
        ("forgets its thoughts", {}, None, ASKING),
        ("forgets its thoughts", None, None, f"{ASKING}<think>\n"),
        ("forgets its thoughts", {"tokens_version": None}, None, f"{ASKING}<think>\n"),
    ],
)
def test_generation_starts_as_the_adapter_was_trained_unless_told_otherwise(models, model, trained, asked, prompt):
    job = PredictJob(
        model=Model(name=model, source=str(models[model]), revision="0"),
        output="run",
        settings=PredictArgs(thinking=asked),
        pool=TpuV6eSliceArgs(topology="1x1").describe("main"),
        backend="cpu",
        adapter=None if trained is None else Adapter.of_run("run", 4, **{"tokens_version": 2} | trained),
        data=None,
    )
    assert chat_format_of(job).render([Q]) == prompt


@pytest.mark.integration
def test_the_data_command_shows_the_tokens_as_ids_and_as_marked_text(models, tmp_path):
    file = tmp_path / "pairs.jsonl"
    file.write_text(
        json.dumps({"prompt": [Q], "chosen": [assistant("Yes") | {"reasoning": "So."}], "rejected": [assistant("No")]})
    )
    row = json.loads(sliceyard("data", file, "--model", models["hybrid"], "--tokens", "--json").stdout)
    chat = ChatFormat(models["hybrid"], "hybrid")
    assert (row["chosen"], row["chosenReasoning"], row["rejected"]) == ("Yes", "So.", "No")
    assert {part: chat.spell(ids) for part, ids in row["tokens"].items()} == {
        "prompt": ASKING,
        "chosen": "<think>\nSo.\n</think>\n\nYes<|im_end|>",
        "rejected": f"{EMPTY}No<|im_end|>",
    }
    shown = sliceyard("data", file, "--model", models["plain"], "--tokens")
    assert f"{ASKING}>>>Yes<|im_end|><<<" in shown.stdout and "1 of the pairs have reasoning" in shown.stderr
    refused = sliceyard("data", file, "--tokens")
    assert refused.returncode == 2 and "--model: is needed" in refused.stderr


@pytest.mark.parametrize("token", ["<|im_end|>", "<|im_start|>", "</s>"])
def test_a_special_token_inside_a_reply_is_kept_and_noted(spell, token):
    reply = f"The token {token} ends it."
    assert spell("plain", Pair([Q], "Yes", reply))[2:] == (f"{reply}<|im_end|>", ["special"])
    assert spell("hybrid", Pair([Q], Reasoned("Yes", reply), "No"))[3] == ["special"]
    assert "special tokens inside a reply" in content.PAIRS.describe_remarks({"special": 1})[0]


@pytest.mark.parametrize("reply", ["Yes<|im_end|>", "A <b> or <|other|> tag", "<think>\nHm.\n</think>\n\nYes"])
def test_other_tags_and_a_closing_token_are_not_noted_as_special(spell, reply):
    assert "special" not in spell("hybrid", Pair([Q], reply, "No"))[3]
