"""Which files of a folder are read. A tar or a zip file gives what the folder gives."""

import gzip
import io
import subprocess
import tarfile
import warnings
import zipfile

import datasets
import pytest
import zstandard
from support.helpers import COMMAND, archive_of, build, documents_of, jsonl, real_texts, texts_of, write

import shardstore as ss

SOURCE = "\ufeff  END = '<|endoftext|>'\r\n\r\nprint(END)\n\n"
PICTURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.fixture(params=["folder", "zip", "tar", "tar.gz"])
def packed(request, tmp_path):
    """A function from files to a folder or an archive. A data file given as None holds its own name."""

    def pack(files):
        files = files if isinstance(files, dict) else dict.fromkeys(files)
        files = {name: jsonl([name]) if data is None else data for name, data in sorted(files.items())}
        if request.param != "folder":
            return write(tmp_path / f"in.{request.param}", archive_of(files, request.param))
        for name, data in files.items():
            write(tmp_path / "in" / name, data)
        return tmp_path / "in"

    return pack


def passed_over(summary):
    return " ".join(summary.passed_over)


LAYOUTS = [
    [f"data/{split}-00000-of-00001.jsonl" for split in ("train", "validation", "test")],
    ["train.jsonl", "dev.jsonl", "test.jsonl"],
    ["wiki.train.jsonl", "wiki.valid.jsonl", "wiki.test.jsonl"],
    ["training/a.jsonl", "val/a.jsonl", "evaluation/a.jsonl"],
    ["en/train/test_scores.jsonl", "en/validation/b.jsonl", "en/test/c.jsonl"],
    [f"data/{split}_sft-00000-of-00001.jsonl" for split in ("train", "val", "test")],
]


@pytest.mark.parametrize("names", LAYOUTS, ids=lambda names: names[0])
def test_files_named_as_splits(tmp_path, packed, names):
    summary = build(packed(names), tmp_path / "out")
    assert texts_of(tmp_path / "out") + texts_of(tmp_path / "out", "val") == names[:2]
    assert f"{names[2]} (split test)" in passed_over(summary)


@pytest.mark.parametrize("names", LAYOUTS[:4], ids=lambda names: names[0])
def test_datasets_finds_the_same_splits(tmp_path, names):
    for name in names:
        write(tmp_path / "in" / name, [name])
    theirs = datasets.load_dataset(str(tmp_path / "in"), streaming=True)
    for split, rows in theirs.items():
        with pytest.warns(ss.ShardstoreWarning, match="Passed over"):
            assert documents_of(tmp_path / "in", dataset_split=str(split)) == [row["text"] for row in rows]


def test_options_that_choose_the_splits_win(tmp_path, packed):
    source, other = packed(LAYOUTS[1]), write(tmp_path / "other.jsonl", ["other"])

    def splits(name, *inputs, **options):
        summary = build(inputs or source, tmp_path / name, **options)
        return {split: texts_of(tmp_path / name, split) for split in summary.splits}

    assert splits("a", dataset_split="test") == {"train": ["test.jsonl"]}
    assert splits("b", max_documents=1) == {"train": ["train.jsonl"]}
    assert splits("c", val_input=other) == {"train": ["train.jsonl"], "val": ["other"]}
    assert splits("d", other, val_input=source) == {"train": ["other"], "val": ["dev.jsonl"]}
    assert splits("e", shuffle=0) == {"train": ["train.jsonl"], "val": ["dev.jsonl"]}
    with pytest.raises(ss.InputError, match=r"no split 'extra'.*test, train, validation"):
        splits("f", dataset_split="extra")


def test_named_files_and_globs_are_always_read(tmp_path):
    paths = [write(tmp_path / name, [name]) for name in ("test.jsonl", "train.jsonl")]
    assert documents_of(*paths) == documents_of(f"{tmp_path}/*.jsonl") == ["test.jsonl", "train.jsonl"]


@pytest.mark.parametrize(
    "names",
    [["test.jsonl", "wiki.jsonl"], ["more.jsonl", "train.jsonl"], ["contest.jsonl", "tests/a.jsonl", "train.jsonl"]],
)
def test_names_that_are_no_splits(packed, names):
    assert documents_of(packed(names)) == names


def test_a_file_of_no_split_is_never_dropped_or_read_in_silence(tmp_path, packed):
    with pytest.warns(ss.ShardstoreWarning, match="left out: all.jsonl"):
        build(packed(["all.jsonl", "test.jsonl", "train.jsonl"]), tmp_path / "out")
    assert texts_of(tmp_path / "out") == ["train.jsonl"]


def test_articles_that_only_sound_like_splits(packed):
    names = ["a.txt", "b.txt", "blood-test.txt", "c.txt", "night-train.txt"]
    with pytest.warns(ss.ShardstoreWarning, match="read like the rest: blood-test.txt"):
        assert documents_of(packed({name: name for name in names})) == names


