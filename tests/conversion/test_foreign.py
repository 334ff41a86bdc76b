"""Other tools' files, in both directions, with those tools' own readers and writers."""

import gzip
import json
import shutil
import tracemalloc

import numpy as np
import pytest
from support.helpers import (
    DATA,
    GPT2,
    XLMR,
    build,
    contents,
    documents,
    real_texts,
    sparse_store,
    store_of,
    texts_of,
    write,
)

import shardstore as ss

GOLDEN = json.loads((DATA / "foreign/expected.json").read_text())["files"]
UNRECORDED = {"llmc": {"bos_id": 50256}, "nanogpt": {"eos_id": 50256, "dtype": "uint16"}}
DOCUMENTS = GOLDEN["nanogpt.bin"]["documents"]
TEXTS = real_texts(80, 100)


@pytest.mark.hub
@pytest.mark.parametrize("name", GOLDEN)
def test_golden_files_are_read_in_place_and_imported(tmp_path, name):
    known, expected = UNRECORDED.get(name.replace(".", "_").split("_")[0], {"eos_id": 50256}), GOLDEN[name]["documents"]
    store, flat = ss.open(DATA / "foreign" / name, **known), np.concatenate(expected).tolist()
    assert (documents(store), store.dtype) == (expected, GOLDEN[name]["dtype"])
    assert store.get_batch(1, 127)[1].tolist() == [flat[1:]]
    positions = next(iter(ss.Loader(ss.Chunks(store, 128, fields=["position_ids"]), 1)))["position_ids"]
    assert positions[0].tolist() == [i for ids in expected for i in range(len(ids))]
    assert sorted(ss.Packed(store, 128)[0]["input_ids"].tolist()) == sorted(flat)
    ss.convert(DATA / "foreign" / name, tmp_path, tokenizer=GPT2, shard_size=100, **known)
    assert texts_of(tmp_path) == list(ss.read_documents(DATA / "foreign/documents.jsonl"))
    assert ss.verify(tmp_path) == []


@pytest.mark.hub
def test_a_folder_of_llmc_shards_with_documents_across_them(tmp_path):
    build(write(tmp_path / "in.jsonl", TEXTS), tmp_path / "store", GPT2, bos=True, eos=False, val=0.2)
    ss.convert(tmp_path / "store", tmp_path / "llmc", to="llmc", shard_size=600)
    sizes = [path.stat().st_size for path in sorted(tmp_path.glob("llmc/*train*"))]
    assert len(sizes) > 3
    assert max(sizes) - min(sizes) <= 2
    for split in ("train", "val"):
        expected = documents(ss.open(tmp_path / "store", split))
        assert documents(ss.open(tmp_path / "llmc", split, bos_id=50256)) == expected
        assert documents(ss.open(f"{tmp_path}/llmc/*_{split}_*.bin", bos_id=50256)) == expected


@pytest.mark.hub
@pytest.mark.parametrize(
    ("to", "golden"), [("llmc", "llmc_gpt2"), ("nanogpt", "nanogpt"), ("megatron", "megatron_multiseq_uint16")]
)
def test_exports_equal_the_tools_own_bytes(tmp_path, to, golden):
    known = UNRECORDED.get(to, {})
    ss.convert(DATA / f"foreign/{golden}.bin", tmp_path / "store", tokenizer=GPT2, shard_size=99, **known)
    ss.convert(tmp_path / "store", tmp_path / "out", to=to)
    expected = {path.suffix: path.read_bytes() for path in DATA.glob(f"foreign/{golden}.*")}
    assert {path.suffix: path.read_bytes() for path in (tmp_path / "out").iterdir()} == expected
    with pytest.raises(ss.ShardstoreError, match="--overwrite"):
        ss.convert(tmp_path / "store", tmp_path / "out", to=to)


@pytest.mark.hub
def test_a_nanogpt_folder_never_unpickles(tmp_path, cli):
    for name in ("train.bin", "val.bin"):
        shutil.copy(DATA / "foreign/nanogpt.bin", tmp_path / name)
    write(tmp_path / "meta.pkl", b"cos\nmkdir\n(V%b\ntR." % bytes(tmp_path / "ran"))
    assert ss.open(tmp_path, "val").num_tokens == 128
    assert list(json.loads(cli("info", tmp_path, "--json").out)["splits"]) == ["train", "val"]
    assert "ferry" in cli("show", tmp_path, "-t", GPT2, "--eos-id", 50256).out
    assert not (tmp_path / "ran").exists()
    with pytest.raises(ss.ShardstoreError, match="eos_id"):
        ss.Packed(ss.open(tmp_path), 8)


def test_olmo_files_in_natural_order(tmp_path):
    for number, part in ((2, DOCUMENTS[:4]), (10, DOCUMENTS[4:])):
        ends = np.cumsum([0, *map(len, part)])
        np.concatenate(part).astype("<u4").tofile(tmp_path / f"part-{number}-00000.npy")
        rows = "".join(f'{a},{b},"id,{a}",source,1\n' for a, b in zip(ends, ends[1:]))
        write(tmp_path / f"part-{number}-00000.csv.gz", gzip.compress(rows.encode()))
    assert documents(ss.open(tmp_path, dtype="uint32")) == DOCUMENTS


