"""Appending and converting join only like data, and join it once."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support.helpers import SMOL, build, contents, store_of, texts_of, write

import shardstore as ss
from shardstore.format.idx import idx_bytes

TURNS = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes"}]
OPENING = "{% for m in messages %}" + "{# the same in both #}" * 20
CLOSING = "{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}HEAD{% endif %}"


def chat_tokenizer(header):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    head = "<|im_start|>" + header
    tokenizer.chat_template = OPENING + head + "{{ m.role }}\n" + CLOSING.replace("HEAD", head + "assistant\n")
    return tokenizer


def roles(header):
    marks = {"start": header, "end": "<|im_end|>"}
    return {"roles": {"user": marks, "assistant": marks | {"scored": ["text", "end"]}}}


@pytest.fixture(scope="module", params=["template", "role spec"])
def formats(request):
    if request.param == "template":
        return [{"tokenizer": chat_tokenizer(header)} for header in ("first", "second")]
    return [{"tokenizer": SMOL, "roles": roles(header)} for header in ("first", "second")]


def build_chat(folder, name, output, options, **more):
    source = write(folder / f"{name}.jsonl", [{"messages": TURNS}])
    return build(source, folder / output, messages_field="messages", **options, **more)


def as_release_1_recorded_it(store):
    history = json.loads((store / "build.json").read_text())
    for record in history["builds"]:
        del record["chat_format"]
    (store / "build.json").write_text(json.dumps(history))


@pytest.mark.hub
@pytest.mark.parametrize("is_old", [False, True])
def test_two_chat_formats_are_refused_and_both_are_shown(tmp_path, formats, is_old):
    first, second = formats
    build_chat(tmp_path, "a", "first", first)
    build_chat(tmp_path, "b", "second", second)
    if is_old:
        as_release_1_recorded_it(tmp_path / "first")
    ss.convert(tmp_path / "first", tmp_path / "copy")
    before = contents(tmp_path / "first")
    attempts = [
        lambda: build_chat(tmp_path, "c", "first", second, append=True),
        lambda: build_chat(tmp_path, "c", "copy", second, append=True),
        lambda: ss.convert(tmp_path / "second", tmp_path / "first", append=True),
        lambda: ss.convert([tmp_path / "first", tmp_path / "second"], tmp_path / "both"),
        lambda: ss.convert([tmp_path / "first", tmp_path / "second"], tmp_path / "both", to="megatron"),
    ]
    for attempt in attempts:
        with pytest.raises(ss.ShardstoreError, match=r"two formats:\n.* has the .*first.*\n.* has the .*second"):
            attempt()
    assert contents(tmp_path / "first") == before

    build_chat(tmp_path, "d", "first", first, append=True)
    assert ss.open(tmp_path / "first").num_documents == 2


def convert_until_a_rename_into(folder, source, output, **options):
    code = f"""
import os, sys, shardstore as ss
def kill_at_rename(event, arguments):
    if event == "os.rename" and os.path.dirname(arguments[1]) == {str(folder)!r}:
        os.kill(os.getpid(), 9)
sys.addaudithook(kill_at_rename)
ss.convert({str(source)!r}, {str(output)!r}, **{options!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL


def test_an_append_that_was_killed_in_its_commit_adds_once(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    store_of(old, ["old"])
    store_of(new, ["new"])
    convert_until_a_rename_into(old / "train", new, old, append=True)
    assert texts_of(old) == ["old"]
    ss.convert(new, old, append=True)
    assert texts_of(old) == ["old", "new"]
    ss.convert(new, old, append=True)
    assert texts_of(old) == ["old", "new", "new"]


def test_the_next_export_removes_what_a_killed_one_left(tmp_path, store):
    convert_until_a_rename_into(tmp_path, store.path, tmp_path, to="megatron")
    ss.convert(store.path, tmp_path, to="megatron")
    assert sorted(os.listdir(tmp_path)) == ["train.bin", "train.idx"]


@pytest.mark.parametrize("to", ["store", "megatron"])
@pytest.mark.parametrize("counts", [[], [2]])
def test_an_idx_whose_documents_leave_sequences_out_is_refused(tmp_path, to, counts):
    np.arange(3, 15, dtype="<u2").tofile(tmp_path / "merged.bin")
    write(tmp_path / "merged.idx", idx_bytes(np.dtype("<u2"), np.array([4, 5, 3]), np.array(counts, int)))
    with pytest.raises(ss.ShardstoreError, match=f"covers {sum(counts)} of its 3 sequences"):
        ss.convert(tmp_path / "merged.bin", tmp_path / "out", to=to, tokenizer="bytes")