@pytest.mark.parametrize("data", ["a.jsonl", "history.txt"])
def test_side_files_are_passed_over(tmp_path, packed, data):
    side = ["README_zh.md", "CHANGELOG.md", "LICENSE-DATA.txt", "md5sums.txt", "a.sha256.txt", "metadata.json"]
    side += ["dataset_info.json", "_SUCCESS", "_temporary/0/a.jsonl"]
    files = dict.fromkeys(side, '{"description": "no"}') | {data: jsonl(["yes"]) if "jsonl" in data else "yes"}
    summary = build(packed(files), tmp_path / "out")
    assert texts_of(tmp_path / "out") == ["yes"]
    assert [name for name in side if name.split("/")[0] not in passed_over(summary)] == []


def test_what_is_a_side_file_elsewhere_may_be_the_corpus(packed):
    assert documents_of(packed({"README.md": "a", "testing.md": "b", "training.md": "c"})) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": None, "_delta_log/0.json": "{}"}, "Delta table"),
        ({"a.jsonl": jsonl(real_texts(20)), "notes.md": "mine"}, "a little plain text.*notes.md"),
        ({"a.py": "a", "b.py": "b", "guide.md": "c"}, r"Most files.*a\.py, b\.py.*--include"),
    ],
)
def test_a_doubtful_folder_gets_a_warning(tmp_path, packed, files, message):
    with pytest.warns(ss.ShardstoreWarning, match=message):
        build(packed(files), tmp_path / "out")


REPOSITORY = {
    ".github/check.py": "check",
    ".venv/lib.py": "hidden",
    "README.md": " read <|endoftext|> me ",
    "logo.png": PICTURE,
    "package.json": '{"name": "x"}',
    "src/__init__.py": "",
    "src/deep/a.c": "int a;\n",
    "src/train.py": SOURCE,
    "tests/test_train.py": "assert True\n",
}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"include": "*.py"}, ["src/train.py", "tests/test_train.py"]),
        ({"include": ["*.py", "*.md"], "exclude": "tests"}, ["README.md", "src/train.py"]),
        ({"include": "src/**/*.c"}, ["src/deep/a.c"]),
        ({"include": "src", "exclude": ["*.c"]}, ["src/train.py"]),
        ({"include": [".github/*", "*.c"]}, [".github/check.py", "src/deep/a.c"]),
        ({"include": "*", "exclude": ["src", "/tests/"]}, None),
        ({"format": "source", "exclude": "*.py"}, ["README.md", "package.json", "src/deep/a.c"]),
    ],
)
def test_a_source_file_is_one_document_unchanged(tmp_path, packed, options, names):
    summary = build(packed(REPOSITORY), tmp_path / "out", **options)
    assert texts_of(tmp_path / "out") == [REPOSITORY[name] for name in names or ["README.md", "package.json"]]
    assert summary.counts.get("binary files", 0) == (names is None or "format" in options)
    assert summary.read_as == ["source files"]
    assert build(next(tmp_path.glob("in*")), tmp_path / "out", **options).repeated


def test_source_files_by_name_and_on_the_command_line(tmp_path, cli):
    for name, data in REPOSITORY.items():
        write(tmp_path / "in" / name, data)
    assert documents_of(tmp_path / "in/src/train.py") == [SOURCE]
    assert documents_of(tmp_path / "in/src/train.py", split_on="line") == ["  END = '<|endoftext|>'", "print(END)"]
    cli("build", tmp_path / "in", "--include", "*.py", "--include", "*.c", "-o", tmp_path / "out", "-t", "bytes")
    assert texts_of(tmp_path / "out") == ["int a;\n", SOURCE, "assert True\n"]


def test_include_narrows_a_folder_of_data(tmp_path, packed):
    source = packed(["de/a.jsonl", "en/a.jsonl", "en/b.jsonl", "en/LICENSE"])
    build(source, tmp_path / "out", include="en/*", exclude="b.*")
    assert texts_of(tmp_path / "out") == ["en/a.jsonl"]
    with pytest.raises(ss.InputError, match="no file that --include takes"):
        build(source, tmp_path / "none", include="*.py")


def test_tables_are_never_taken_for_source_files_by_mistake(packed):
    with pytest.raises(ss.InputError, match=r"both tables.*--format source"):
        documents_of(packed({"a.jsonl": jsonl(real_texts(20)), "prepare.py": "pass"}), include="*")


