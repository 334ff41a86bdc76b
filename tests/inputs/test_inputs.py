"""Files as people have them give the clean file's documents, or a message that names the cause."""

import gzip
import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forms import COMPRESSORS, FORMS, LINES, TEXTS, columnar
from support.helpers import COMMAND, build, documents_of, jsonl, texts_of, write

import shardstore as ss
from shardstore.inputs import read, streams

RUSSIAN = "Широкая река течёт на юг.\n" * 3
STRAY_QUOTES = 'id\ttext\n1\t"An open quote\n2\tplain\n3\tit is 5"\n'


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_documents(tmp_path, name):
    assert documents_of(write(tmp_path / name, FORMS[name])) == TEXTS


@pytest.mark.parametrize("name", ["a.jsonl", "pretty.json", "a.csv", "utf16.jsonl", "xz members.jsonl"])
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, name):
    for module in (read, streams):
        monkeypatch.setattr(module, "READ_BYTES", 331)
    assert documents_of(write(tmp_path / name, FORMS[name])) == TEXTS


@pytest.mark.slow
def test_standard_input(tmp_path):
    command = [*COMMAND, "build", "-", "-o", tmp_path, "-t", "bytes"]
    subprocess.run(command, input=gzip.compress(LINES), check=True)
    assert texts_of(tmp_path) == TEXTS
    assert b"nothing was done" in subprocess.run(command, input=LINES, capture_output=True, check=True).stdout
    assert b"--overwrite" in subprocess.run(command, input=jsonl(["other"]), capture_output=True).stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["a\nb\n\n c", "d"]),
        ({"separator": "b"}, ["a", "c <|endoftext|>\nd"]),
        ({"split_on": "file"}, [" a\nb\n\n c <|endoftext|>\nd\n"]),
        ({"split_on": "file", "verbatim": True}, ["\ufeff a\r\nb\r\n\r\n c <|endoftext|>\r\nd\r\n"]),
        ({"split_on": "line"}, [" a", "b", " c <|endoftext|>", "d"]),
        ({"split_on": "paragraph"}, [" a\nb", " c <|endoftext|>\nd"]),
    ],
)
def test_plain_text(tmp_path, options, expected):
    path = write(tmp_path / "a.txt", "\ufeff a\r\nb\r\n\r\n c <|endoftext|>\r\nd\r\n")
    assert documents_of(path, **options) == expected


@given(
    text=st.text("ab=\n\r é", max_size=80).map("a\nb".__add__),
    block=st.integers(4, 20),
    split_on=st.sampled_from(["marker", "line", "paragraph"]),
)
def test_plain_text_is_cut_alike_in_any_blocks(fresh, text, block, split_on):
    path, options = (
        write(fresh() / "a.txt", text),
        {"separator": "=="} if split_on == "marker" else {"split_on": split_on},
    )
    whole = documents_of(path, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read, "READ_BYTES", block)
        assert documents_of(path, **options) == whole
    if split_on == "marker":
        assert whole == [piece.strip() for piece in text.replace("\r\n", "\n").split("==") if piece.strip()]


@pytest.mark.parametrize("split_on", ["marker", "line", "paragraph"])
def test_lines_that_end_in_cr(tmp_path, split_on):
    clean, old = write(tmp_path / "a.txt", "a\nb\n\nc\n"), write(tmp_path / "b.txt", "a\rb\r\rc\r")
    assert documents_of(old, split_on=split_on) == documents_of(clean, split_on=split_on)
    assert documents_of(old, split_on="file", verbatim=True) == ["a\rb\r\rc\r"]


def test_an_option_settles_each_doubt(tmp_path):
    russian = write(tmp_path / "a.txt", RUSSIAN.encode("utf-16-le"))
    assert documents_of(russian, encoding="utf-16-le") == [RUSSIAN.strip()]
    stray = write(tmp_path / "a.tsv", STRAY_QUOTES)
    assert documents_of(stray, quoting=False) == ['"An open quote', "plain", 'it is 5"']
    assert documents_of(stray, multiline_cells=True) == ["An open quote\n2\tplain\n3\tit is 5"]
    column = write(tmp_path / "a.csv", "Hello world\nGood morning\n")
    assert documents_of(column, header=False) == ["Hello world", "Good morning"]
    assert documents_of(column, text_field="Hello world") == ["Good morning"]
    assert documents_of(write(tmp_path / "b.csv", "pos,fine\nneg,poor\n"), header=False, text_field="2") == [
        "fine",
        "poor",
    ]


@pytest.mark.parametrize(
    ("name", "data", "texts", "message"),
    [
        ("a.csv", "Inhalt\nGuten Morgen\n", ["Guten Morgen"], "'Inhalt', was left out"),
        ("a.tsv", 'text\n"open\n5"\n', ["open\n5"], "line 2: a quote joins"),
    ],
)
def test_a_likely_reading_of_one_column_comes_with_a_warning(tmp_path, name, data, texts, message):
    with pytest.warns(ss.ShardstoreWarning, match=message):
        assert documents_of(write(tmp_path / name, data)) == texts


