"""Our own reader of Parquet's large pages gives what pyarrow gives."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import documents_of, run_python

import shardstore as ss
from shardstore.inputs.formats import large_pages

WRITING = st.fixed_dictionaries(
    {
        "compression": st.sampled_from(["none", "snappy", "zstd", "gzip", "brotli"]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "use_dictionary": st.booleans(),
        "dictionary_pagesize_limit": st.sampled_from([30, 1 << 20]),
        "data_page_size": st.sampled_from([20, 1 << 20]),
        "write_batch_size": st.sampled_from([3, 1024]),
        "write_page_checksum": st.booleans(),
    }
)


@pytest.fixture
def _all_pages_are_large(monkeypatch):
    monkeypatch.setattr(large_pages, "LARGE_PAGE", -1)


@pytest.mark.usefixtures("_all_pages_are_large")
@settings(max_examples=150)
@given(st.lists(st.none() | st.text() | st.just("again"), min_size=1, max_size=60), st.integers(1, 12), WRITING)
def test_every_kind_of_page_gives_its_texts(fresh, texts, repeats, options):
    texts = [text for text in texts for _ in range(repeats)]
    path = fresh() / "a.parquet"
    schema = pa.schema([pa.field("text", pa.string(), nullable=None in texts or repeats % 2 == 0)])
    pq.write_table(pa.table({"text": texts}, schema), path, **options)
    with pa.OSFile(str(path)) as file:
        pages = large_pages.columns_with_large_pages(file, pq.ParquetFile(file), 0, ["text"])["text"]
        assert [text for array in pages.arrays(7) for text in array.to_pylist()] == texts


@pytest.mark.usefixtures("_all_pages_are_large")
def test_other_columns_stay_in_line(tmp_path):
    table = pa.table({"n": range(500), "text": [f"text {n}" for n in range(500)], "tags": [[1, 2]] * 500})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=170)
    assert documents_of(tmp_path / "a.parquet", where="n >= 160") == table["text"].to_pylist()[160:]


@pytest.mark.usefixtures("_all_pages_are_large")
def test_damage_never_gives_other_texts(tmp_path):
    texts = [f"text {n % 7}" for n in range(20)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": texts}), path, compression="none", write_page_checksum=True)
    data = path.read_bytes()
    refused = 0
    for place in range(5, pq.read_metadata(path).row_group(0).column(0).total_compressed_size):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x15]) + data[place + 1 :])
        try:
            assert documents_of(path) == texts
        except ss.InputError:
            refused += 1
    assert refused > 80


@pytest.mark.slow
def test_a_large_page_is_never_held_in_memory(tmp_path):
    books = [f"book {number} " + "some words " * 100_000 for number in range(60)]
    pq.write_table(pa.table({"text": books}), tmp_path / "a.parquet", compression="zstd")
    code = """
import sys, pyarrow, shardstore
print(sum(map(len, shardstore.read_documents(sys.argv[1]))), pyarrow.default_memory_pool().max_memory())
"""
    characters, most_bytes = map(int, run_python(code, tmp_path / "a.parquet").split())
    assert characters == sum(map(len, books))
    assert most_bytes < characters / 3