def test_wrong_guesses_are_caught(tmp_path):
    wide, narrow, llmc = tmp_path / "wide.npy", DATA / "foreign/nanogpt.bin", DATA / "foreign/llmc_gpt2.bin"
    np.concatenate(DOCUMENTS).astype("<u4").tofile(wide)
    for path, options, message in [
        (wide, {}, "Pass dtype"),
        (wide, {"dtype": "uint16"}, "wider ids"),
        (narrow, {"dtype": "uint32"}, "Check dtype"),
        (narrow, {"dtype": "uint16", "tokenizer": "bytes"}, "only 259 ids"),
        (narrow, {"dtype": "uint16", "eos_id": 9999}, "occurs nowhere"),
        (llmc, {"dtype": "uint32"}, "records that it holds uint16"),
        (write(tmp_path / "cut.bin", llmc.read_bytes()[:-2]), {}, "Is it cut"),
        (DATA / "foreign/llmc_*.bin", {}, "one format and width"),
        (tmp_path / "nothing", {}, "is not a store"),
    ]:
        with pytest.raises(ss.ShardstoreError, match=message):
            documents(ss.open(path, **options))
    with pytest.warns(ss.ShardstoreWarning, match="pass it as bos_id"):
        ss.open(llmc, eos_id=50256)


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore::UserWarning:megatron")
def test_megatron_both_ways(tmp_path):
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    def read(paths):
        datasets = [IndexedDataset(str(path.with_suffix(""))) for path in sorted(paths)]
        bounds = [(one, *pair) for one in datasets for pair in zip(one.document_indices, one.document_indices[1:])]
        return [np.concatenate([one[i] for i in range(a, b)]).tolist() for one, a, b in bounds]

    for name, tokenizer, sentences in (("a", GPT2, True), ("b", XLMR, False)):
        store = store_of(tmp_path / name, TEXTS, tokenizer, sentences=sentences, shard_size=3000)
        ss.convert(store, tmp_path / f"{name}-one", to="megatron")
        assert read(store.path.glob("train/*.bin")) == read(tmp_path.glob(f"{name}-one/*.bin")) == documents(store)

    builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), dtype=np.uint16)
    for ids in [DOCUMENTS[0], [], *DOCUMENTS[1:], []]:
        builder.add_document(ids, [1, len(ids) - 1] if ids else [])
    builder.finalize(str(tmp_path / "theirs.idx"))
    theirs = ss.open(tmp_path / "theirs", tokenizer=GPT2)
    assert [ids for ids in documents(theirs) if ids] == DOCUMENTS
    assert ss.Chunks(theirs, 128, fields=["segment_ids"])[0]["segment_ids"].max() == 6
    assert ss.convert(theirs, tmp_path / "imported").counts == {"empty documents": 2}
    assert documents(ss.open(tmp_path / "imported")) == DOCUMENTS


@pytest.mark.hub
def test_datatrove_both_ways(tmp_path):
    from datatrove.data import Document
    from datatrove.pipeline.tokens import DocumentTokenizer
    from datatrove.utils.dataset import DatatroveFileDataset

    ours = store_of(tmp_path / "ours", TEXTS, GPT2)
    options = {
        "eos_token": "<|endoftext|>",
        "shuffle_documents": False,
        "save_loss_metadata": True,
        "max_tokens_per_file": 900,
    }
    writer = DocumentTokenizer(str(tmp_path / "theirs"), str(ours.path / "tokenizer.json"), **options)
    writer.run(Document(text, str(i), metadata={"no_loss_ranges": [(0, 3)] * (i == 0)}) for i, text in enumerate(TEXTS))
    theirs = ss.open(tmp_path / "theirs")
    assert documents(theirs) == documents(ours)
    loss = np.concatenate([np.fromfile(path, bool) for path in sorted(tmp_path.glob("theirs/*.loss"))])
    assert not loss.all()
    assert np.array_equal(ss.Chunks(theirs, len(loss), fields=["labels"])[0]["labels"] >= 0, loss)
    read = DatatroveFileDataset(str(next(ours.path.glob("train/*.bin"))), 15)
    assert read[3]["input_ids"].tolist() == ours.tokens[48:64].tolist()


@pytest.mark.hub
def test_merging_resharding_and_shuffling(tmp_path, cli):
    parts = [
        store_of(tmp_path / str(i), TEXTS[i * 40 : i * 40 + 40], shard_size=900, origins=False).path for i in range(2)
    ]
    whole = store_of(tmp_path / "whole", TEXTS, shard_size=5000, origins=False)
    cli("convert", *parts, "-o", tmp_path / "merged", "--shard-size", 5000)
    assert contents(tmp_path / "merged", ["build.json"]) == contents(whole.path, ["build.json"])
    cli("convert", *parts, "-o", tmp_path / "mixed", "--shuffle", 1)
    cli("convert", whole.path, "-o", whole.path, "--shuffle", 1, "--overwrite")
    assert texts_of(tmp_path / "mixed") == texts_of(whole.path) != TEXTS
    assert sorted(texts_of(whole.path)) == sorted(TEXTS)
    other = store_of(tmp_path / "other", TEXTS, GPT2).path
    assert "tokenizer: one has" in cli("convert", parts[0], other, "-o", tmp_path / "no", status=1).err
    write(shard := next(parts[0].glob("train/*.bin")), shard.read_bytes()[::-1])
    assert "checksum" in cli("convert", parts[0], "-o", tmp_path / "no", status=1).err


