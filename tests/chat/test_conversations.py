"""One conversation gives the same ids, however it is laid out and stored. Everything in a record is used or counted."""

import csv
import json
import warnings

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import stock_templates as stock
from support import vocabularies as made
from support.helpers import GPT2, SMOL, build, documents, documents_of, write
from support.stock_templates import TOOLS, stored, tokenizer_for

import shardstore as ss

pytestmark = [pytest.mark.slow, pytest.mark.hub]

ASK, DONE = {"role": "user", "content": "Tide?"}, {"role": "assistant", "content": 'At "noon".\nBye.'}
RESULT = {"role": "tool", "name": "tide", "content": "12:00"}
CHATML = stock.FOLDER / "qwen2_5.jinja"


def call(arguments, name="tide"):
    return {
        "role": "assistant",
        "tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}],
    }


def parts(message):
    text = message["content"]
    return message | {"content": [{"type": "text", "text": text[:2]}, {"type": "text", "text": text[2:]}]}


OBAN = {"port": "Öban"}
CLEAN = {"messages": [ASK, call(OBAN), RESULT, DONE], "tools": TOOLS}
FLAT_CALL = {"name": "tide", "arguments": OBAN}
LAYOUTS = {
    "parts": {"messages": [parts(ASK), call(OBAN), parts(RESULT), parts(DONE)], "tools": TOOLS},
    "string arguments": {"messages": [ASK, call(json.dumps(OBAN, indent=1)), RESULT, DONE], "tools": TOOLS},
    "flat calls": {"messages": [ASK, {"role": "assistant", "tool_calls": [FLAT_CALL]}, RESULT, DONE], "tools": TOOLS},
    "letter case": CLEAN | {"messages": [turn | {"role": turn["role"].upper()} for turn in CLEAN["messages"]]},
    "json strings": {"messages": list(map(json.dumps, CLEAN["messages"])), "tools": json.dumps(TOOLS)},
    "nested": {"messages": CLEAN},
    "saved from a table": {
        "messages": [ASK | {"tool_calls": None}, call(OBAN | {"n": None}), RESULT, DONE],
        "tools": [TOOLS[0] | {"strict": None}],
    },
    "older openai": {
        "messages": [
            ASK,
            {"role": "assistant", "content": None, "function_call": FLAT_CALL | {"arguments": json.dumps(OBAN)}},
            RESULT | {"role": "function"},
            DONE,
        ],
        "functions": [TOOLS[0]["function"]],
    },
    "sharegpt": {
        "messages": [
            {"from": "Human", "value": ASK["content"]},
            {"from": "function_call", "value": json.dumps(FLAT_CALL)},
            {"from": "observation", "value": RESULT["content"]},
            {"from": "gpt", "value": DONE["content"]},
        ],
        "tools": json.dumps([TOOLS[0]["function"]]),
    },
}


@pytest.mark.parametrize("template", ["qwen3", "llama3_1", "deepseekv3", "gptoss", "gemma4", "glm5"])
def test_every_layout_gives_the_same_ids_and_mask(template):
    tokenizer = ss.load_tokenizer(tokenizer_for(template))
    clean = stored(tokenizer, CLEAN)
    assert "Öban" in "".join(clean.scored)
    for name, record in LAYOUTS.items():
        assert stored(tokenizer, record) == clean, name


@pytest.mark.parametrize("template", ["qwen3", "gptoss", "lfm2_2_5", "mistral_large_4"])
def test_reasoning_is_found_under_each_of_its_names(template):
    replies = [DONE | {key: "Hm."} for key in ("reasoning", "thinking", "reasoning_content")]
    replies.append(DONE | {"content": [{"type": "thinking", "thinking": "Hm."}, {"text": DONE["content"]}]})
    first, *others = (stored(tokenizer_for(template), {"messages": [ASK, reply]}) for reply in replies)
    assert "Hm." in first.scored[0]
    assert others == [first] * 3