def test_members_keep_the_archives_order_and_may_have_any_format(tmp_path):
    inner = archive_of({"x.txt": "inner"}, "zip")
    files = {"./z.txt": "z", "b.jsonl.gz": gzip.compress(jsonl(["b"])), "a.csv": "text\na\n"}
    for kind in ("zip", "tar", "tar.gz"):
        assert documents_of(write(tmp_path / f"a.{kind}", archive_of(files, kind))) == ["z", "b", "a"]
    assert documents_of(write(tmp_path / "by content.zst", zstandard.compress(archive_of(files, "tar"))))[0] == "z"
    assert documents_of(write(tmp_path / "nested.tar", archive_of({"inner.zip": inner}, "tar"))) == ["inner"]
    assert documents_of(write(tmp_path / "joined.tar", archive_of({"a.txt": "a"}, "tar") * 2)) == ["a", "a"]
    subprocess.run([*COMMAND, "build", "-", "-o", tmp_path / "o", "-t", "bytes"], input=inner, check=True)
    assert texts_of(tmp_path / "o") == ["inner"]


def test_archives_in_a_folder_are_read_unless_data_stands_beside_them(tmp_path):
    for name in "ab":
        write(tmp_path / f"in/{name}.tgz", archive_of({"a.jsonl": jsonl([name]), "a.py": f"{name} = 1"}, "tar.gz"))
    assert texts_of(build(tmp_path / "in", tmp_path / "data").path) == ["a", "b"]
    assert texts_of(build(tmp_path / "in", tmp_path / "code", include="*.py").path) == ["a = 1", "b = 1"]
    write(tmp_path / "in/a.jsonl", ["unpacked"])
    with pytest.warns(ss.ShardstoreWarning, match="a.tgz"):
        assert texts_of(build(tmp_path / "in", tmp_path / "both").path) == ["unpacked"]


@pytest.mark.slow
def test_a_large_archive_gives_the_same_bytes_with_any_workers(tmp_path):
    texts = [f"{i} {text}" for i in range(40) for text in real_texts(300)]
    files = {f"train/{i}.jsonl": jsonl(texts[i::3]) for i in range(3)} | {"val.jsonl": jsonl(["v"])}
    path = write(tmp_path / "a.tar.gz", archive_of(files, "tar.gz"))
    for workers in (1, 2):
        build(path, tmp_path / str(workers), workers=workers, shard_size="300kB")
    assert texts_of(tmp_path / "1") == texts[::3] + texts[1::3] + texts[2::3]
    assert (tmp_path / "1/index.json").read_bytes() == (tmp_path / "2/index.json").read_bytes()


def test_a_bad_member_is_named_and_the_others_are_read(tmp_path, packed):
    source = packed({"a.jsonl": jsonl(["a"]) + b"bad\n", "b.parquet": "junk", "c.jsonl": jsonl(["c"])})
    with pytest.raises(ss.InputError, match=r"/a\.jsonl, line 2"):
        documents_of(source)
    with pytest.warns(ss.ShardstoreWarning):
        assert documents_of(source, on_error="skip") == ["a", "c"]


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz"])
def test_a_cut_or_damaged_archive_is_never_read_as_whole(tmp_path, kind):
    data = archive_of({"a.txt": "a" * 600, "b.txt": "b"}, kind)
    faults = [data[:size] for size in ((100, 512, 700, 1536, 1600) if kind == "tar" else (40, len(data) - 5))]
    place = 1540 if kind == "tar" else 38
    for broken in [*faults, data[:place] + b"\xff\x01" + data[place + 2 :]]:
        with pytest.raises(ss.InputError, match=r"cut short|damaged"):
            documents_of(write(tmp_path / f"a.{kind}", broken))


def test_links_office_files_and_endless_nesting(tmp_path):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        link = tarfile.TarInfo("link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path / "outside.txt", "outside"))
        archive.addfile(link)
    path = write(tmp_path / "a.tar", out.getvalue() + archive_of({"a.txt": "a"}, "tar"))
    assert "link.txt (a link)" in passed_over(build(path, tmp_path / "out"))
    assert texts_of(tmp_path / "out") == ["a"]
    with pytest.raises(ss.InputError, match="Office file"):
        documents_of(write(tmp_path / "a.xlsx", archive_of({"[Content_Types].xml": "<a/>"}, "zip")))
    data = archive_of({"a.txt": "a"}, "zip")
    for _ in range(4):
        data = archive_of({"a.zip": data}, "zip")
    with pytest.raises(ss.InputError, match="nested only 4 deep"):
        documents_of(write(tmp_path / "deep.zip", data))


def test_a_chain_of_fsspec(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("folder/a.jsonl", jsonl(["a"]))
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        assert documents_of(f"zip://**/*.jsonl::{tmp_path}/a.zip") == ["a"]


def test_including_archives_beside_tables_makes_no_source_tree(tmp_path):
    write(tmp_path / "a.jsonl", ["a"])
    write(tmp_path / "b.zip", archive_of({"b.jsonl": jsonl(["b"])}, "zip"))
    assert documents_of(tmp_path, include=["*.jsonl", "*.zip"]) == ["a", "b"]
