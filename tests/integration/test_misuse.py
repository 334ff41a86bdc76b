"""Each way in which a trainer repeats or loses rows gives a warning or an error that names the fix."""

import warnings

import pytest
import torch
from support.forked import run_ranks
from support.helpers import write
from torch.utils.data import DataLoader, IterableDataset

import shardstore as ss

pytestmark = pytest.mark.slow


@pytest.fixture
def view(store):
    return ss.Mixture({"a": ss.Chunks(store, 8)}, [1], rows=16)


def staged(store, **options):
    sources = {name: ss.Chunks(store, 8, **options) for name in "ab"}
    return ss.Mixture(sources, {0: [1, 0], 160: [0, 1]}, rows=200)


@pytest.fixture
def lightning_parts():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            return self.weight.sum()

        def predict_step(self, batch):
            return batch["input_ids"]

        validation_step = test_step = predict_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        yield lightning.Trainer(accelerator="cpu", max_steps=2, **quiet), Model()


@pytest.mark.parametrize("method", ["validate", "test", "predict"])
@pytest.mark.parametrize("wrap", [lambda loader: loader, ss.Loader.as_dataloader], ids=["bare", "dataloader"])
def test_lightning_evaluates_without_restart(lightning_parts, view, method, wrap):
    trainer, model = lightning_parts
    with pytest.warns(ss.ShardstoreWarning, match="restart=True"):
        getattr(trainer, method)(model, wrap(ss.Loader(view, 4)))
    results = getattr(trainer, method)(model, wrap(ss.Loader(view, 4, restart=True)))
    assert method != "predict" or torch.cat(results).tolist() == view.take(range(16))["input_ids"].tolist()


def test_lightning_trains_on_an_endless_loader(lightning_parts, view):
    trainer, model = lightning_parts
    with pytest.warns(ss.ShardstoreWarning, match="epochs=1"):
        trainer.fit(model, ss.Loader(view, 4, epochs=None))


class Glue(IterableDataset):
    def __init__(self, make_loader):
        self.make_loader = make_loader

    def __iter__(self):
        with warnings.catch_warnings():
            warnings.simplefilter("error", ss.ShardstoreWarning)
            yield from self.make_loader(torch.utils.data.get_worker_info())


def in_workers(make_loader):
    return list(DataLoader(Glue(make_loader), batch_size=None, num_workers=2, multiprocessing_context="fork"))


def test_a_loader_in_the_workers_of_a_dataloader(view):
    outside = ss.Loader(view, 4, rank=0, world_size=2)
    for make_loader in (lambda _: outside, lambda _: ss.Loader(view, 4)):
        with pytest.raises(ss.ShardstoreWarning, match="as_dataloader"):
            in_workers(make_loader)
    assert len(in_workers(lambda worker: ss.Loader(view, 4, rank=worker.id, world_size=2))) == 4


def test_accelerate_with_a_bare_loader(view):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = ss.Loader(view, 4)
    with pytest.warns(ss.ShardstoreWarning, match="save_state leaves it out"):
        assert accelerator.prepare(loader) is loader
    with pytest.raises(AttributeError, match="as_dataloader"):
        accelerator.skip_first_batches(loader, 1)


@pytest.mark.parametrize("taken", [0, 1, 2, 3])
def test_skipping_counts_from_the_start_of_the_run(view, taken):
    from accelerate import Accelerator

    loader = ss.Loader(view, 4)
    if taken:
        loader.seek(4 + taken)
    rest = Accelerator(cpu=True).skip_first_batches(loader.as_dataloader(lambda batch: batch and batch["targets"]), 2)
    if taken > 2:
        with pytest.raises(ss.StateError, match="Leave skip_first_batches out"):
            list(rest)
    else:
        assert torch.cat(list(rest)).tolist() == view.take(range(8, 16), epoch=int(taken > 0))["targets"].tolist()


DIVIDED_TWICE = """
import sys, warnings, torch, shardstore as ss
from accelerate import Accelerator, DataLoaderConfiguration

class Glue(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from ss.Loader(ss.Chunks(ss.open(sys.argv[1]), 8), 4)

for dispatches in (False, True):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatches))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        next(iter(accelerator.prepare(torch.utils.data.DataLoader(Glue(), batch_size=1))))
    print(*(warning.message for warning in caught))
"""


def test_accelerate_divides_a_loaders_batches_again(store, tmp_path):
    printed = run_ranks(2, write(tmp_path / "glue.py", DIVIDED_TWICE), store.path)
    assert printed.count("most rows are lost") == 3  # When it dispatches, only the first process reads.


@pytest.mark.parametrize("wrap", [lambda view: view, ss.sft_dataset], ids=["view", "sft_dataset"])
def test_a_sampler_shuffles_the_stages_away(store, wrap):
    mixture = staged(store)
    dataset = wrap(mixture)
    for epoch in [0] * 10 + [1, 0]:
        mixture.set_epoch(epoch)
        assert len(list(DataLoader(dataset, 50, collate_fn=list))) == 4
    with pytest.warns(ss.ShardstoreWarning, match="sequential"):
        list(DataLoader(dataset, 1, shuffle=True, generator=torch.Generator().manual_seed(0), collate_fn=list))


def test_the_trainers_default_sampler_shuffles_the_stages_away(store, tmp_path):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(str(tmp_path), use_cpu=True, report_to="none")
    trainer = Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=staged(store), data_collator=list)
    with pytest.warns(ss.ShardstoreWarning, match="train_sampling_strategy"):
        list(trainer.get_train_dataloader())


def test_grain_repeats_the_first_epoch(store):
    import grain

    mixture = staged(store)
    rows = grain.MapDataset.source(mixture).to_iter_dataset(grain.ReadOptions(num_threads=4, prefetch_buffer_size=16))
    assert [row["targets"].tolist() for row in rows] == mixture.take(range(200))["targets"].tolist()
    repeated = grain.MapDataset.source(staged(store)).repeat()
    with pytest.warns(ss.ShardstoreWarning, match="With Grain"):
        [repeated[index] for index in range(210)]


def test_a_mixture_that_is_told_its_epoch_may_be_read_again(view):
    view.set_epoch(0)
    first, second = (torch.cat([batch["targets"] for batch in DataLoader(view, 4)]) for _ in range(2))
    assert torch.equal(first, second)
