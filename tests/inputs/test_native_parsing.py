"""The native engine finds the records that Python does, and leaves only the odd ones to it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import build, contents, documents_of, write

import shardstore as ss
from shardstore.inputs.parse import parse

pytestmark = pytest.mark.filterwarnings("ignore::shardstore.ShardstoreWarning")

ORDINARY = [b'{"id": %d, "meta": {"tag": "t%d"}, "text": "plain \\"%d\\""}' % (i, i % 3, i) for i in range(60)]
UNUSUAL = [
    *(b"", b" \r", b"{oops", b"[1]", b'"bare"', b'{"id": 1}', b'{"text": null, "id": 1}', b'{"text": " ", "id": 2}'),
    *(b'{"text": "a", "text": "b", "id": 3}', b'{"text": "\\ud83e", "id": 4}', b'{"text": "\xff", "id": 5}'),
    *(b'{"text": "a", "id": Infinity}', b'{"text": "a", "id": NaN}', b'{"text": "a", "id": 1%s}' % (b"0" * 30)),
    *(b'{"id": 6, "meta": {"tag": "\xff"}, "text": "a"}', b'{"text": "a", "id": 7} more', b'{"text": "a", "id": 8}\r'),
    *(b'{"text": "a", "id": 9}\x1a', b'{"text": "cut', b'{"text": "a", "id": 1.5, "meta": 3}', b'{"text": "no id"}'),
]


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.integers(10, 60), st.sampled_from(UNUSUAL)), max_size=5),
    st.sampled_from([{}, {"keep": ["id", "meta.tag"]}, {"where": "id > 20"}, {"keep": ["text"]}]),
)
def test_a_build_is_the_same_as_when_python_parses_every_record(fresh, insertions, options):
    lines, folder = ORDINARY.copy(), fresh()
    for place, line in insertions:
        lines.insert(place, line)
    source = write(folder / "in.jsonl", b"\n".join(lines))

    def outcome(name):
        summary = build(source, folder / name, on_error="skip", **options)
        return summary.counts, summary.places, contents(folder / name, ["build.json"])

    natively = outcome("native")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parse, "native_records", lambda *_: None)
        assert natively == outcome("python")


@pytest.fixture
def parsed_by_python(monkeypatch):
    """The line or the row of each record that Python has parsed."""
    numbers, add = [], parse._RecordParser._add
    monkeypatch.setattr(
        parse._RecordParser, "_add", lambda self, *record: numbers.append(record[0]) or add(self, *record)
    )
    return numbers


@pytest.mark.parametrize("options", [{}, {"keep": ["id"]}, {"where": "meta.tag != 't1'"}])
def test_python_parses_only_the_odd_line(tmp_path, parsed_by_python, options):
    lines = [*ORDINARY[:30], b'{"text": "a", "text": "b", "id": 1}', *ORDINARY[30:]]
    build(write(tmp_path / "in.jsonl", b"\n".join(lines)), tmp_path / "out", **options)
    assert parsed_by_python == [31]


def test_python_parses_only_the_odd_row(tmp_path, parsed_by_python):
    values = pa.array([b"good"] * 30 + [b"\xff"] + [b"fine"] * 30).view(pa.string())
    pq.write_table(pa.table({"text": values}), tmp_path / "in.parquet")
    with pytest.raises(ss.InputError, match="row 31"):
        documents_of(tmp_path / "in.parquet")
    assert documents_of(tmp_path / "in.parquet", on_error="skip") == ["good"] * 30 + ["fine"] * 30
    assert parsed_by_python == [31, 31]
