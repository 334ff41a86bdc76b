"""Which field is the text: the right one, or a refusal that names the option."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.helpers import build, documents_of, texts_of, write

import shardstore as ss

TEXTS = ["The kiln cooled overnight.", "Frost came early this year."]
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture(params=["jsonl", "json", "parquet", "arrow", "dataset", "stream", "generator"])
def holding(request, tmp_path):
    """A function that puts records into one kind of input."""

    def make(records):
        kind, path, table = request.param, tmp_path / f"in.{request.param}", pa.Table.from_pylist(records)
        if kind == "parquet":
            pq.write_table(table, path)
        elif kind == "arrow":
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write(table)
        elif kind in ("jsonl", "json"):
            write(path, records if kind == "jsonl" else json.dumps(records, indent=1))
        elif kind == "generator":
            return iter(records)
        else:
            return datasets.Dataset(table) if kind == "dataset" else datasets.Dataset(table).to_iterable_dataset()
        return path

    return make


@pytest.mark.parametrize(
    ("record", "options"),
    [
        (lambda text: {"source": "web", "doc": {"text": text}}, {"text_field": "doc.text"}),
        (lambda text: {"docId": "d1", "doc": {"body": text}}, {"text_field": "doc.body"}),
        (lambda text: {"quelle": "web", "doc": {"inhalt": text}}, {"text_field": "doc.inhalt"}),
        (lambda text: {"url": "http://host/" + "a" * 99, "paragraphs": [text]}, {"records_field": "paragraphs"}),
        (lambda text: {"genre": "prose", "items": [{"text": text}]}, {"records_field": "items"}),
    ],
)
def test_a_label_beside_nested_text_is_refused_and_an_option_settles_it(holding, record, options):
    records = list(map(record, TEXTS))
    [(option, name)] = options.items()
    with pytest.raises(ss.InputError, match=f"(?s)can't tell which field.*{name}.*--{option.replace('_', '-')}"):
        list(ss.read_documents(holding(records)))
    assert list(ss.read_documents(holding(records), **options)) == TEXTS


@pytest.mark.parametrize(
    "record",
    [
        lambda text: {"inhalt": text, "keywords": ["a", "b"], "scores": [1, 2]},
        lambda text: {"inhalt": text, "meta": {"origin": "x" * 99}},
        lambda text: {"content": text, "answers": ["x" * 99]},
        lambda text: {"n": 1, "doc": {"body": text}},
        lambda text: {"title": text},
    ],
)
def test_the_only_text_is_still_found(holding, record):
    assert list(ss.read_documents(holding(list(map(record, TEXTS))))) == TEXTS


@pytest.mark.parametrize("field", ["messages", "dialogue"])
def test_a_chat_file_asks_for_its_option(holding, field):
    with pytest.raises(ss.InputError, match=f"--messages-field {field}"):
        list(ss.read_documents(holding([{"topic": "a long word for small talk", field: TURNS}])))


def test_bare_conversations_are_explained(tmp_path):
    with pytest.raises(ss.InputError, match=r"single turns.*--messages-field"):
        documents_of(write(tmp_path / "a.jsonl", f"{json.dumps(TURNS)}\n" * 2))


def test_a_field_may_be_named_in_another_letter_case(holding):
    records = [{"Body": text, "Doc": {"Lead": "lead"}} for text in TEXTS]
    assert list(ss.read_documents(holding(records), text_field="body")) == TEXTS
    assert list(ss.read_documents(holding(records), text_field="DOC.lead")) == ["lead"] * 2
    assert list(ss.read_documents(holding([{"a": "lower", "A": "upper"}]), text_field="A")) == ["upper"]


@pytest.mark.parametrize("indent", [None, 1])
def test_records_wrapped_in_one_object(tmp_path, indent):
    wrapped = {"name": "my corpus", "other": [{"text": "no"}], "Data": [{"text": text} for text in TEXTS], "n": 2}
    path = write(tmp_path / "a.json", json.dumps(wrapped, indent=indent))
    with pytest.raises(ss.InputError, match="--records-field Data"):
        documents_of(path)
    assert documents_of(path, records_field="data") == TEXTS
    with pytest.raises(ss.InputError, match="no field 'rows'; it has: name, other, Data, n"):
        documents_of(path, records_field="rows")
    with pytest.raises(ss.InputError, match="holds 2, and --records-field needs a list"):
        documents_of(path, records_field="n")


def test_lists_within_lists_as_in_squad(tmp_path):
    articles = [{"title": "t", "paragraphs": [{"context": text, "qas": []}]} for text in TEXTS]
    path = write(tmp_path / "a.json", json.dumps({"version": "1.1", "data": articles}))
    assert documents_of(path, records_field="data.paragraphs", text_field="context") == TEXTS


def test_a_generator_gives_texts_or_paths(tmp_path):
    texts = ["See http://host/a.jsonl for more.", "*", *TEXTS]
    build((text for text in texts), tmp_path / "texts")
    assert texts_of(tmp_path / "texts") == texts
    assert build(iter(texts), tmp_path / "texts").repeated
    write(tmp_path / "a.jsonl", TEXTS)
    assert list(ss.read_documents(tmp_path.glob("*.jsonl"))) == TEXTS
    assert list(ss.read_documents(map(str, tmp_path.glob("*.jsonl")))) == TEXTS
    with pytest.raises(ss.InputError, match="No file"):
        ss.read_documents(iter(["data/mistyped.jsonl"]))
    with pytest.raises(ss.InputError, match=r"iter\(texts\)"):
        ss.read_documents(TEXTS)


def test_the_completion_tokenizer_is_a_keyword_too(tmp_path, cli):
    path = write(tmp_path / "a.jsonl", [{"a": "x y", "b": "z"}])
    build(path, tmp_path / "python", completion_tokenizer="bytes", prompt_field="a", completion_field="b")
    flags = ["--completion-tokenizer", "bytes", "--prompt-field", "a", "--completion-field", "b"]
    cli("build", path, "-o", tmp_path / "shell", "-t", "bytes", *flags)
    ids, _ = ss.CompositeTokenizer("bytes").encode_pair("x y", "z")
    assert [ss.open(tmp_path / name).documents[0].tolist() for name in ("python", "shell")] == [ids, ids]
