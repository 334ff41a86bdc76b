"""A view that a user wrote works wherever ours do."""

import json

import numpy as np
import pytest

import shardstore as ss

LARGE = 1 << 40


class Counting(ss.View):
    """Row i of epoch e is [i, e, a number that needs 64 bits]."""

    seq_len = 3
    fields = ("input_ids", "labels")

    def __init__(self, rows=10):
        self.rows = rows

    def __len__(self):
        return self.rows

    def read(self, indices, epochs):
        ids = np.stack([indices, epochs, np.full(len(indices), LARGE)], 1)
        return {"input_ids": ids, "labels": ids}


def rows_of(loader):
    return [row for batch in loader for row in batch["input_ids"].tolist()]


def test_each_row_comes_once_an_epoch_and_the_tail_is_padded():
    batches = list(ss.Loader(Counting(), 4, epochs=2, tail="pad"))
    expected = [[i, epoch, LARGE] for i in range(10) for epoch in range(2)] + [[0, 0, 0]] * 4
    assert sorted(rows_of(batches)) == sorted(expected)
    assert batches[2]["labels"][2:].tolist() == [[-100] * 3] * 2


def test_a_state_resumes_and_fits_no_other_view():
    loader, resumed = (ss.Loader(Counting(), 2, epochs=3) for _ in range(2))
    loader.seek(7)
    state = json.loads(json.dumps(loader.state_dict()))
    resumed.load_state_dict(state)
    assert rows_of(resumed) == rows_of(ss.Loader(Counting(), 2, epochs=3))[14:]
    with pytest.raises(ss.ShardstoreError, match="rows: saved 10, now 11"):
        ss.Loader(Counting(11), 2).load_state_dict(state)


def test_it_mixes_with_a_store_and_is_sampled(store):
    chunks = ss.Chunks(store, 3, fields=Counting.fields)
    mixture = ss.Mixture({"own": Counting(), "text": chunks}, [1, 1], rows=40)
    own = [row for row in rows_of(ss.Loader(mixture, 4)) if row[2] == LARGE]
    assert sorted(own) == [[i, epoch, LARGE] for i in range(10) for epoch in range(2)]
    assert ss.sample(Counting(), 2, format="tensor").tolist() == [[0, 0, LARGE], [1, 0, LARGE]]


@pytest.mark.parametrize("labels", [None, [[1, 2, 3]], np.zeros((1, 3)), np.zeros((2, 3), int)])
def test_a_field_that_is_not_rows_of_integers_is_refused(labels):
    class Faulty(Counting):
        def read(self, indices, epochs):
            return super().read(indices, epochs) | {"labels": labels}

    with pytest.raises(ss.ShardstoreError, match=r"Faulty\.read must give 'labels'"):
        Faulty()[0]