def test_prose_is_no_tar_file(tmp_path):
    text = "Hay que leer el manual.".ljust(254, "x") + " ajustar el tornillo." * 20
    assert documents_of(write(tmp_path / "a.txt", text)) == [text]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_verbatim_keeps_any_byte_order_mark(tmp_path, encoding):
    assert documents_of(write(tmp_path / "a.txt", "a".encode(encoding)), verbatim=True) == ["\ufeffa"]


def test_legacy_encodings(tmp_path):
    path = write(tmp_path / "a.txt", "ok\nGrüße".encode("cp1252"))
    with pytest.raises(ss.ShardstoreError, match=r"(?s)a\.txt, line 2: .*--encoding"):
        documents_of(path)
    assert documents_of(path, encoding="cp1252") == ["ok\nGrüße"]
    assert documents_of(write(tmp_path / "b.csv", "text\n表示\n".encode("shift_jis")), encoding="shift_jis") == ["表示"]


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet"])
def test_finding_the_field(tmp_path, kind):
    def file(record):
        parquet = columnar(pq.ParquetWriter, pa.Table.from_pylist([record]))
        return write(
            tmp_path / f"a.{kind}", {"jsonl": [record], "json": json.dumps([record]), "parquet": parquet}[kind]
        )

    assert documents_of(file({"url": "u", "TEXT": "t"})) == ["t"]
    assert documents_of(file({"n": 1, "body": "t", "meta": {"url": "u"}})) == ["t"]
    assert documents_of(file({"a": {"b": {"c": "t"}}, "text": "no"}), text_field="a.b.c") == ["t"]
    assert documents_of(file({"a": [{"b": "t"}]}), text_field="a.0.b") == ["t"]
    with pytest.raises(ss.ShardstoreError, match=r"title, body.*--text-field"):
        documents_of(file({"title": "x", "body": "y"}))
    with pytest.raises(ss.ShardstoreError, match=r"no field 'bodi'.*title, body"):
        documents_of(file({"title": "x", "body": "y"}), text_field="bodi")


def test_folders_are_read_in_order_and_the_rest_is_listed(tmp_path):
    for name in ("b.jsonl", "a/z.jsonl", "c.jsonl"):
        write(tmp_path / "in" / name, [name])
    for name in ("README.md", "photo.jpg", ".hidden.jsonl", ".git/x.jsonl"):
        write(tmp_path / "in" / name, "no")
    summary = build(tmp_path / "in", tmp_path / "in/store")
    assert texts_of(tmp_path / "in/store") == ["a/z.jsonl", "b.jsonl", "c.jsonl"]
    assert {path.rpartition("/")[2] for path in summary.passed_over} == {
        "README.md",
        "photo.jpg",
        ".hidden.jsonl",
        ".git",
    }
    assert build(tmp_path / "in", tmp_path / "in/store").repeated
    assert documents_of(f"{tmp_path}/in/**/*.jsonl") == ["a/z.jsonl", "b.jsonl", "c.jsonl"]
    with pytest.raises(ss.ShardstoreError, match="No file, folder or match"):
        documents_of(f"{tmp_path}/*.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": "a\xff"}', "invalid UTF-8"),
        (rb'{"text": "a\ud800"}', "lone surrogate"),
        (b'{"text": null}', "null"),
        (b'{"text": 5}', "not text"),
        (b'{"other": "x"}', "no field 'text'; it has: other"),
        (b"[1]", "not a JSON object"),
    ],
)
def test_a_bad_line_fails_with_its_place_or_is_counted(tmp_path, line, message):
    path = write(tmp_path / "in.jsonl", jsonl(["a", " "]) + line + b"\n" + jsonl(["b"]))
    with pytest.raises(ss.ShardstoreError, match=rf"(?s)in\.jsonl, line 3: .*{message}.*--on-error skip"):
        build(path, tmp_path / "out")
    with pytest.warns(ss.ShardstoreWarning, match="line 3"):
        summary = build(path, tmp_path / "out", on_error="skip")
    assert texts_of(tmp_path / "out") == ["a", "b"]
    assert summary.counts == {"blank documents": 1, "bad records": 1}
    assert "in.jsonl, line 3" in (tmp_path / "out/build.json").read_text()


def test_bad_characters_can_be_replaced(tmp_path):
    invalid = pa.table({"text": pa.array([b"e\xffe"]).view(pa.string())})
    paths = [
        write(tmp_path / "a.jsonl", b'{"text": "a\xffa"}\n{"text": "b\\ud800b", "x": "\xff"}'),
        write(tmp_path / "b.txt", b"c\xffc"),
        write(tmp_path / "c.csv", b"text\nd\xffd"),
        write(tmp_path / "d.parquet", columnar(pq.ParquetWriter, invalid)),
    ]
    with pytest.warns(ss.ShardstoreWarning, match="replaced characters: 5"):
        build(paths, tmp_path / "out", replace_invalid=True)
    assert texts_of(tmp_path / "out") == [f"{letter}\ufffd{letter}" for letter in "abcde"]