def in_every_container(folder, rows):
    jsonl = write(folder / "in.jsonl", rows)
    loaded = datasets.Dataset.from_json(str(jsonl), cache_dir=str(folder / "cache"))
    loaded.to_parquet(folder / "loaded.parquet")
    loaded.save_to_disk(folder / "saved")
    yield from (jsonl, write(folder / "in.json", json.dumps(rows)), (row for row in rows))
    yield from (loaded, loaded.to_iterable_dataset(), folder / "loaded.parquet", folder / "saved")
    names = list(dict.fromkeys(name for row in rows for name in row))
    with (folder / "in.csv").open("w", newline="") as file:
        cells = [{name: one if isinstance(one, str) else json.dumps(one) for name, one in row.items()} for row in rows]
        csv.DictWriter(file, names).writerows([dict(zip(names, names)), *cells])
    yield folder / "in.csv"
    try:
        table = pa.Table.from_pylist([dict.fromkeys(names) | row for row in rows])
    except pa.ArrowException:  # Values differ in type.
        return
    pq.write_table(table, folder / "in.parquet")
    with pa.ipc.new_file(folder / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    yield from (folder / "in.parquet", folder / "in.arrow", datasets.Dataset(table).to_iterable_dataset())


DOUBLE = {"name": "double", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}
ROWS = {
    "other keys": [
        {"messages": [ASK, DONE]},
        CLEAN | {"system": "Be brief."},
        {"messages": [ASK, call({"n": 4}, "double")], "tools": [{"type": "function", "function": DOUBLE}]},
    ],
    "other types": [{"messages": [ASK, DONE]}, LAYOUTS["parts"], LAYOUTS["string arguments"]],
}


@pytest.mark.parametrize("rows", ROWS)
def test_every_container_gives_the_ids_of_transformers(tmp_path, rows):
    tokenizer, expected = tokenizer_for("qwen3"), []
    for row in ROWS[rows] if rows == "other keys" else [{"messages": [ASK, DONE]}, CLEAN, CLEAN]:
        system = [{"role": "system", "content": row["system"]}] if "system" in row else []
        turns = [{"content": ""} | turn for turn in system + row["messages"]]
        expected.append(tokenizer.apply_chat_template(turns, tools=row.get("tools"), return_dict=False))
    for number, source in enumerate(in_every_container(tmp_path, ROWS[rows])):
        build(source, tmp_path / f"out{number}", tokenizer, messages_field="messages")
        assert documents(ss.open(tmp_path / f"out{number}")) == expected, source


def test_a_text_column_of_the_json_type_loses_its_quotes(tmp_path):
    column = pa.array([json.dumps('Say "hi"\n')], pa.json_())
    pq.write_table(pa.table({"text": column}), tmp_path / "in.parquet")
    assert documents_of(tmp_path / "in.parquet") == ['Say "hi"\n']


def test_arguments_keep_their_nulls_and_long_numbers():
    arguments = {"port": None, "n": 10**30 + 1}
    for given_as in (arguments, json.dumps(arguments)):
        assert json.dumps(arguments) in stored(tokenizer_for("qwen2_5"), {"messages": [ASK, call(given_as)]}).scored[0]


def test_an_argument_that_spells_the_end_of_a_reply_is_scored_whole():
    [scored] = stored(tokenizer_for("laguna_v3"), {"messages": [ASK, call({"a": "</assistant>", "b": 7})]}).scored
    assert scored.endswith("<arg_value>7</arg_value></tool_call></assistant>")


def test_a_template_that_tests_the_users_text_still_gets_a_mask():
    messages = [ASK | {"content": "Quick /nothink"}, DONE, ASK, DONE]
    found = stored(tokenizer_for("glm4moe"), {"messages": messages}, template_args={"enable_thinking": False})
    assert found.scored == [f"\n{DONE['content']}<|user|>", f"\n{DONE['content']}"]
    assert found.counts == {"conversations that end with no scored stop token": 1}


@pytest.mark.parametrize("template", ["qwen3", "gptoss", "gemma4", "glm4moe", "mistral_large_4", "llama3_1_v2"])
@given(st.lists(st.text("ab \n<>|é", max_size=4), min_size=4, max_size=4))
def test_whatever_the_texts_only_replies_are_scored(template, edges):
    marked = [f"{edge}{word}{edge}" for edge, word in zip(edges, ["Asked", "Said", "Asked", "Said"])]
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, marked)]
    found = stored(tokenizer_for(template), {"messages": messages})
    assert found.text == tokenizer_for(template).apply_chat_template(messages, tokenize=False)
    assert [marked[1 + 2 * i].strip() in text and "Asked" not in text for i, text in enumerate(found.scored)] == [1, 1]


