"""A Loader as a real `torch.utils.data.DataLoader`, for trainers that take nothing else.

Those trainers divide a DataLoader's rows among the ranks, which the Loader has done already. Fabric and Lightning leave
one alone if its dataset is iterable, and accelerate does if it is marked as prepared.
"""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from shardstore.callers import calling_frame
from shardstore.errors import StateError


def _unchanged(batch: Any) -> Any:
    return batch


class Batches(IterableDataset):
    """A Loader's batches as a dataset."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        if skipper := calling_frame("accelerate.data_loader", "SkipDataLoader.__iter__"):
            yield from repeat(None, self._batches_skipped_already(skipper.f_locals["self"].skip_batches))
        yield from self.loader

    def _batches_skipped_already(self, to_skip: int) -> int:
        """Return how many of the batches that `skip_first_batches` drops lie before the Loader's position.

        A script usually calls that after `load_state`, which has moved the Loader past those same batches. It is then
        given as many blanks to drop.
        """
        if to_skip == 0 and self.loader.step:  # If the state is at a run's end, the script has gone on to the next.
            self.loader.sampler.set_epoch(self.loader.epoch + 1)
        taken = self.loader.steps_into_run()
        if to_skip < taken:
            raise StateError(
                f"skip_first_batches would go on from batch {to_skip:,}, and the loaded state is at batch {taken:,}. "
                "Leave skip_first_batches out: load_state has moved the loader already."
            )
        return taken


class LoaderAsDataLoader(DataLoader):
    """It has the arguments of any DataLoader, because Lightning makes it anew from its attributes."""

    _is_accelerate_prepared = True
    use_stateful_dataloader = True  # With this, accelerate's save_state and load_state include it.

    def __init__(self, dataset: Batches, **options: Any) -> None:
        super().__init__(dataset, **options)
        self.sampler.set_epoch = dataset.loader.sampler.set_epoch
        # These are no methods, because Fabric's wrapper takes over only an instance's own attributes.
        checkpointable = dataset.loader.checkpointable()
        self.state_dict = checkpointable.state_dict
        self.load_state_dict = checkpointable.load_state_dict

    def __iter__(self) -> Iterator[Any]:
        return map(self.collate_fn, self.dataset.loader)


def dataloader_of(loader: Any, collate_fn: Callable[[Any], Any] | None) -> DataLoader:
    return LoaderAsDataLoader(Batches(loader), batch_size=None, collate_fn=collate_fn or _unchanged)
