"""`restart`, a Loader's group, and assigning to its attributes."""

import pickle
from itertools import islice
from types import SimpleNamespace

import pytest

import shardstore as ss


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """Row i is the id i + 3, and there are 48."""
    with ss.Writer(tmp_path_factory.mktemp("counting"), "bytes", bos=False, eos=False) as writer:
        writer.add_tokens(range(3, 52))
    return ss.Chunks(ss.open(writer.summary.path), 1)


def rows(batches, steps=None):
    return [row for batch in islice(batches, steps) for row in batch["input_ids"].ravel().tolist()]


def loader_of(view, batch_size=4, **options):
    return ss.Loader(view, batch_size, numpy=True, **options)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_with_restart_every_loop_has_the_same_rows(view, is_mixed):
    view = ss.Mixture({"a": view}, [1], rows=20) if is_mixed else view
    loader, expected = loader_of(view, restart=True), rows(loader_of(view))
    assert rows(loader, 2) == expected[:8]
    loader.load_state_dict(loader.state_dict())
    loader.sampler.set_epoch(3)
    assert rows(loader) == rows(loader) == rows(pickle.loads(pickle.dumps(loader))) == expected
    with pytest.raises(ss.OptionError, match="restart"):
        loader.seek(1)


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_new_loader_begins_the_run_that_its_sampler_is_told(view, epochs):
    kept = loader_of(view, 5, epochs=epochs)
    for run in range(3):
        new = loader_of(view, 5, epochs=epochs)
        new.sampler.set_epoch(run)
        assert rows(new) == rows(kept)


@pytest.mark.parametrize("shuffle", [True, "lanes"])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_new_batch_size_takes_effect_at_the_next_batch(view, shuffle, steps_before):
    seen = []
    for rank in range(2):
        loader = loader_of(view, shuffle=shuffle, rank=rank, world_size=2)
        loop = iter(loader)
        seen += rows(loop, steps_before)
        loader.batch_size = 2
        later = list(loop)
        assert {len(batch["input_ids"]) for batch in later} == {2}
        assert loader.inspect(loader.step - 1)[0]["input_ids"].tolist() == later[-1]["input_ids"].tolist()
        seen += rows(later)
    assert sorted(seen) == list(range(3, 51))


def test_a_setting_that_is_assigned_at_the_start_equals_the_argument(view):
    other = ss.Chunks(view.store, 2)
    settings = {"world_size": 3, "rank": 2, "seed": 7, "shuffle": "blocks", "tail": "pad", "epochs": 2, "view": other}
    loader = loader_of(view, 5)
    for name, value in settings.items():
        setattr(loader, name, value)
    assert rows(loader) == rows(ss.Loader(batch_size=5, numpy=True, **settings))


@pytest.mark.parametrize("name", ["seed", "shuffle", "view"])
def test_the_order_changes_only_between_epochs(view, name):
    value = {"seed": 1, "shuffle": False, "view": ss.Chunks(view.store, 1, fields=["input_ids", "targets"])}[name]
    loader = loader_of(view)
    first = rows(loader, 3)
    with pytest.raises(ss.OptionError, match="repeat some rows"):
        setattr(loader, name, value)
    assert sorted(first + rows(loader)) == list(range(3, 51))
    setattr(loader, name, value)
    assert rows(loader) == rows(loader_of(**{"view": view, name: value}, epochs=2))[48:]
    with pytest.raises(ss.OptionError, match="another seq_len or order"):
        loader.inspect(1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("batch_size", 0), ("batch_size", 49), ("rank", 1), ("epochs", 0), ("tail", "keep"), ("shuffle", "lanes")],
)
def test_a_bad_value_changes_nothing(view, name, value):
    loader = loader_of(view)
    with pytest.raises(ss.OptionError):
        setattr(loader, name, value)
    assert rows(loader) == rows(loader_of(view))


def test_what_a_views_rows_were_worked_out_from_is_fixed(view):
    packed, mixture = ss.Packed(view.store, 8), ss.Mixture({"a": view}, [1])
    for target, name in [
        (view, "seq_len"),
        (view, "stride"),
        (view, "window"),
        (packed, "seq_len"),
        (mixture, "seq_len"),
    ]:
        with pytest.raises(ss.OptionError, match="Make a new one"):
            setattr(target, name, 4)


def mesh(**places):
    """A stand-in with, for each dimension, this process's place and the size."""
    ranks, sizes = zip(*places.values())
    names = tuple(places)
    return SimpleNamespace(
        mesh_dim_names=names, ndim=len(names), size=sizes.__getitem__, get_local_rank=ranks.__getitem__
    )


def test_only_the_data_parallel_dimensions_of_a_mesh_count(view):
    loader = loader_of(view, group=mesh(pp=(1, 2), dp_replicate=(1, 2), dp_shard=(2, 3), tp=(5, 8)))
    assert (loader.rank, loader.world_size) == (5, 6)
    assert loader_of(view, group=mesh(mine=(1, 2))).rank == 1
    for unclear in (mesh(tp=(0, 2)), mesh(mine=(0, 2), tp=(0, 2)), -100):
        with pytest.raises(ss.OptionError, match=r"mesh|Mesh"):
            loader_of(view, group=unclear)
    with pytest.raises(ss.OptionError, match="either"):
        loader_of(view, group=mesh(dp=(0, 2)), rank=0)
