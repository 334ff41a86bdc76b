"""Every template that `trl` ships, held to `transformers`."""

import copy
import itertools
import json
import re
from functools import partial

import pytest
from support import stock_templates as stock
from support.helpers import ROOT

from shardstore.chat import notes

pytestmark = pytest.mark.slow

MODELS_WORDS = r"(?:Said|Thought|Called)\d"
OTHERS_WORDS = r"(?:Asked|Returned)\d|Told\.|Defined\."


def forms_of(messages):
    """The conversation in each form that some template needs. A user of `transformers` must know which."""
    for has_parts, has_string_arguments in itertools.product([False, True], repeat=2):
        form = copy.deepcopy(messages)
        for message in form:
            if "reasoning_content" in message:
                message["thinking"] = message["reasoning"] = message["reasoning_content"]
            for call in message.get("tool_calls", []) if has_string_arguments else []:
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
            if has_parts:
                message["content"] = [{"type": "text", "text": message["content"]}]
        yield form


def reference(name, messages, **options):
    """The first form that shows the most of the conversation, and its text. None if the template takes no form."""
    best, most = None, 0
    for form in forms_of(messages):
        try:
            text = stock.tokenizer_for(name).apply_chat_template(
                form, tools=stock.tools_for(messages), tokenize=False, **options
            )
        except Exception:
            continue
        shown = len(set(re.findall(f"{MODELS_WORDS}|{OTHERS_WORDS}", text)))
        if shown > most and "{'" not in text:
            best, most = (form, text), shown
    return best


def changes_the_first_prompt(name, form, text):
    """Whether the first reply follows the generation prompt when it is the last, but not in the whole text."""
    render = partial(stock.tokenizer_for(name).apply_chat_template, tools=stock.tools_for(form), tokenize=False)
    first = [message["role"] for message in form].index("assistant")
    prompt = render(form[:first], add_generation_prompt=True)
    return not text.startswith(prompt) and render(form[: first + 1]).startswith(prompt)


def check_the_last_reply(name, form, ours):
    """Where the generation prompt is the start of the whole text, the rest is just what the model would write."""
    options = {"tools": stock.tools_for(form), "tokenize": False, "add_generation_prompt": True}
    prompt = stock.tokenizer_for(name).apply_chat_template(form[:-1], **options)
    tail = "" if ours.runs[-1][1] else ours.runs[-1][0]
    assert tail.strip() in ("", "</s>") or prompt.endswith(tail), ours.runs
    if ours.text.startswith(prompt):
        rest = ours.text.removeprefix(prompt).removesuffix(tail)
        assert ours.scored[-1] == rest.removeprefix("<|turn>model\n"), ours.runs  # Diffusion Gemma's prompt lacks that.


@pytest.mark.parametrize("name", stock.STOCK)
def test_the_ids_are_those_of_transformers_and_only_the_models_words_are_scored(name):
    for case, ours in stock.outcomes(name).items():
        found = reference(name, stock.CASES[case])
        if found is None:
            assert "the chat template refuses" in ours, case
            continue
        form, text = found
        assert not isinstance(ours, str), (case, ours)
        assert ours.text == text, case
        assert ours.ids == stock.tokenizer_for(name).encode(text, add_special_tokens=False), case
        for run, is_scored in ours.runs:
            assert not re.search(OTHERS_WORDS if is_scored else MODELS_WORDS, run), ours.runs
        check_the_last_reply(name, form, ours)
        given = re.findall(f"{MODELS_WORDS}|{OTHERS_WORDS}", json.dumps([stock.CASES[case], stock.tools_for(form)]))
        counts = dict(ours.counts)
        assert counts.pop(notes.NO_STOP.cause, 0) == name.startswith("glm"), ours
        assert counts.pop(notes.OTHER_CONTEXT.cause, 0) == changes_the_first_prompt(name, form, text), ours
        assert sum(counts.values()) == sum(word not in text for word in given), ours

    row = rf"^\| (\w+, )*{name}(, \w+)* \| {re.escape(' | '.join(stock.verdicts(name)))} \|$"
    assert re.search(row, (ROOT / "docs/templates.md").read_text(), re.MULTILINE)


@pytest.mark.parametrize("name", [name for name in stock.ALL if name not in stock.STOCK])
def test_the_mask_agrees_with_the_generation_tags_of_trls_training_templates(name):
    tokenizer = stock.tokenizer_for(name)
    for case, ours in stock.outcomes(name).items():
        if isinstance(ours, str):
            assert "the chat template refuses" in ours, case
            continue
        form, _ = reference(name, stock.CASES[case])
        theirs = tokenizer.apply_chat_template(
            form, tools=stock.tools_for(form), return_dict=True, return_assistant_tokens_mask=True
        )
        assert ours.ids == theirs["input_ids"], case
        pairs = list(zip(ours.ids, ours.mask, theirs["assistant_masks"]))
        only_ours = tokenizer.decode([token for token, our, their in pairs if our and not their])
        only_theirs = tokenizer.decode([token for token, our, their in pairs if their and not our])
        # TRL scores the start of some generation prompts, and Phi's EOS after its end marker.
        assert re.fullmatch(r"(\s|</?think>|<\|channel>thought|</s>)*", only_theirs), ours.runs
        # It leaves out the reasoning under templates whose prompt turns that off.
        assert re.fullmatch(r"(\s|</?think>|Thought\d)*", only_ours), ours.runs
