"""A Transform changes the rows of a view, and nothing else about it."""

import itertools
import json
import pickle

import numpy as np
import pytest
from support.helpers import DATA

import shardstore as ss


class Marked(ss.Transform):
    """Each row is reversed, and then starts with its index and its epoch."""

    def transform(self, batch, indices, epochs):
        batch["input_ids"] = batch["input_ids"][:, ::-1]
        batch["input_ids"][:, :2] = np.stack([indices, epochs], 1)
        return batch


def mixture(store, wrap=lambda view: view, seq_len=8, weights=None, **options):
    sources = {
        "a": wrap(ss.Chunks(store, seq_len, **options)),
        "b": ss.Chunks(store.select([3, 4]), seq_len, **options),
    }
    return ss.Mixture(sources, weights or {0: [1, 3], 20: [2, 1]}, rows=50)


def targets(loader, steps=40):
    return [batch["targets"].tolist() for batch in itertools.islice(loader, steps)]


PAIRS = {  # A view with no transform, and the same with one.
    "plain": lambda store, **options: (view := ss.Chunks(store, 8, **options), Marked(view)),
    "twice": lambda store, **options: (view := ss.Chunks(store, 8, **options), Marked(Marked(view))),
    "around a mixture": lambda store, **options: (view := mixture(store, **options), Marked(view)),
    "within a mixture": lambda store, **options: (mixture(store, **options), mixture(store, Marked, **options)),
}


def test_rows_are_the_parents_as_changed(store):
    chunks = ss.Chunks(store, 8)
    rows = Marked(chunks).take([5, 0], epoch=3)
    assert rows["input_ids"][:, :2].tolist() == [[5, 3], [0, 3]]
    assert rows["input_ids"][:, 2:].tolist() == chunks.take([5, 0])["input_ids"][:, 5::-1].tolist()


def test_the_epoch_reaches_the_transform_and_a_mixture_within_it(store):
    view = pickle.loads(pickle.dumps(Marked(mixture(store))))
    view.set_epoch(2)
    assert view[7]["targets"].tolist() == mixture(store).take([7], epoch=2)["targets"][0].tolist()
    epochs = {batch["input_ids"][0, 1] for batch in ss.Loader(Marked(ss.Packed(store, 512)), 4, epochs=2, numpy=True)}
    assert epochs == {0, 1}


@pytest.mark.parametrize("shuffle", [True, "lanes"])
@pytest.mark.parametrize("kind", PAIRS)
def test_the_order_the_documents_and_a_resume_are_the_parents(store, kind, shuffle):
    def loader_of(view):
        return ss.Loader(view, 4, shuffle=shuffle, epochs=None, tail="pad", numpy=True)

    bare, wrapped = PAIRS[kind](store)
    loader, resumed = loader_of(wrapped), loader_of(wrapped)
    assert targets(loader) == targets(loader_of(bare))
    assert loader.inspect(7)[1] == loader_of(bare).inspect(7)[1]
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    np.testing.assert_equal(next(iter(resumed)), loader.inspect(40)[0])
    with pytest.raises(ss.StateError, match="Marked of"):
        loader_of(bare).load_state_dict(loader.state_dict())
    with pytest.raises(ss.StateError, match="Marked of"):
        resumed.load_state_dict(loader_of(bare).state_dict())


@pytest.mark.parametrize("is_within", [False, True])
def test_a_mixture_resumes_with_other_weights_and_another_length(store, is_within):
    def resumed_targets(wrap):
        def loader_of(seq_len, weights):
            view = mixture(store, wrap if is_within else lambda view: view, seq_len, weights, window=16)
            return ss.Loader(view if is_within else wrap(view), 1, numpy=True)

        short, long = loader_of(4, [1, 1]), loader_of(16, [3, 1])
        targets(short, 5)
        long.load_state_dict(short.state_dict())
        return targets(long), long.passes()

    assert resumed_targets(Marked) == resumed_targets(lambda view: view)


def test_it_may_have_other_fields_and_another_length(store):
    class Doubled(ss.Transform):
        fields = ("twice",)

        def transform(self, batch, indices, epochs):
            return {"twice": batch["input_ids"].repeat(2, axis=1)}

    view = Doubled(ss.Chunks(store, 4), seq_len=8)
    assert next(iter(ss.Loader(view, 1, shuffle=False)))["twice"].tolist() == [store.tokens[:4].repeat(2).tolist()]
    with pytest.raises(ss.OptionError, match=r"Doubled\.transform must give 'other'"):
        Doubled(ss.Chunks(store, 4), fields=["other"])[0]


def test_a_mixture_checks_the_tokenizer_behind_a_transform_and_within_an_own_view(store):
    class Wrapper(ss.View):
        def __init__(self, chunks):
            self.chunks, self.seq_len, self.fields = chunks, chunks.seq_len, chunks.fields

        def __len__(self):
            return len(self.chunks)

        def read(self, indices, epochs):
            return self.chunks.take(indices)

    chunks, other = ss.Chunks(store, 8), ss.Chunks(ss.open(DATA / "version-1/sentences"), 8)
    with pytest.raises(ss.OptionError, match="same tokenizer"):
        ss.Mixture({"a": chunks, "b": Marked(other)}, [1, 1])
    with pytest.warns(ss.ShardstoreWarning, match="one tokenizer. Check those of b"):
        ss.Mixture({"a": chunks, "b": Wrapper(other)}, [1, 1])
    ss.Mixture({"a": chunks, "b": Wrapper(chunks)}, [1, 1])
    with pytest.raises(ss.OptionError, match="no Mixture"):
        ss.Mixture({"a": Marked(mixture(store))}, [1])


def test_an_sft_dataset_and_its_copies_follow_the_epoch(store):
    view = mixture(store)
    dataset = ss.sft_dataset(view).select(range(20))
    for epoch in range(3):
        view.set_epoch(epoch)
        assert dataset[:]["input_ids"] == view.take(range(20), epoch)["input_ids"].tolist()