@pytest.mark.hub
def test_masks_survive_a_shuffle_and_a_lossy_export_needs_consent(tmp_path):
    def rows(path):
        return sorted(ss.Padded(ss.open(path), 40).take(range(30))["targets"].tolist())

    source = write(tmp_path / "in.jsonl", [{"p": "p" * i, "c": f"c{i}"} for i in range(30)])
    build(source, tmp_path / "pairs", prompt_field="p", completion_field="c", shard_size=150)
    ss.convert(tmp_path / "pairs", tmp_path / "mixed", shuffle=0)
    assert rows(tmp_path / "pairs") == rows(tmp_path / "mixed")
    for to in ("nanogpt", "llmc", "megatron"):
        with pytest.raises(ss.ShardstoreError, match=r"would lose the loss mask.*--allow-loss"):
            ss.convert(tmp_path / "pairs", tmp_path / to, to=to)
        with pytest.warns(ss.ShardstoreWarning, match="loss mask"):
            ss.convert(tmp_path / "pairs", tmp_path / to, to=to, allow_loss=True)
    with pytest.raises(ss.ShardstoreError, match="uint16"):
        ss.convert(store_of(tmp_path / "wide", ["x"], XLMR), tmp_path / "no", to="nanogpt", allow_loss=True)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_tokens(tmp_path):
    peaks = []
    for shards in (100, 400):
        source = ss.open(sparse_store(tmp_path / str(shards), shards, 100_000))
        tracemalloc.start()
        with pytest.warns(ss.ShardstoreWarning, match="don't record their tokenizer"):
            ss.convert(source, tmp_path / f"{shards}-out", shuffle=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def megatron_copy(path):
    for extension in (".bin", ".idx"):
        write(path.with_suffix(extension), (DATA / f"foreign/megatron_uint16{extension}").read_bytes())


def test_splits_are_told_by_the_whole_path_at_any_depth(tmp_path):
    for name in ("train/a", "train/code/py/b", "val/a", "wiki_dev"):
        megatron_copy(tmp_path / name)
    for source in (tmp_path, f"{tmp_path}/**/*.bin"):
        assert [ss.open(source, split).num_tokens for split in ("train", "val")] == [256, 256]


def test_an_empty_or_missing_file_is_not_passed_over(tmp_path):
    for name in "ab":
        megatron_copy(tmp_path / name)
    with pytest.raises(ss.ShardstoreError, match=r"b\.bin has 0 bytes"):
        ss.open(write(tmp_path / "b.bin", b"").parent)
    (tmp_path / "b.bin").unlink()
    with pytest.raises(ss.ShardstoreError, match=r"b\.bin is missing"):
        ss.open(tmp_path)


def test_a_stores_shards_keep_their_mask_when_opened_alone(tmp_path):
    with ss.Writer(tmp_path, "bytes") as writer:
        writer.add_tokens([7, 8], [0, 1])
    assert ss.Chunks(ss.open(tmp_path / "train"), 3)[0]["targets"].tolist() == [-100, 8, 2]


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:The sources don't record")
def test_a_store_with_no_tokenizer_grows_its_vocabulary_and_can_be_given_one(tmp_path):
    for name, ids in (("a", [5, 0]), ("b", [500, 0])):
        np.array(ids, "<u2").tofile(tmp_path / f"{name}.bin")
        ss.convert(tmp_path / f"{name}.bin", tmp_path / "out", dtype="uint16", eos_id=0, append=True)
    assert ss.verify(tmp_path / "out") == []
    ss.convert(tmp_path / "out", tmp_path / "named", tokenizer=GPT2)
    assert ss.open(tmp_path / "named").tokenizer.vocab_size == 50257


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("training testing evaluation", {"train": [0], "test": [2, 1]}),
        ("train/0 evaluation/0 dev/0", {"train": [0], "test": [1], "val": [2]}),
        ("train eval", {"train": [0], "val": [1]}),
        ("train/0 val/training", {"train": [0], "val": [1]}),
        ("software_testing web", {"train": [0, 1]}),
        ("evaluation", {"train": [0]}),
    ],
)
def test_token_files_are_held_out_by_the_words_that_a_build_knows(tmp_path, cli, names, expected):
    for number, name in enumerate(names.split()):
        write(tmp_path / f"{name}.bin", np.array([number], np.uint16).tobytes())
    splits = json.loads(cli("info", tmp_path, "--dtype", "uint16", "--json").out)["splits"]
    assert {split: ss.open(tmp_path, split, dtype="uint16").tokens[:].tolist() for split in splits} == expected
