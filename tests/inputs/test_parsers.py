"""Our own parsers, against Python's on what is well formed, and on damaged bytes."""

import csv
import io
import json
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forms import FORMS
from support.helpers import archive_of, documents_of, write

import shardstore as ss
from shardstore.inputs.formats.csv import TableLines
from shardstore.inputs.formats.json import ValueEnd, json_values
from shardstore.inputs.options import ReadOptions
from shardstore.storage.secrets import without_secrets

AWKWARD = st.text('a"\\[]{},:\n\r\t é🦊', max_size=12)
SCALARS = st.none() | st.booleans() | st.integers(-(2**60), 2**60) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(SCALARS | AWKWARD, lambda inner: st.lists(inner) | st.dictionaries(AWKWARD, inner), max_leaves=8)


def in_blocks(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@given(values=st.lists(VALUES), size=st.integers(1, 30), indent=st.sampled_from([None, 1]), is_wrapped=st.booleans())
def test_json_in_any_blocks_equals_pythons(values, size, indent, is_wrapped):
    whole = {"before": values, "data": values, "after": 1e21} if is_wrapped else values
    data = json.dumps(whole, indent=indent, ensure_ascii=False).encode()
    options = ReadOptions(records_field="data" if is_wrapped else None)
    assert [value for _, value in json_values(in_blocks(data, size), options)] == values


@given(value=st.lists(VALUES) | st.dictionaries(AWKWARD, VALUES) | AWKWARD, size=st.integers(1, 9))
def test_a_values_end_is_found_in_any_blocks(value, size):
    data, finder = json.dumps(value, ensure_ascii=False).encode(), ValueEnd()
    ends = (finder.find(block) for block in in_blocks(data + b', "]"]', size))
    assert next(i * size + end for i, end in enumerate(ends) if end is not None) == len(data)


@given(text=AWKWARD.map(lambda text: text * 3), size=st.integers(1, 9))
def test_a_tables_lines_in_any_blocks_equal_pythons(text, size):
    lines = TableLines(in_blocks(text.encode(), size), skips_large=False)
    assert list(lines) == list(io.StringIO(text, newline=""))


@given(texts=st.lists(AWKWARD.filter(str.strip), min_size=1), delimiter=st.sampled_from(",;\t|"))
def test_a_table_that_python_wrote_is_read_back(fresh, texts, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert documents_of(write(fresh() / "a.csv", out.getvalue())) == texts


@given(password=st.text("ab:@%", min_size=1), scheme=st.sampled_from(["https", "sftp", "simplecache::ftp"]))
def test_no_password_is_left(password, scheme):
    assert without_secrets(f"{scheme}://me:{password}@host/a.jsonl") == f"{scheme}://host/a.jsonl"


MEMBERS = {name: FORMS[name] for name in ("a.jsonl", "a.csv")}
SEEDS = {name: FORMS[name] for name in ("a.jsonl", "pretty.json", "title.csv", "a.tsv", "excel.csv", "stream.arrow")}
SEEDS |= {f"a.{kind}": archive_of(MEMBERS, kind) for kind in ("zip", "tar", "tar.gz")}
EDITS = st.tuples(st.floats(0, 1), st.integers(0, 600), st.binary(max_size=4) | AWKWARD.map(str.encode))


@pytest.mark.slow
@pytest.mark.parametrize("name", SEEDS)
@given(
    edits=st.lists(EDITS, min_size=1, max_size=4),
    options=st.sampled_from([{}, {"header": False}, {"records_field": "text"}]),
)
def test_damaged_bytes_give_texts_or_a_counted_fault(fresh, name, edits, options):
    data = SEEDS[name]
    data = data if isinstance(data, bytes) else data.encode()
    for share, removed, inserted in edits:
        place = int(share * len(data))
        data = data[:place] + inserted + data[place + (len(inserted) if removed % 2 else removed) :]
    with warnings.catch_warnings(action="ignore", category=ss.ShardstoreWarning):
        texts = documents_of(write(fresh() / name, data), on_error="skip", **options)
    assert all(text.encode().strip() for text in texts)
