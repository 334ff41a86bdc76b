"""nanochat's contracts."""

import itertools
import json

import numpy as np
import pytest
import torch
from support import vocabularies as made
from support.helpers import build, documents, real_texts, store_of, write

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


@pytest.mark.hub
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


@pytest.mark.hub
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


def test_aliases_are_saved_and_found_under_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    aliases = {"<|user_start|>": "<human>"}
    tokenizer = nanochat.get_tokenizer(made.byte_level("<|endoftext|>", "<human>"), aliases)
    tokenizer.save(tmp_path / "home" / "first")
    assert nanochat.get_tokenizer("~/first").aliases == aliases
    tokenizer.save("~/second")
    assert nanochat.get_tokenizer(tmp_path / "home" / "second").aliases == aliases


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


def best_fit_rows(texts, encode, width, buffer_size, group):
    """The naive way: look through the whole buffer for each document."""
    groups = itertools.cycle([texts[start : start + group] for start in range(0, len(texts), group)])
    buffer = []
    while True:
        row = []
        while len(row) < width:
            while len(buffer) < buffer_size:
                buffer += [[BOS, *encode(text)] for text in next(groups)]
            fitting = [ids for ids in buffer if len(row) + len(ids) <= width]
            chosen = max(fitting, key=len) if fitting else min(buffer, key=len)
            buffer.remove(chosen)
            row += chosen
        yield row[:width]


@pytest.mark.hub
@pytest.mark.parametrize("framing", [{}, {"bos": False, "eos_token": "<|user_end|>"}])
def test_the_best_fit_loader_gives_nanochats_rows_and_resumes_every_rank(tmp_path, encoding, monkeypatch, framing):
    texts = real_texts(150, 60)
    store_of(tmp_path, texts, encoding, shard_size=2000, **framing)
    rows = list(itertools.islice(best_fit_rows(texts, encoding.encode_ordinary, 33, 40, 16), 6 * 40))

    def run(steps, state=None, rank=0, world_size=1):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world_size))
        loader = nanochat.tokenizing_distributed_data_loader_with_state_bos_bestfit(
            tmp_path, 6 // world_size, 32, "train", 4, 16, "cpu", json.loads(json.dumps(state)), 40
        )
        taken = list(itertools.islice(loader, steps))
        assert all(torch.equal(x[:, 1:], y[:, :-1]) for x, y, _ in taken)
        return [torch.cat([x, y[:, -1:]], 1).tolist() for x, y, _ in taken], [state for _, _, state in taken]

    batches, states = run(40)
    assert [row for batch in batches for row in batch] == rows
    assert states[-1]["epoch"] > 2
    for step in (0, 1, 17, 37):
        for rank in range(3):
            own = [batch[2 * rank : 2 * rank + 2] for batch in batches[step : step + 3]]
            assert run(3, states[step], rank, 3) == (own, states[step : step + 3])
    with pytest.raises(ss.StateError, match="another loader"):
        run(1, {"pq_idx": 0, "rg_idx": 0, "epoch": 1})


@pytest.mark.hub
def test_the_chat_loader_ends_after_one_pass(tmp_path, encoding):
    chats = [{"m": [TURNS[1], {"role": "assistant", "content": f"{i:02}"}]} for i in range(24)]
    build(write(tmp_path / "in.jsonl", chats), tmp_path / "out", encoding, messages_field="m", roles="nanochat")
    for num_batches, expected in ((-1, 6), (4, 4)):
        loader = nanochat.ChatLoader(tmp_path / "out", 4, 20, device="cpu", num_batches=num_batches)
        (_, targets), trained, progress = next(loader), [], []
        while not loader.last_step:  # as chat_sft's loop goes
            trained += [encoding.decode(row[row >= 0].tolist()) for row in targets]
            _, targets = next(loader)
            progress.append(loader.progress)
        assert len(set(trained)) == len(trained) == 4 * expected
        assert progress == [step / expected for step in range(1, expected + 1)]


def test_the_tokenizer_renders_with_its_stores_role_spec(tmp_path):
    reference = made.byte_level("<|endoftext|>", "<human>", "<victorian>")
    reply = {"start": "<victorian>", "end": "<|endoftext|>", "scored": ["start", "text", "end"]}
    spec = {"start": "<|endoftext|>", "roles": {"user": {"start": "<human>"}, "assistant": reply}}
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    build(write(tmp_path / "in.jsonl", [{"m": turns}]), tmp_path / "out", reference, messages_field="m", roles=spec)
    [ids] = documents(ss.open(tmp_path / "out"))
    nanochat.get_tokenizer(tmp_path / "out").save(tmp_path / "saved")
    for tokenizer in map(nanochat.get_tokenizer, (tmp_path / "out", tmp_path / "saved")):
        assert tokenizer.render_conversation(turns) == (ids, [0, 0, 0, 1, 1, 1])
        assert tokenizer.render_for_completion(turns) == ids[:4]
        assert (tokenizer.vocab_size, tokenizer.encode_special("<|assistant_end|>")) == (500, 0)