@pytest.mark.parametrize(
    ("record", "cause", "words"),
    [
        ({"messages": [ASK, {"role": "Critic", "content": "No."}, DONE]}, "messages of an unknown role", "'critic'"),
        ({"messages": [DONE]}, "conversations with no user turn", "--chosen-field"),
        ({"messages": [ASK, DONE], "tools": TOOLS}, "tool definitions that the layout leaves out", "no place"),
        ({"messages": [ASK, DONE | {"thinking": "Hm."}]}, "reasoning that the layout leaves out", "reasoning"),
        ({"messages": [ASK, DONE | call(OBAN)]}, "messages or tool calls that the layout leaves out", "tool calls"),
    ],
)
def test_what_is_left_out_or_unknown_is_counted_and_said(tmp_path, record, cause, words):
    with pytest.warns(ss.ShardstoreWarning, match=words) as caught:
        summary = build(write(tmp_path / "in.jsonl", [record] * 3), tmp_path / "out", SMOL, messages_field="messages")
    assert (summary.counts, len(caught)) == ({cause: 3}, 1)


def test_a_role_spec_counts_what_it_has_no_place_for():
    roles = {"roles": {"user": {}, "assistant": {"end": "\n", "scored": ["text", "end"]}}}
    record = {"messages": [ASK, DONE | call(OBAN) | {"thinking": "Hm."}], "tools": TOOLS, "system": None}
    assert list(stored("bytes", record, roles=roles).counts.values()) == [1, 1, 1]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [ASK | {"content": [{"type": "image_url", "image_url": {}}]}, DONE]}, "type 'image_url'"),
        ({"messages": [ASK, {"from": "function_call", "value": "tide("}]}, "message 2: its tool_calls"),
        ({"messages": [ASK, DONE | {"thinking": "a", "reasoning": "b"}]}, "message 2: it needs one text"),
        ({"messages": [ASK, DONE], "tools": "calculator"}, "--tools-field ''"),
        ({"messages": [ASK, DONE], "system": {"os": 1}}, "--system-field ''"),
        ({"messages": [ASK, DONE], "chat_template_kwargs": {"messages": []}}, "settings"),
    ],
)
def test_what_cannot_be_stored_is_an_error_with_its_line(record, message):
    refusal = stored(tokenizer_for("qwen3"), record)
    assert "line 1" in refusal
    assert message in refusal


def test_tools_and_system_under_other_names_or_none(tmp_path):
    tokenizer, record = tokenizer_for("qwen3"), {"messages": [ASK, DONE]}
    usual = stored(tokenizer, record | {"tools": TOOLS, "system": "Told."})
    assert "Told." in usual.text
    assert "Defined." in usual.text
    renamed = record | {"meta": {"api": TOOLS}, "persona": "Told."}
    assert stored(tokenizer, renamed, tools_field="meta.api", system_field="persona") == usual
    assert stored(tokenizer, record | {"tools": 1, "system": 2}, tools_field="", system_field="") == stored(
        tokenizer, record
    )
    with pytest.warns(ss.ShardstoreWarning, match="no field 'tols'"):
        build(
            write(tmp_path / "a.jsonl", [record]), tmp_path / "a", SMOL, messages_field="messages", tools_field="tols"
        )


def test_tools_that_first_appear_late_survive_a_shuffle_and_workers(tmp_path):
    rows = [{"messages": [ASK, DONE | {"content": f"{i} " * 300}]} for i in range(1200)] + [CLEAN]
    source = write(tmp_path / "in.jsonl", rows)
    build(source, tmp_path / "out", tokenizer_for("qwen3"), messages_field="messages", shuffle=1, workers=2)
    store = ss.open(tmp_path / "out")
    assert sum("Defined." in store.tokenizer.decode(ids) for ids in store.documents) == 1
    assert documents_of(source, messages_field="messages")[-1] == CLEAN["messages"]


def test_a_models_template_for_tools_is_used_by_every_worker(tmp_path, cli):
    tokenizer_for("qwen2").save_pretrained(tmp_path / "model")
    write(tmp_path / "model/additional_chat_templates/tool_use.jinja", CHATML.read_text())
    source = write(tmp_path / "in.jsonl", [{"messages": [ASK, DONE]}, CLEAN])
    cli("plan", source, "-o", tmp_path / "out", "-t", tmp_path / "model", "--messages-field", "messages")
    cli("run", tmp_path / "out")
    cli("commit", tmp_path / "out")
    store = ss.open(tmp_path / "out")
    assert ["Defined." in store.tokenizer.decode(ids) for ids in store.documents] == [False, True]


