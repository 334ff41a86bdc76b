"""nanochat's contracts."""

import itertools
import json

import numpy as np
import pytest
import torch
import vocabularies as made
from helpers import build, documents, write

import shardstore as ss
from shardstore import nanochat

NAMES = ["bos", *(f"{part}_{end}" for part in ("user", "assistant", "python", "output") for end in ("start", "end"))]
BOS, USER, USER_END, REPLY, REPLY_END, CODE, CODE_END, OUT, OUT_END = range(2010, 2019)
PARTS = [{"type": "text", "text": "so"}, {"type": "python", "text": "1+1"}, {"type": "python_output", "text": "2"}]
TURNS = [
    {"role": "system", "content": "S"},
    {"role": "user", "content": "<|bos|>?"},
    {"role": "assistant", "content": PARTS},
]


@pytest.fixture(scope="module")
def encoding():
    return made.tiktoken_encoding([f"<|{name}|>" for name in NAMES])


def test_the_tokenizers_interface(tmp_path, encoding):
    tokenizer, ids = nanochat.get_tokenizer(encoding), encoding.encode_ordinary("a <|bos|>")
    assert tokenizer.encode("a <|bos|>") == ids
    assert tokenizer(["a <|bos|>", ""], prepend="<|bos|>", append=np.int64(5), num_threads=2) == [
        [BOS, *ids, 5],
        [BOS, 5],
    ]
    assert (tokenizer.get_vocab_size(), tokenizer.get_bos_token_id(), tokenizer.get_pad_token_id()) == (2019, BOS, BOS)
    assert (tokenizer.get_user_start_id(), tokenizer.get_assistant_start_id()) == (USER, REPLY)
    assert tokenizer.get_special_tokens() == encoding.special_tokens_set
    assert tokenizer.decode([USER, *ids]) == "<|user_start|>a <|bos|>"
    assert tokenizer.decode_single_token_bytes(160) == encoding.decode_single_token_bytes(160)
    with pytest.raises(ValueError, match="str or a list"):
        tokenizer.encode(5)
    tokenizer.save(tmp_path)
    table = nanochat.get_token_bytes("cpu", tmp_path)
    assert table.dtype == torch.int32
    assert table.tolist() == [len(encoding.decode_single_token_bytes(i)) for i in range(2000)] + [0] * 19


def test_conversations_have_nanochats_layout_here_and_in_a_store(tmp_path, encoding):
    tokenizer, text = nanochat.get_tokenizer(encoding), encoding.encode_ordinary
    prompt, reply = [BOS, USER, *text("S\n\n<|bos|>?"), USER_END, REPLY], [*text("so"), CODE, *text("1+1"), CODE_END]
    ids = [*prompt, *reply, OUT, *text("2"), OUT_END, REPLY_END]
    mask = [0] * len(prompt) + [1] * len(reply) + [0, 0, 0, 1]
    assert tokenizer.render_conversation({"messages": TURNS}) == tokenizer.render_conversation(TURNS) == (ids, mask)
    assert tokenizer.render_conversation(TURNS, max_tokens=4) == (ids[:4], mask[:4])
    assert tokenizer.render_for_completion({"messages": TURNS}) == prompt
    with pytest.raises(ss.ShardstoreError, match="alternate"):
        tokenizer.render_conversation(TURNS[2:])
    build(
        write(tmp_path / "in.jsonl", [{"m": TURNS}]), tmp_path / "out", encoding, messages_field="m", roles="nanochat"
    )
    assert documents(ss.open(tmp_path / "out")) == [ids]
    _, targets = next(nanochat.data_loader(tmp_path / "out", 1, len(ids), device="cpu"))
    assert targets[0].tolist() == [*(token if scored else -1 for token, scored in zip(ids[1:], mask[1:])), -1]


def test_aliases_stand_in_for_missing_tokens(tmp_path, monkeypatch):
    reference = made.byte_level("<|endoftext|>", "<human>", "<victorian>")
    aliases = {"<|bos|>": "<|endoftext|>", "<|user_start|>": "<human>", "<|assistant_start|>": "<victorian>"}
    aliases |= {"<|assistant_end|>": "<|endoftext|>"}
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    with pytest.raises(ss.ShardstoreError, match=r"no '<\|user_end\|>'.*aliases"):
        nanochat.get_tokenizer(reference, aliases).render_conversation(turns)
    nanochat.get_tokenizer(reference, aliases | {"<|user_end|>": None}).save(tmp_path / "tokenizer")
    monkeypatch.setenv("NANOCHAT_BASE_DIR", str(tmp_path))
    expected = reference.encode("<|endoftext|><human>a<victorian>b<|endoftext|>").ids
    assert nanochat.get_tokenizer().render_conversation(turns) == (expected, [0, 0, 0, 0, 1, 1])
    assert nanochat.get_token_bytes()[:4].tolist() == [0, 0, 0, 1]


def test_the_loader_loses_no_token_and_resumes_exactly(store):
    def loader(state=None):
        return nanochat.data_loader_with_state(store.path, 8, 64, "train", device="cpu", resume_state_dict=state)

    steps = list(itertools.islice(loader(), 60))
    targets = torch.cat([y.view(-1) for _, y, state in steps if state["epoch"] == 1])
    assert sorted(targets[targets != -1].tolist()) == sorted(store.tokens[1:].tolist())
    assert {"pq_idx", "rg_idx"} <= steps[-1][2].keys()
    assert steps[-1][2]["epoch"] == 2
    for (_, _, state), (x, y, following) in itertools.pairwise(steps):
        resumed = next(loader(json.loads(json.dumps(state))))
        assert (resumed[0].tolist(), resumed[1].tolist(), resumed[2]) == (x.tolist(), y.tolist(), following)
