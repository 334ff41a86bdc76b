"""`torch.distributed.checkpoint`, when the mixture changes between saving and loading."""

from itertools import islice

import pytest
import torch.distributed.checkpoint as checkpoint

import shardstore as ss

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]

TWO, THREE = {"a": 9, "b": 1}, {"a": 4, "b": 3, "c": 3}
CHANGES = {  # the weights and the shuffle before, and after
    "nothing": ((THREE, True), (THREE, True)),
    "weights": ((TWO, True), ({"a": 1, "b": 1}, True)),
    "new source": ((TWO, True), (THREE, True)),
    "new stage": ((TWO, True), ({0: TWO, 20: {"a": 1, "b": 9}}, True)),
    "stage less": (({0: TWO, 20: {"a": 1, "b": 9}}, True), (TWO, True)),
    "source less": ((THREE, True), ({"a": 4, "b": 3}, True)),
    "no lanes": ((TWO, "lanes"), (TWO, True)),
    "lanes": ((TWO, True), (TWO, "lanes")),
}


def loader_of(store, weights, shuffle=True):
    sources = {name: ss.Chunks(store, 8) for name in weights.get(0, weights)}
    return ss.Loader(ss.Mixture(sources, weights), 10, shuffle=shuffle, epochs=None, numpy=True)


def next_rows(loader):
    return [batch["targets"].tolist() for batch in islice(loader, 4)]


class Application:
    """The usual way to save several things together."""

    def __init__(self, stateful):
        self.stateful = stateful

    def state_dict(self):
        return {"data": {"loader": self.stateful.state_dict()}, "step": 0}

    def load_state_dict(self, state):
        self.stateful.load_state_dict(state["data"]["loader"])


def carry(folder, old, new, is_partial=False):
    checkpoint.save({"run": old}, checkpoint_id=folder)
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load=is_partial)
    checkpoint.load({"run": new}, checkpoint_id=folder, planner=planner)


def outcome(loader, load):
    try:
        load()
    except (ss.StateError, checkpoint.CheckpointException):
        return "refused"
    return next_rows(loader)


@pytest.mark.parametrize("within", [lambda stateful: stateful, Application], ids=["alone", "nested"])
@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_checkpointable_does_as_load_state_dict_and_a_bare_loader_is_right_or_refuses(
    store, fresh, change, is_partial, within
):
    before, after = CHANGES[change]
    old = loader_of(store, *before)
    next_rows(old)
    direct, wrapped, bare = (loader_of(store, *after) for _ in range(3))
    expected = outcome(direct, lambda: direct.load_state_dict(old.state_dict()))
    assert (expected == "refused") == (change in ("source less", "no lanes", "lanes"))

    statefuls = within(old.checkpointable()), within(wrapped.checkpointable())
    assert outcome(wrapped, lambda: carry(fresh(), *statefuls, is_partial)) == expected
    is_refused = change in ("new source", "new stage")
    got = outcome(bare, lambda: carry(fresh(), within(old), within(bare), is_partial))
    assert got == ("refused" if is_refused else expected)


def test_a_mixture_that_once_gained_a_source(store, fresh):
    first, grown = loader_of(store, TWO), loader_of(store, THREE)
    next_rows(first)
    grown.load_state_dict(first.state_dict())
    next_rows(grown)
    wrapped, bare = loader_of(store, THREE), loader_of(store, THREE)
    carry(fresh(), grown.checkpointable(), wrapped.checkpointable())
    carry(fresh(), grown, bare, is_partial=True)
    assert next_rows(wrapped) == next_rows(bare) == next_rows(grown)


def test_a_partial_load_never_takes_the_other_form_for_a_fresh_start(store, fresh):
    old, new = loader_of(store, TWO), loader_of(store, TWO)
    with pytest.raises(ss.StateError, match="bare Loader"):
        carry(fresh(), old, new.checkpointable(), is_partial=True)
    with pytest.raises(ss.StateError, match=r"from loader\.checkpointable"):
        carry(fresh(), old.checkpointable(), new, is_partial=True)
