"""A conversation teaches what it seems to, or else the build says so."""

import json

import pytest
from support import stock_templates as stock
from support.small_model import built

import shardstore as ss

ROLES = {"roles": {"user": {"start": "<|go|>"}, "assistant": {"end": "<|stop|>", "scored": ["text", "end"]}}}
CALLS = "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"


def template(body="{{ m.reasoning_content or '' }}{{ m.content }}" + CALLS, prompt=""):
    turns = "{% for m in messages %}<|go|>{{ m.role }}:" + body + "<|stop|>{% endfor %}"
    return turns + "{% if add_generation_prompt %}<|go|>assistant:" + prompt + "{% endif %}"


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def two_turns(**marks):
    return [say("user", "Q1"), say("assistant", "First.", **marks), say("user", "Q2"), say("assistant", "Second.")]


def chat(folder, messages, source=template(), **options):  # noqa: B008
    return built(folder, [{"messages": messages}], source, messages_field="messages", **options)


@pytest.mark.parametrize("layout", [{}, {"roles": ROLES}])
@pytest.mark.parametrize(
    "mark",
    [{"loss": 0}, {"loss_mask": 0}, {"step_loss_mask": 0.0}, {"masked": True}, {"train": "False"}, {"loss_scale": 0}],
)
def test_a_marked_reply_is_only_context(tmp_path, mark, layout):
    result = chat(tmp_path, two_turns(**mark), **layout)
    assert (result.scored, result.warnings) == (["Second.<|stop|>"], "")


@pytest.mark.parametrize("mark", [{"ignore": True}, {"loss_mask": [0, 1]}, {"weight": 0.5}, {"train_detail": []}])
def test_a_mark_that_is_not_followed_is_named(tmp_path, mark):
    result = chat(tmp_path, two_turns(**mark, masked=False, name="Bot"))
    (key,) = mark
    assert result.counts == {f"messages whose {key!r} isn't followed": 1}
    assert key in result.warnings
    assert result.scored == ["First.<|stop|>Second.<|stop|>"]


@pytest.mark.parametrize("stop", ["</s>", "<|stop|>"])
def test_the_stop_token_is_scored_when_a_header_always_follows(tmp_path, stop):
    source = "{% for m in messages %}<|go|>{{ m.role }}:{{ m.content }}{{ '<|said|>' if m.role == 'assistant' }}"
    result = chat(tmp_path, two_turns(), source + stop + "{% endfor %}<|go|>assistant:")
    assert (result.scored, result.warnings) == ([f"First.<|said|>{stop}Second.<|said|>{stop}"], "")


@pytest.mark.parametrize(
    "options",
    [
        {"chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"},
        {"roles": {"roles": {"user": {}, "assistant": {"end": "</s>", "scored": ["text"]}}}},
    ],
)
def test_a_layout_with_no_scored_stop_token_is_reported(tmp_path, options):
    result = chat(tmp_path, two_turns(), **options)
    assert result.counts == {"conversations that end with no scored stop token": 1}


@pytest.mark.parametrize("layout", [{}, {"roles": ROLES}])
def test_only_a_reply_can_have_its_special_tokens_parsed(tmp_path, layout):
    messages = [say("user", "What is [THINK]?"), say("assistant", "[THINK]Hm.[/THINK]A marker.")]
    as_text = chat(tmp_path, messages, **layout)
    assert "[THINK]" not in as_text.specials[0]
    assert as_text.counts == {"replies that spell a special token": 1, "other messages that spell a special token": 1}
    parsed = chat(tmp_path, messages, special_text="parse", **layout)
    assert parsed.specials[0][-3:] == ["[THINK]", "[/THINK]", "<|stop|>"]
    assert parsed.specials[0].count("[THINK]") == 1
    assert parsed.scored == ["[THINK]Hm.[/THINK]A marker.<|stop|>"]


THINKS_LAST = template(
    "{% if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}",
    prompt="<think>",
)


def test_each_reply_can_be_stored_after_its_true_prompt(tmp_path):
    assert "--per-reply" in chat(tmp_path, two_turns(), THINKS_LAST).warnings
    result = chat(tmp_path, two_turns(reasoning="Hm."), THINKS_LAST, per_reply=True)
    assert (result.scored, result.counts) == (["Hm.</think>First.<|stop|>", "</think>Second.<|stop|>"], {})
    assert [result.store.origin(i)["line"] for i in range(2)] == [1, 1]
    result = chat(tmp_path, [*two_turns(weight=0), say("user", "Bye")], THINKS_LAST, per_reply=True)
    assert (len(result.texts), result.counts) == (1, {"messages after the last scored reply": 1})


