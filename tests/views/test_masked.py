"""BERT's rows."""

import json

import numpy as np
import pytest
import torch
from support.helpers import BERT, GPT2, ROBERTA, build, real_texts, store_of, write

import shardstore as ss

CLS, SEP, MASK = 101, 102, 103
BOOKS = [
    [f"{book} line {line}" + " more" * (book * line % 7) for line in range(1 + book % 5)] for book in range(100, 300)
]
LINES = [line for book in BOOKS for line in book]


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    texts = ["\n\n".join(book) + "\n" for book in BOOKS]
    return store_of(tmp_path_factory.mktemp("books"), texts, BERT, sentences=True, bos=True, shard_size=600)


def originals(batch):
    return np.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])


def sides(store, batch):
    rows = (store.tokenizer.decode(row[row > 0][1:-1]) for row in originals(batch))
    return [tuple(row.split(" [SEP] ")) for row in rows]


@pytest.mark.hub
def test_masking_rates_and_repeatability(tmp_path):
    store = store_of(tmp_path, real_texts(1500), BERT)
    view = ss.MaskedLM(store, 128)
    batch = view.take(range(len(view)))
    real, chosen = batch["attention_mask"].sum(1) - 2, batch["labels"] >= 0
    for row, ids in zip(originals(batch), store.documents):
        assert row[row > 0].tolist() == [CLS, *ids[:-1][:126].tolist(), SEP]
    assert chosen.sum(1).tolist() == [max(int(count * 0.15 + 0.5), 1) for count in real]
    shown, labels = batch["input_ids"][chosen], batch["labels"][chosen]
    assert ((shown == MASK).mean(), (shown == labels).mean()) == pytest.approx((0.8, 0.1), abs=0.012)
    assert not np.isin(labels, [0, CLS, SEP]).any()
    assert not np.isin(shown[shown != labels], [0, 100, CLS, SEP]).any()
    assert chosen[real == 126][:, 1:127].mean(0).std() < 0.02
    np.testing.assert_equal(view[7], {field: values[7] for field, values in batch.items()})
    for other in (view.take([7], epoch=1), ss.MaskedLM(store, 128, seed=1).take([7])):
        assert not np.array_equal(other["labels"][0], batch["labels"][7])
    first, second = ss.Loader(view, len(view), shuffle=False, epochs=2, numpy=True)
    view.set_epoch(1)
    assert first["labels"][7].tolist() != second["labels"][7].tolist() == view[7]["labels"].tolist()


@pytest.mark.hub
@pytest.mark.parametrize("pairs", ["nsp", "sop"])
def test_true_pairs_stay_inside_a_document(books, pairs):
    view, true = ss.MaskedLM(books, 40, pairs), [pair for book in BOOKS for pair in zip(book, book[1:])]
    batch = view.take(range(len(view)))
    labels = batch["next_sentence_label" if pairs == "nsp" else "sentence_order_label"]
    assert len(view) == len(true)
    assert 0.42 < labels.mean() < 0.58
    for (a, b), expected, label in zip(sides(books, batch), true, labels):
        if label and pairs == "nsp":
            assert (a, b in LINES, b[:3] != a[:3]) == (expected[0], True, True)
        else:
            assert ((b, a) if label else (a, b)) == expected
    after_first = np.cumsum(batch["input_ids"] == SEP, 1) - (batch["input_ids"] == SEP) == 1
    assert np.array_equal(batch["token_type_ids"], after_first)


@pytest.mark.hub
@pytest.mark.parametrize("length", [5, 8, 13])
def test_the_longer_side_is_trimmed_first(books, length):
    whole, view = sides(books, ss.MaskedLM(books, 40, "sop").take(range(99))), ss.MaskedLM(books, length, "sop")
    for pair, row, trimmed in zip(whole, originals(view.take(range(99))), view.trimmed(range(99))):
        a, b = map(books.tokenizer.encode, pair)
        assert trimmed == max(len(a + b) + 3 - length, 0)
        for _ in range(trimmed):
            (a if len(a) > len(b) else b).pop()
        assert row[row > 0].tolist() == [CLS, *a, SEP, *b, SEP]