def test_a_template_file_and_its_settings(tmp_path, cli):
    template = write(tmp_path / "t.jinja", "\ufeff" + (stock.FOLDER / "qwen3.jinja").read_text().replace("\n", "\r\n"))
    rows = [{"messages": [ASK, DONE]}, {"messages": [ASK, DONE], "chat_template_kwargs": {"enable_thinking": True}}]
    command = ["build", write(tmp_path / "in.jsonl", rows), "-o", tmp_path / "out", "-t", SMOL]
    command += ["--messages-field", "messages", "--chat-template", template, "--template-arg", "enable_thinking=False"]
    cli(*command)
    assert "</think>\n\n[[At" in cli("show", tmp_path / "out", 0).out
    assert "assistant\n[[<think>" in cli("show", tmp_path / "out", 1).out
    assert "nothing was done" in cli(*command).out
    write(template, CHATML.read_text())
    assert "two formats" in cli(*command[:-2], "--append", status=1).err
    with pytest.warns(ss.ShardstoreWarning, match="never uses"), pytest.warns(match="setting 'enable_thinkng'"):
        build(
            tmp_path / "in.jsonl", tmp_path / "b", SMOL, messages_field="messages", template_args={"enable_thinkng": 0}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chat_template": "missing.jinja"}, "Can't read the chat template"),
        ({"chat_template": "{% if %}"}, "--chat-template: line 1"),
        ({"chat_template": "{{ messages.__class__.__mro__ }}"}, "unsafe"),
        ({"chat_template": "{{ messages[0].update(a=1) }}"}, "unsafe"),
        ({"template_args": ["thinking"]}, "KEY=VALUE"),
        ({"template_args": {"messages": 1}}, "--template-arg"),
        ({"chat_template": CHATML, "roles": "nanochat"}, "takes the place"),
    ],
)
def test_a_bad_template_option_is_refused(tmp_path, options, message):
    with pytest.raises(ss.ShardstoreError, match=message):
        build(write(tmp_path / "in.jsonl", [CLEAN]), tmp_path / "out", SMOL, messages_field="messages", **options)


@pytest.mark.parametrize("kind", ["bytes", "tiktoken"])
def test_a_template_for_a_tokenizer_of_another_library(kind):
    tokenizer = ss.load_tokenizer("bytes" if kind == "bytes" else made.tiktoken_encoding())
    end = next(iter(tokenizer.special_tokens))
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}" + end + "{% endfor %}"
    messages = [ASK | {"content": f"é {end}"}, DONE]
    found = stored(tokenizer, {"messages": messages}, chat_template=template)
    assert found.text == f"user: é {end}{end}assistant: {DONE['content']}{end}"
    assert found.ids.count(tokenizer.special_tokens[end]) == 2
    assert [text.strip() for text in found.scored] == [DONE["content"] + end]


PAIR = {"messages_field": None, "prompt_field": "prompt", "completion_field": "completion"}


def test_a_prompt_and_a_completion_as_messages_score_only_the_completion():
    tokenizer, earlier = tokenizer_for("qwen2_5"), [ASK, DONE | {"content": "Where?"}, ASK]
    whole = stored(tokenizer, {"messages": [*earlier, DONE]})
    for completion in ([DONE], DONE, DONE["content"]):
        found = stored(tokenizer, {"prompt": earlier, "completion": completion}, **PAIR)
        assert (found.ids, found.scored) == (whole.ids, whole.scored[1:])


def test_messages_from_a_generator_need_the_flag(tmp_path):
    row, options = {"prompt": [ASK], "completion": [DONE]}, PAIR | {"tokenizer": SMOL}
    with pytest.raises(ss.InputError, match="--as-chat"):
        build(iter([row]), tmp_path / "out", **options)
    assert build(iter([row]), tmp_path / "out", as_chat=True, **options).documents == 1


def test_alpaca_loses_nothing(tmp_path):
    row = {"instruction": "Add.", "input": "1, 2", "output": "3"}
    fields = {"messages_field": None, "prompt_field": "instruction", "completion_field": "output"}
    assert stored(GPT2, row, input_field="input", **fields).runs == [("Add.\n\n1, 2\n", 0), ("3<|endoftext|>", 1)]
    assert stored(GPT2, row | {"input": ""}, input_field="input", **fields).text == "Add.\n3<|endoftext|>"
    chat = {"messages": [{"role": "user", "content": "Add.\n\n1, 2"}, {"role": "assistant", "content": "3"}]}
    assert stored(SMOL, row, input_field="input", as_chat=True, **fields) == stored(SMOL, chat)
    source = write(tmp_path / "in.json", json.dumps([row]))
    with pytest.warns(ss.ShardstoreWarning, match="--input-field input"):
        assert build(source, tmp_path / "a", **fields).counts == {"records whose `input` is left out": 1}
    with warnings.catch_warnings(action="error"):
        assert build(source, tmp_path / "b", input_field="", **fields).counts == {}