BROKEN = {f"cut {name}.jsonl": (pack(LINES)[:-6], "cut short") for name, pack in COMPRESSORS.items()}
BROKEN |= {
    f"garbage after {name}.jsonl": (pack(LINES) + b"garbage" * 9, "damaged") for name, pack in COMPRESSORS.items()
}
BROKEN |= {
    "cut.parquet": (FORMS["a.parquet"][:-20], "cut short"),
    "cut.arrow": (FORMS["stream.arrow"][:-20], "cut short"),
    "cut.json": (FORMS["array.json"][:-1], "cut short"),
    "cut inside.json": (FORMS["pretty.json"][:-40], "cut short"),
    "cut.csv": ('id,text\n1,"open', "quoting is broken"),
    "ragged.csv": ("id,text\n1,a\n2,a,b\n3,c", "line 3: the row has 3 cells"),
    "headless.csv": ("1,some text\n2,more", "header"),
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
    "mixed line ends.jsonl": (LINES.replace(b"\n", b"\r", 3), "bare CR"),
    "russian.txt": (RUSSIAN.encode("utf-16-le"), "control characters.*--encoding utf-16-le"),
    "stray quotes.tsv": (STRAY_QUOTES, "line 2: a quote joins lines.*--no-quoting"),
    "sentences.csv": ("Hello world\nGood morning\n", "'Hello world', is a header.*--no-header"),
    "words.csv": ("apple\npear\ntext\n", "'apple', is a header"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_never_read_as_whole(tmp_path, name):
    data, message = BROKEN[name]
    paths = [write(tmp_path / name, data), write(tmp_path / "good.jsonl", ["last"])]
    with pytest.raises(ss.ShardstoreError, match=f"{name}.*{message}"):
        documents_of(*paths)
    with pytest.warns(ss.ShardstoreWarning, match=message):
        assert documents_of(*paths, on_error="skip")[-1] == "last"


def test_the_data_cannot_drive_the_terminal(tmp_path, cli):
    evil = "a\x1b]0;title\x07\x9b31m\r\u202e"
    cli("build", write(tmp_path / "\x1b[2J.jsonl", [evil]), "-o", tmp_path / "out", "-t", "bytes")
    shown = cli("show", tmp_path / "out").out
    failed = cli(
        "build",
        write(tmp_path / "\x1b[2J.jsonl", [{evil: "x", "b": "y"}]),
        "-o",
        tmp_path / "o",
        "-t",
        "bytes",
        "--no-progress",
        status=1,
    )
    assert "\\x1b]0;title" in shown
    assert not set(shown + failed.err) & set("\x1b\x07\x9b\r\u202e")


@pytest.mark.parametrize(
    "record",
    [
        {"id": "c1", "messages": []},
        {"version": "1.1", "data": [{"text": "t"}]},
        {"doc_id": "x"},
        {"n": 1, "date": "2024-01-10"},
    ],
)
def test_a_label_is_not_taken_for_the_text(tmp_path, record):
    with pytest.raises(ss.ShardstoreError, match="can't tell which field"):
        documents_of(write(tmp_path / "a.jsonl", [record]))


def test_a_delimiter_must_show_in_the_header(tmp_path):
    assert documents_of(write(tmp_path / "a.csv", "code\nx = 1;\ny = 2;\n")) == ["x = 1;", "y = 2;"]
    assert documents_of(write(tmp_path / "a.tsv", "id\tbody\n1\tWell, yes, so\n2\tOh, no, no\n")) == [
        "Well, yes, so",
        "Oh, no, no",
    ]


def test_a_field_is_never_ignored_on_input_of_unknown_format(tmp_path):
    with pytest.raises(ss.ShardstoreError, match="plain text, which has no fields"):
        documents_of(write(tmp_path / "table", "id,body\n1,hello\n"), text_field="body")


def test_an_archive_that_is_empty_or_is_none(tmp_path):
    with pytest.raises(ss.ShardstoreError, match="empty, which no archive is"):
        documents_of(write(tmp_path / "a.jsonl.gz", b""))
    assert "named as archives" in str(build(write(tmp_path / "a.txt.gz", "<h1>403</h1>"), tmp_path / "out"))


@pytest.mark.parametrize("pattern", ["raw", "raw/**/*.jsonl", "raw/**/[as]*"])
def test_inputs_below_the_output_are_all_read(tmp_path, pattern):
    for name in ("raw/a.jsonl", "raw/sub/b.jsonl"):
        write(tmp_path / name, [name])
    build(f"{tmp_path}/{pattern}", tmp_path)
    assert texts_of(tmp_path) == ["raw/a.jsonl", "raw/sub/b.jsonl"]


def test_an_empty_input_is_counted(tmp_path):
    paths = [write(tmp_path / name, data) for name, data in (("a.jsonl", ""), ("b.csv", "id,text\n"), ("c.txt", "c"))]
    assert build(paths, tmp_path / "out").counts == {"empty inputs": 2}


def test_a_file_name_that_is_not_unicode(tmp_path):
    write(tmp_path / "in/caf\udce9.txt", "text")
    build(tmp_path / "in", tmp_path / "out")
    assert build(tmp_path / "in", tmp_path / "out").repeated
