"""Conditions mean what SQLite says that they mean, and are never run."""

import datetime
import sqlite3

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardstore as ss
from shardstore.columns.condition import Condition
from shardstore.errors import RecordError

ROWS = [(score, language) for score in (None, -1, 0, 2.5, 3) for language in (None, "", "de", "en")]
TABLE = pa.table({"score": [row[0] for row in ROWS], "language": [row[1] for row in ROWS]})
COMPARE = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
ATOMS = st.one_of(
    st.builds("score {} {}".format, COMPARE, st.sampled_from([-1, 0, 2.5, 3])),
    st.builds("{!r} {} language".format, st.sampled_from(["", "en"]), COMPARE),
    st.sampled_from(["score is null", "language is not null", "language in ('en', 'x')", "score not in (0, 2.5)"]),
    st.sampled_from(["language in ('en')", "score in (3, -1)"]),
)
CONDITIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


@given(CONDITIONS)
def test_a_condition_agrees_with_sql(text):
    database = sqlite3.connect(":memory:")
    database.execute("create table rows (score, language)")
    database.executemany("insert into rows values (?, ?)", ROWS)
    expected = [verdict for (verdict,) in database.execute(f"select {text} from rows")]
    database.close()
    passes, is_open = Condition(text).judge(TABLE)
    assert [None if undecided else int(one) for one, undecided in zip(passes, is_open)] == expected


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("0 < a < 2", "a", [1, 2]),
        ("a", "a", [True, False]),
        ("a == true", "a", [True, None]),
        (" a.b\n>= 3", "a.b", ["10", "2"]),
        ("`my field` == '`'", "my field", ["`", "a"]),
        ("'wiki' in größe", "größe", ["a wiki", "b"]),
        ("'a' in a", "a", [["a"], ["ab"]]),
        ("a == 0.1", "a", pa.array([0.1, 0.2], pa.float32())),
        ("a is None", "a", [float("nan"), 1.0]),
        ("a != 3", "a", [1.0, float("nan")]),
        ("None != a", "a", [1, None]),
        ("a in ('x', None)", "a", [None, "y"]),
        ("a >= '10'", "a", ["10", "9"]),
        ("a != '01'", "a", [1, None]),
        ("a == 1234567890123456789", "a", ["1234567890123456789", "1234567890123456788"]),
        ("a > 1", "a", pa.array([2**63 + 1, 0], pa.uint64())),
        ("a > 0.5", "a", pa.array([1, 0], pa.uint64())),
        ("'a' in a", "a", pa.array([["a"], []], pa.large_list(pa.string()))),
        ("a >= '2024-01-01'", "a", ["2024-01-01T10:00", "2023-12-31"]),
        ("a >= '2024-01-01'", "a", pa.array([2 * 10**9, 10**9], pa.timestamp("s", "UTC"))),
        ("a in ['x']", "a", pa.array(["x", "y"]).dictionary_encode()),
        ("a >= '2024-01-01'", "a", [datetime.datetime(2024, 6, 1), datetime.datetime(2023, 6, 1)]),
    ],
)
def test_the_first_value_passes_and_the_second_does_not(text, name, values):
    assert Condition(text).judge(pa.table({name: values}))[0].tolist() == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('true')",
        "a = 1",
        "a AND b",
        "a[0] > 1",
        "a + 1 > 2",
        "",
        "1 < 2",
        "a & b",
        "not " * 20000 + "a",
        "a" * 200000,
        "a > \x00",
        "a > 1" + "0" * 30,
        "a > -b",
        "a > b'x'",
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ss.OptionError, match="Write it like"):
        Condition(text)


def test_texts_are_never_put_in_a_wrong_order():
    assert Condition("a > b").judge(pa.table({"a": ["10", ".5"], "b": ["9", ".7"]}))[0].tolist() == [True, False]
    with pytest.raises(RecordError, match="'2/15/2024' is not a date"):
        Condition("a >= '2024-04-01'").judge(pa.table({"a": ["2/15/2024"]}))
