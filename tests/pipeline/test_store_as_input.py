"""A store gives its text back: to a build with another tokenizer, and as JSON Lines."""

import json

import pytest
from support import vocabularies as made
from support.helpers import SCRIPTS, build, documents, real_texts, store_of, texts_of, write
from tokenizers import normalizers

import shardstore as ss

pytestmark = pytest.mark.filterwarnings("ignore:Some documents spell a special token")

TEXTS = [*real_texts(120, 80), *SCRIPTS, " starts with a space", "spells </s> and <s>"]
RECORDS = [
    {"text": text, "number": i, "kind": "ab"[i % 2], "tags": ["é"] * (i % 3), "score": i / 4 if i % 5 else None}
    for i, text in enumerate(TEXTS)
]
KEEP = ["number", "kind", "tags", "score"]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", RECORDS)


@pytest.fixture
def old(source, tmp_path):
    build(source, tmp_path / "old", made.byte_level("<s>", "</s>"), keep=KEEP, val=0.2, bos=True, shard_size=2000)
    return tmp_path / "old"


@pytest.mark.parametrize("workers", [1, 2])
def test_it_builds_what_the_text_would(source, old, tmp_path, workers):
    build(old, tmp_path / "moved", workers=workers)
    build(source, tmp_path / "direct", keep=KEEP, val=0.2)
    for split in ("train", "val"):
        moved, direct = ss.open(tmp_path / "moved", split), ss.open(tmp_path / "direct", split)
        assert documents(moved) == documents(direct)
        assert moved.columns.to_table(KEEP).to_pylist() == direct.columns.to_table(KEEP).to_pylist()
        assert list(map(moved.origin, range(moved.num_documents))) == list(
            map(direct.origin, range(direct.num_documents))
        )


def test_a_selection_and_a_condition_choose_alike(old, tmp_path):
    wanted = [text for text in texts_of_records(old) if TEXTS.index(text) % 2 == 0]
    build(ss.open(old).select("kind == 'a'"), tmp_path / "selected")
    build(old, tmp_path / "where", where="kind == 'a'")
    assert texts_of(tmp_path / "selected") == texts_of(tmp_path / "where") == wanted


def texts_of_records(path, split="train"):
    return [TEXTS[number] for number in ss.open(path, split).columns.to_table()["number"].to_pylist()]


def test_a_shuffle_keeps_each_document_with_its_columns(old, tmp_path):
    build(old, tmp_path / "new", shuffle=3)
    assert texts_of(tmp_path / "new") == texts_of_records(tmp_path / "new") != texts_of_records(old)
    assert sorted(texts_of(tmp_path / "new")) == sorted(texts_of_records(old))


def test_the_space_that_a_tokenizer_adds_is_taken_off(tmp_path):
    with pytest.warns(ss.ShardstoreWarning, match="has a normalizer"):
        build(store_of(tmp_path / "old", TEXTS, made.byte_fallback()), tmp_path / "new")
    assert texts_of(tmp_path / "new") == TEXTS


def test_text_that_a_tokenizer_has_changed_is_refused(tmp_path):
    tokenizer = made.byte_level("</s>")
    tokenizer.normalizer = normalizers.NFKC()
    with pytest.raises(ss.InputError, match="its text had 6 bytes, and its ids spell 5"):
        build(store_of(tmp_path / "old", ["\ufb01lms"], tokenizer), tmp_path / "new")


def test_a_store_with_a_loss_mask_is_refused(tmp_path):
    pairs = write(tmp_path / "in.jsonl", [{"q": "Two?", "a": "2"}])
    build(pairs, tmp_path / "old", prompt_field="q", completion_field="a")
    with pytest.raises(ss.InputError, match="loss mask"):
        build(tmp_path / "old", tmp_path / "new")
    with pytest.raises(ss.OptionError, match="--allow-loss"):
        ss.convert(tmp_path / "old", tmp_path / "text", to="jsonl", progress=False)


def test_a_store_is_never_built_over_itself(old):
    before = documents(ss.open(old))
    with pytest.raises(ss.ShardstoreError):
        build(old, old, overwrite=True)
    assert documents(ss.open(old)) == before


def test_jsonl_has_the_text_and_the_columns(cli, old, tmp_path):
    cli("convert", old, "-o", tmp_path / "text", "--to", "jsonl")
    lines = [
        line for split in ("train", "val") for line in (tmp_path / f"text/{split}.jsonl").read_bytes().splitlines()
    ]
    assert sorted(map(json.loads, lines), key=lambda record: record["number"]) == RECORDS
    assert "--overwrite" in cli("convert", old, "-o", tmp_path / "text", "--to", "jsonl", status=1).err
