"""Reading: the stream, documents, `get_batch`, and storage at its limits."""

import gc
import mmap
import pickle

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import byte_ids, documents, real_texts, run_python, sparse_store, store_of

import shardstore as ss
from shardstore.storage import shard_files
from shardstore.storage.mapping import map_file

EXPECTED = [byte_ids(text) for text in real_texts(300, 60)]
FLAT = np.concatenate(EXPECTED)
bounds = st.none() | st.integers(-len(FLAT) - 9, len(FLAT) + 9)


@given(start=bounds, stop=bounds, step=st.sampled_from([None, 1, 3, -2]), io=st.sampled_from(["mmap", "pread"]))
def test_tokens_slice_like_an_array(store, start, stop, step, io):
    ids = ss.open(store.path, io=io).tokens[start:stop:step]
    assert np.array_equal(ids, FLAT[start:stop:step])
    assert (ids.dtype, ids.flags.writeable) == (np.uint16, False)


def test_documents_and_totals(store):
    assert documents(store) == [store.documents[i].tolist() for i in range(300)] == EXPECTED
    assert (store.documents[-1].tolist(), store.tokens[-1]) == (EXPECTED[-1], 2)
    assert (store.num_tokens, store.num_documents, store.num_bytes) == (len(FLAT), 300, len(FLAT) - 600)
    assert np.shares_memory(store.documents[0], store.tokens[:9])
    with pytest.raises(IndexError, match="no document 300"):
        store.documents[300]
    with pytest.raises(ss.ShardstoreError, match="no split 'val'; it has: train"):
        ss.open(store.path, "val")


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("length", [1, 16, 2500])
def test_get_batch_gives_nanogpts_batches(store, io, length):
    opened = ss.open(store.path, io=io)
    for seed in range(30):  # enough for the store to find that it is warm
        torch.manual_seed(seed)
        starts = torch.randint(len(FLAT) - length, (4,))
        torch.manual_seed(seed)
        for shift, rows in enumerate(opened.get_batch(4, length)):
            assert rows.tolist() == [FLAT[i + shift : i + shift + length].tolist() for i in starts]
            assert rows.dtype == torch.int64
            assert rows.is_contiguous()


def test_the_last_window_and_a_split_that_is_too_short(tmp_path):
    store = store_of(tmp_path, ["abc"])
    assert [rows.tolist() for rows in store.get_batch(1, 4)] == [[[1, 100, 101, 102]], [[100, 101, 102, 2]]]
    assert set(store.get_batch(50, 3, generator=torch.Generator().manual_seed(0))[1][:, -1].tolist()) == {102, 2}
    with pytest.raises(ss.ShardstoreError, match="has 5 tokens, and seq_len 5 needs 6"):
        store.get_batch(1, 5)


def test_a_pickle_holds_paths_and_not_ids(unsharded):
    documents(unsharded)
    data = pickle.dumps(ss.Chunks(unsharded, 8))
    assert len(data) < 2000
    assert pickle.loads(data)[3]["input_ids"].tolist() == FLAT[24:32].tolist()


def test_an_array_outlives_its_mapping(store, monkeypatch):
    monkeypatch.setattr(shard_files, "MOST_MAPPED", 2)
    opened = ss.open(store.path)
    first = opened.documents[0]
    assert documents(opened) == EXPECTED
    assert len(shard_files._MAPPED) <= 2
    del opened
    gc.collect()
    assert first.tolist() == EXPECTED[0]


def test_shards_beyond_the_cache_give_the_same_rows(store, monkeypatch):
    def rows():
        opened, generator = ss.open(store.path), torch.Generator().manual_seed(0)
        drawn = [opened.get_batch(4, 9, generator=generator)[0].numpy() for _ in range(30)]
        return drawn, ss.Chunks(opened, 50, fields=ss.Chunks.FIELDS).take(range(99))

    expected = rows()
    monkeypatch.setattr(shard_files, "MOST_MAPPED", 2)
    np.testing.assert_equal(rows(), expected)


def test_a_mapping_holds_no_descriptor_and_ends_with_its_last_array(tmp_path):
    path, process = tmp_path / "ids.bin", psutil.Process()
    path.write_bytes(data := bytes(range(251)) * 40)
    array = map_file(str(path))
    assert isinstance(array, np.memmap)
    assert array.tobytes() == data
    assert str(path) not in [file.path for file in process.open_files()]
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
    tail = array[-3:]
    del array
    assert str(path) in [mapping.path for mapping in process.memory_maps()]
    assert tail.tolist() == [248, 249, 250]
    del tail
    assert str(path) not in [mapping.path for mapping in process.memory_maps()]


def test_pread_needs_no_mapping(store, monkeypatch):
    def refuse(*_, **__):
        raise OSError(19, "No such device")

    fields = ss.Chunks.FIELDS
    expected = [view(store, 50, fields=fields).take(range(99)) for view in (ss.Chunks, ss.Packed)]
    monkeypatch.setattr(mmap, "mmap", refuse)
    with pytest.raises(ss.ShardstoreError, match='io="pread"'):
        ss.open(store.path).tokens[:5]
    for view, rows in zip((ss.Chunks, ss.Packed), expected):
        np.testing.assert_equal(view(ss.open(store.path, io="pread"), 50, fields=fields).take(range(99)), rows)


@pytest.mark.slow
def test_ten_thousand_shards_under_a_low_limit_and_in_flat_memory(tmp_path):
    sparse_store(tmp_path, 10_000, 3000)
    code = """
import itertools, resource, sys, psutil, shardstore as ss
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
store = ss.open(sys.argv[1])
assert sum(len(ids) for ids in store.documents) == 30_000_000
batches, sizes = iter(ss.Loader(ss.Chunks(store, 64, fields=["input_ids", "position_ids"]), 32, numpy=True)), []
for _ in range(2):
    assert sum(1 for _ in itertools.islice(batches, 700)) == 700
    memory = psutil.Process().memory_info()
    sizes.append(memory.rss - memory.shared)
print(sizes[1] - sizes[0])
"""
    assert int(run_python(code, tmp_path)) < 5e6


def test_offsets_past_2_to_the_32(tmp_path):
    size = 5 << 30
    last = sorted(sparse_store(tmp_path, 200, size).glob("train/*.bin"))[-1]
    with last.open("r+b") as file:
        file.seek(2 * size - 8)
        file.write(np.array([7, 8, 9, 65535], "<u2").tobytes())
    store = ss.open(tmp_path)
    assert store.num_tokens > 10**12
    assert store.tokens[-4:].tolist() == store.documents[-1][-4:].tolist() == [7, 8, 9, 65535]
    every = ss.Chunks(store, 3, stride=1, fields=["targets", "position_ids"])
    assert every[-1]["targets"].tolist() == [8, 9, 65535]
    assert every[size * 199 - 1]["position_ids"].tolist() == [0, 0, 1]
    assert ss.Packed(store, 4)[-1]["input_ids"].tolist() == [7, 8, 9, 65535]
    loader = ss.Loader(every, 1, shuffle=False, numpy=True)
    loader.seek(len(every) - 1)
    assert [batch["targets"].tolist() for batch in loader] == [[[8, 9, 65535]]]