def test_pairs_of_messages_in_a_tables_cells_are_noticed(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["prompt", "completion"], [json.dumps([ASK]), json.dumps([DONE])], ["", ""]])
    assert build(tmp_path / "in.csv", tmp_path / "out", SMOL, **PAIR).counts == {"blank documents": 1}
    assert documents(ss.open(tmp_path / "out")) == [stored(SMOL, {"messages": [ASK, DONE]}).ids]
    trip = '[{"from": "Oban", "to": "Mull"}]'
    assert stored(SMOL, {"prompt": "Go", "completion": trip}, as_chat=True, **PAIR).scored == [f"{trip}<|im_end|>"]


def test_a_prompt_that_the_answer_repeats_is_stored_once():
    tokenizer = tokenizer_for("qwen2_5")
    whole = stored(tokenizer, {"messages": [ASK, DONE], "tools": TOOLS})
    for prompt in ("Tide? ", [parts(ASK)], {"messages": [ASK], "tools": TOOLS}):
        tools = {} if isinstance(prompt, dict) else {"tools": TOOLS}
        assert stored(tokenizer, {"prompt": prompt, "completion": [ASK, DONE], **tools}, **PAIR) == whole
    assert list(stored(tokenizer, {"prompt": "Other", "completion": [ASK, DONE]}, **PAIR).counts.values()) == [1]


def test_other_trainers_keys_are_read_or_counted():
    tokenizer = tokenizer_for("qwen3")
    thinking = stored(tokenizer, {"messages": [ASK, call(OBAN) | {"thinking": "Hm."}]})
    for turn in (
        {"role": "assistant", "thinking": "Hm.", "tool_calls": [{"name": "tide", "args": OBAN}]},
        {"from": "function_call", "value": f"<think>\nHm.\n</think>\n{json.dumps(FLAT_CALL)}"},
    ):
        assert stored(tokenizer, {"messages": [ASK, turn]}) == thinking
    records = [{"type": {"name": "fire"}, "text": "one", "user": "bob"}]
    messages = [ASK, DONE | {"train": False}, RESULT | {"content": records}, DONE | {"content": "", "refusal": "No."}]
    found = stored(tokenizer, {"messages": messages})
    assert json.dumps(records) in found.text
    assert [text.endswith("No.<|im_end|>") for text in found.scored] == [True]
    row = {"prompt": "a", "completion": "b", "system": "c", "history": [["d", "e"]]}
    assert len(stored(GPT2, row, **PAIR).counts) == 2
    row = {"messages": [ASK, DONE], "chat_template_kwargs": {"custom_instructions": "Be brief.", "xml_tools": []}}
    assert stored(SMOL, row).counts == {"settings that the template never uses": 1}
    assert "must be a number" in stored(SMOL, {"messages": [ASK, DONE | {"weight": "0"}]})


def test_a_template_of_another_model_gets_a_warning(tmp_path):
    source, template = write(tmp_path / "in.jsonl", [{"m": [ASK, DONE]}]), stock.FOLDER / "llama3.jinja"
    with pytest.warns(ss.ShardstoreWarning) as caught:
        build(source, tmp_path / "out", SMOL, messages_field="m", chat_template=template)
    assert "which is no token of" in str(caught[0].message)
    assert "don't teach the model to stop" in str(caught[1].message)


def test_copies_of_a_chat_that_differ_in_unprinted_keys_land_in_one_split(tmp_path):
    def chat(question, copy):
        call = {"id": f"call_{copy}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        calling = {"role": "assistant", "content": None, "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": f"call_{copy}", "content": "1"}
        return {"messages": [{"role": "user", "content": f"{question}?", "time": copy}, calling, result, DONE]}

    path = write(tmp_path / "in.jsonl", [chat(question, copy) for question in range(20) for copy in range(3)])
    build(
        path, tmp_path / "out", SMOL, messages_field="messages", chat_template=stock.FOLDER / "qwen2_5.jinja", val=0.4
    )
    facts = ss.open(tmp_path / "out").stats()
    assert (facts["val_in_train"]["documents"], facts["duplicates"]["documents"]) == (0, facts["documents"] * 2 // 3)
