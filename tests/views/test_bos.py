"""With start_with_bos, every row starts with one BOS, and no token is lost or scored twice."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import store_of

import shardstore as ss

BOS = 1
FIELDS = ("input_ids", "targets", "labels", "attention_mask", "position_ids", "segment_ids")
TEXTS = st.lists(st.text("abc", min_size=1, max_size=20), min_size=2, max_size=8)


def check_fields(rows):
    ids, is_real, segments = rows["input_ids"], rows["attention_mask"] > 0, rows["segment_ids"]
    assert (ids[:, 0] == BOS).all()
    assert (ids[:, 1] != BOS).all()
    assert (rows["targets"][:, :-1] == rows["labels"][:, 1:]).all()
    assert ((rows["labels"] == ids) | (rows["labels"] < 0)).all()
    assert ((segments > 0) == is_real).all()
    is_first = np.diff(segments, prepend=-1) != 0
    assert ((rows["position_ids"] == 0) == is_first).all()
    assert (np.diff(rows["position_ids"])[~is_first[:, 1:]] == 1).all()


@given(TEXTS, st.integers(2, 12), st.booleans())
def test_chunks_score_every_token_once(fresh, texts, seq_len, has_bos):
    store = store_of(fresh(), texts, bos=has_bos)
    view = ss.Chunks(store, seq_len, tail="pad", fields=FIELDS, start_with_bos=True)
    rows = view.take(range(len(view)))
    if seq_len > 2 or not has_bos:
        check_fields(rows)
    assert rows["targets"][rows["targets"] >= 0].tolist() == store.tokens[int(has_bos) :].tolist()


@given(TEXTS, st.integers(3, 12), st.booleans())
def test_packed_rows_lose_no_token(fresh, texts, seq_len, has_bos):
    store = store_of(fresh(), texts, bos=has_bos)
    view = ss.Packed(store, seq_len, fields=FIELDS, start_with_bos=True)
    rows = view.take(range(len(view)))
    check_fields(rows)
    ids, stored = rows["input_ids"][rows["attention_mask"] > 0], store.tokens[:]
    assert sorted(ids[ids != BOS]) == sorted(stored[stored != BOS])


def test_a_state_of_plain_rows_does_not_fit(store):
    state = ss.Loader(ss.Packed(store, 32), 2, numpy=True).state_dict()
    with pytest.raises(ss.StateError, match="start_with_bos"):
        ss.Loader(ss.Packed(store, 32, start_with_bos=True), 2, numpy=True).load_state_dict(state)
    with pytest.raises(ss.OptionError, match="window"):
        ss.Chunks(store, 8, window=16, start_with_bos=True)


@pytest.mark.slow
@pytest.mark.parametrize("stride", [None, 3])
def test_every_window_of_evaluate_bpb_starts_with_bos(tmp_path, stride):
    import torch

    store, table, seen = store_of(tmp_path, ["a long document " * 3, "short"]), torch.nn.Embedding(259, 259), []

    def bigrams(ids):
        seen.extend(ids.tolist())
        return table(ids)

    result = ss.evaluate_bpb(bigrams, store, 8, stride=stride, start_with_bos=True)
    assert all(row[0] == BOS != row[1] and len(row) <= 8 for row in seen)
    assert result == pytest.approx(ss.evaluate_bpb(table, store, 8))  # One token of context is all that it uses.