@pytest.mark.hub
def test_a_negative_never_reads_as_the_true_next_line(tmp_path):
    lines = ["yes", "no"] * 100
    store = store_of(tmp_path, lines, BERT)
    batch = ss.MaskedLM(store, 8, "nsp").take(range(199))
    assert [a == b for a, b in sides(store, batch)] == batch["next_sentence_label"].astype(bool).tolist()


@pytest.mark.hub
def test_shuffled_lines_are_refused_but_shuffled_documents_are_not(tmp_path, books):
    source = write(tmp_path / "in.txt", "\n".join(LINES))
    build(source, tmp_path / "a", BERT, split_on="line", shuffle=0)
    build(source, tmp_path / "b", BERT, split_on="line", val=0.1)
    ss.convert(tmp_path / "b", tmp_path / "c", shuffle=0)
    for store in (ss.open(tmp_path / "a"), ss.open(tmp_path / "b", "val"), ss.open(tmp_path / "c")):
        with pytest.raises(ss.ShardstoreError, match=r"aren't true pairs.*--sentences"):
            ss.MaskedLM(store, 16, "sop")
    with pytest.warns(ss.ShardstoreWarning, match="skip a line"):
        ss.MaskedLM(ss.open(tmp_path / "b"), 16, "nsp")
    ss.convert(books, tmp_path / "d", shuffle=0)
    assert len(ss.MaskedLM(ss.open(tmp_path / "d"), 16, "nsp")) == len(LINES) - len(BOOKS)


@pytest.mark.hub
def test_robertas_markers_and_missing_ones(tmp_path):
    batch = ss.MaskedLM(store_of(tmp_path / "a", ["Hello"] * 30, ROBERTA), 5).take(range(30))
    assert originals(batch)[0].tolist() == [0, 31414, 2, 1, 1]
    assert 50264 in batch["input_ids"]
    with pytest.raises(ss.ShardstoreError, match="has no CLS, SEP, MASK, PAD"):
        ss.MaskedLM(store_of(tmp_path / "b", ["Hello"], GPT2), 5)


@pytest.mark.hub
@pytest.mark.parametrize(("family", "pairs"), [("Bert", "nsp"), ("Albert", "sop")])
def test_batches_train_the_models_as_they_are(books, family, pairs):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = getattr(transformers, f"{family}Config")(vocab_size=books.vocab_size, embedding_size=16, **sizes)
    model = getattr(transformers, f"{family}ForPreTraining")(config)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.03), []
    for batch, _ in zip(ss.Loader(ss.MaskedLM(books, 16, pairs), 4), range(12)):
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 1


@pytest.mark.hub
def test_the_mlm_command(tmp_path, cli, books):
    def samples(name, *flags):
        cli("mlm", books.path, "-o", tmp_path / name, "--pairs", "nsp", "--seq-len", 32, "--max-samples", 50, *flags)
        return [json.loads(line) for line in (tmp_path / name / "samples.jsonl").read_text().splitlines()]

    modern, legacy = samples("a"), samples("b", "--legacy")
    assert len(modern) == 50
    assert [(row["labels"], 1 - row["next_sentence_label"]) for row in modern] == [
        (row["mlm_labels"], row["nsp_label"]) for row in legacy
    ]
    store_of(tmp_path / "store", ["one 🦊 three four five six"], BERT)
    cli("mlm", tmp_path / "store", "-o", tmp_path / "c", "--seq-len", 6)
    stats = json.loads((tmp_path / "c/stats.json").read_text())
    assert stats == {
        "records": 1,
        "task": "mlm",
        "seq_len": 6,
        "mask_prob": 0.15,
        "seed": 0,
        "trimmed_share": 2 / 6,
        "coverage": 0.75,
    }
