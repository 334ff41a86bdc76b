"""An optimizer step has the same rows, the same number and the same gradient, however it is divided."""

import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardstore as ss


class Numbers(ss.View):
    seq_len, fields = 10, ("input_ids", "targets")

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def read(self, indices, epochs):
        rows = np.repeat((1000 * epochs + indices + 1)[:, None], self.seq_len, 1)
        return {"input_ids": rows, "targets": rows}


def ranks_of(view, layout, state=None, **options):
    batch_size, world_size = layout
    loaders = [
        ss.Loader(view, batch_size, rank=r, world_size=world_size, numpy=True, **options) for r in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def rows_in(batches_by_rank):
    """The rows of a step in the global order, less any padding."""
    batches = [batch for of_all_ranks in zip(*batches_by_rank) for batch in of_all_ranks]
    return [row for batch in batches for row in batch["input_ids"][:, 0].tolist() if row]


def taken(loaders, ramp, count=None):
    steps = islice(zip(*(loader.steps(ramp) for loader in loaders)), count)
    return [(each[0].number, rows_in([step.batches for step in each]), each[-1].scored_tokens) for each in steps]


def by_hand(length, ramp, tail, epochs):
    order = [row["input_ids"][0, 0] for row in ss.Loader(Numbers(length), 1, epochs=epochs, numpy=True)]
    steps = []
    for epoch in range(epochs):
        left = order[epoch * length :][:length]
        while True:
            tokens = 10 * sum(len(rows) for _, rows, _ in steps)
            size = ramp[max(start for start in ramp if start <= tokens)]
            if len(left) < (size if tail == "drop" else 1):
                break
            steps.append((len(steps), left[:size], 10 * len(left[:size])))
            left = left[size:]
    return steps


LAYOUTS = st.sampled_from([(1, 1), (4, 1), (2, 2), (1, 4), (1, 2)])
SIZES = st.sampled_from([4, 8, 12])
RAMPS = st.builds(
    lambda first, later: later | {0: first}, SIZES, st.dictionaries(st.integers(1, 900), SIZES, max_size=2)
)
TAILS = st.sampled_from(["drop", "pad"])


@settings(max_examples=80)
@given(st.integers(12, 40), RAMPS, TAILS, st.lists(st.tuples(LAYOUTS, st.integers(0, 4)), max_size=3), LAYOUTS)
def test_steps_are_those_of_a_naive_loop_through_any_resumes(length, ramp, tail, stops, last_layout):
    expected, found, state = by_hand(length, ramp, tail, 3), [], None
    for layout, count in [*stops, (last_layout, None)]:
        loaders = ranks_of(Numbers(length), layout, state, tail=tail, epochs=None)
        found += taken(loaders, ramp, len(expected) if count is None else count)
        state = loaders[0].state_dict()
    assert found[: len(expected)] == expected
    alone = ranks_of(Numbers(length), (1, 1), state, tail=tail, epochs=None)[0]
    assert [rows_in([[batch for batch, _ in alone.inspect_step(n)]]) for n, _, _ in found] == [r for _, r, _ in found]


@given(st.integers(12, 40), RAMPS, TAILS, LAYOUTS)
def test_a_run_ends_and_its_future_can_be_seen(length, ramp, tail, layout):
    expected = by_hand(length, ramp, tail, 3)
    assert taken(ranks_of(Numbers(length), layout, tail=tail, epochs=3), ramp) == expected
    loader = ranks_of(Numbers(length), (2, 1), tail=tail, epochs=3)[0]
    steps = loader.steps(ramp)
    inspected = [[batch for batch, _ in loader.inspect_step(number)] for number, _, _ in expected]
    assert [rows_in([batches]) for batches in inspected] == [rows for _, rows, _ in expected]
    for number in (len(expected) - 1, 1):
        loader.seek(sum(map(len, inspected[:number])))
        step = next(steps)
        assert (step.number, rows_in([step.batches])) == expected[number][:2]


def test_sizes_that_do_not_fit_are_refused():
    loader = ranks_of(Numbers(40), (2, 3))[0]
    for rows, message in [
        (8, "multiple of 6"),
        ({0: 6, "1K": 9}, "multiple of 6"),
        ({"1K": 6}, "from 0 on"),
        (42, "40 rows"),
    ]:
        with pytest.raises(ss.OptionError, match=message):
            loader.steps(rows)
    with pytest.raises(ss.OptionError, match="Call steps"):
        loader.inspect_step(0)


def test_an_error_leaves_the_loader_between_steps():
    class Failing(Numbers):
        def read(self, indices, epochs):
            if self.fails and 6 in indices:
                raise OSError
            return super().read(indices, epochs)

    view = Failing(12)
    view.fails = True
    loader = ss.Loader(view, 1, shuffle=False, numpy=True)
    with pytest.raises(OSError):
        list(loader.steps(4))
    view.fails = False
    assert [rows for _, rows, _ in taken([loader], 4)] == [[5, 6, 7, 8], [9, 10, 11, 12]]


def test_the_number_goes_on_under_another_row_length(store):
    short = ss.Loader(ss.Chunks(store, 8, window=32), 2, numpy=True)
    taken([short], 8, 3)
    long = ranks_of(ss.Chunks(store, 32, window=32), (2, 1), short.state_dict())
    assert taken(long, 4, 1)[0][0] == 3


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("chats"), np.random.default_rng(0)
    with ss.Writer(path, "bytes") as writer:
        for length in random.integers(3, 30, 60):
            writer.add_tokens(random.integers(3, 259, length), np.arange(length) >= random.integers(1, length))
    return ss.open(path)


@pytest.mark.parametrize("fields", [("input_ids", "targets"), ("input_ids", "labels", "position_ids")])
def test_scored_tokens_are_those_of_the_batches(chats, store, fields):
    muted = store.mute(range(0, 300, 3)).select(range(299, 0, -2))
    views = {
        "a": ss.Packed(chats, 32, fields=fields),
        "b": ss.Chunks(muted, 32, fields=fields, cross_documents=False),
        "c": ss.Chunks(store, 32, tail="pad", fields=fields),
        "d": ss.Packed(store, 32, fields=fields, start_with_bos=True),
    }
    for view in [*views.values(), ss.Mixture(views, [1, 1, 1, 1], source_ids=True)]:
        for step in islice(ss.Loader(view, 4, tail="pad", numpy=True).steps(12), 12):
            targets = [batch["targets"] if "targets" in batch else batch["labels"][:, 1:] for batch in step.batches]
            assert step.scored_tokens == (np.array(targets) >= 0).sum()


@pytest.mark.slow
def test_the_gradient_is_the_same_however_a_step_is_divided(chats):
    import torch

    view = ss.Padded(chats, 32)

    def gradient(batch_size, world_size):
        torch.manual_seed(0)
        model = torch.nn.Embedding(259, 259).double()
        for rank in range(world_size):
            step = next(ss.Loader(view, batch_size, rank=rank, world_size=world_size).steps(8))
            for batch in step.batches:
                logits = model(batch["input_ids"]).flatten(0, 1)
                loss = torch.nn.functional.cross_entropy(logits, batch["targets"].flatten(), reduction="sum")
                (loss / step.scored_tokens).backward()
        return model.weight.grad

    torch.manual_seed(0)
    model, batch = torch.nn.Embedding(259, 259).double(), next(iter(ss.Loader(view, 8)))
    torch.nn.functional.cross_entropy(model(batch["input_ids"]).flatten(0, 1), batch["targets"].flatten()).backward()
    for layout in [(1, 1), (2, 2), (8, 1)]:
        torch.testing.assert_close(gradient(*layout), model.weight.grad)