def test_the_replies_of_one_conversation_stay_in_one_split(tmp_path):
    records = [{"messages": [say("system", str(n)), *two_turns()], "n": n} for n in range(30)]
    built(tmp_path, records, template(), messages_field="messages", per_reply=True, val=0.3, shuffle=0, keep="n")
    train, val = (ss.open(tmp_path / "out", split) for split in ("train", "val"))
    lines = [[store.origin(i)["line"] for i in range(store.num_documents)] for store in (train, val)]
    assert sorted(lines[0] + lines[1]) == sorted([*range(1, 31)] * 2)
    assert not set(lines[0]) & set(lines[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_thinking_2507", "nemotron_3_nano"])
def test_per_reply_gives_the_prompts_of_transformers(tmp_path, name):
    tokenizer, messages = stock.tokenizer_for(name), stock.CASES["reasoning"]
    source = (stock.FOLDER / f"{name}.jinja").read_text()
    texts = chat(tmp_path, messages, source, per_reply=True).texts
    assert texts == [tokenizer.apply_chat_template(messages[:stop], tokenize=False) for stop in (2, 4)]


SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "tide", "description": "D", "parameters": SCHEMA}}
ARGUMENTS = {"port": "Öban", "high": True}
USUAL = {
    "messages": [
        say("system", "Told."),
        say("user", "When?"),
        say("assistant", "", tool_calls=[{"function": {"name": "tide", "arguments": ARGUMENTS}}]),
        say("tool", "06:40"),
        say("assistant", "Early."),
    ],
    "tools": [TOOL],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Told."}],
    "messages": [
        say("user", "When?"),
        say("assistant", [{"type": "tool_use", "id": "c1", "name": "tide", "input": ARGUMENTS}]),
        say("user", [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "06:40"}]}]),
        say("assistant", [{"type": "text", "text": "Early."}]),
    ],
    "tools": [{"name": "tide", "description": "D", "input_schema": SCHEMA}],
}
OLMO = {
    "messages": [
        say("system", "Told.", functions=json.dumps([TOOL]), function_calls=None),
        say("user", "When?"),
        say("assistant", None, function_calls='tide(port="Öban", high=true)'),
        say("environment", "06:40"),
        say("assistant", "Early."),
    ]
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss"])
@pytest.mark.parametrize("record", [ANTHROPIC, OLMO], ids=["anthropic", "olmo"])
def test_an_agents_layout_gives_the_same_as_the_usual_one(name, record):
    tokenizer = ss.load_tokenizer(stock.tokenizer_for(name))
    result = stock.stored(tokenizer, record)
    assert result == stock.stored(tokenizer, USUAL)
    assert "Öban" in result.scored[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["olmo3_instruct", "olmo3_think"])
def test_olmos_own_template_gets_its_layout_as_it_is(name):
    result = stock.stored(ss.load_tokenizer(stock.tokenizer_for(name)), OLMO)
    assert result.text == stock.tokenizer_for(name).apply_chat_template(OLMO["messages"], tokenize=False)
    call = '<function_calls>tide(port="Öban", high=true)</function_calls><|im_end|>'
    assert (result.scored, result.counts) == ([call, "Early.</s>"], {})


def test_a_call_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ss.InputError, match=r"tide\(print\(1\)\).*name\(key=value\)"):
        chat(tmp_path, [say("user", "Q"), say("assistant", None, function_calls="tide(print(1))")])


PARTS = template(
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{{ p.thinking if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}"
)


@pytest.mark.parametrize("source", [template(), PARTS], ids=["field", "part"])
def test_thinking_is_kept_in_mistrals_layout(tmp_path, source):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "text": None}
    parts = [thought, {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Early."}]
    result = chat(tmp_path, [say("user", "Q"), say("assistant", parts)], source)
    assert result.scored == ["Hm.Early.<|stop|>"]
    assert result.counts == {"messages whose redacted thinking is left out": 1}


def test_preference_pairs_that_teach_nothing_are_counted(tmp_path):
    pairs = [("Q: Tin", "Q: Tin"), ("Q: Tin", "Q: Oak"), ("Yes", "No"), ("No", "No")]
    fields = {"chosen_field": "good", "rejected_field": "bad"}
    result = built(tmp_path, [{"good": good, "bad": bad} for good, bad in pairs], **fields)
    assert result.counts == {"preference pairs whose sides are equal": 2, "preference pairs with no shared prompt": 1}
    sides = {name: [say("user", "Q"), say("assistant", "Tin", reasoning=name)] for name in ("good", "bad")}
    assert built(tmp_path, [sides], template("{{ m.content }}"), **fields).counts[
        "preference pairs whose sides are equal"
    ]
