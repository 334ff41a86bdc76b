"""`StoreDataLoader`: a data loader for torchtitan 0.4, over a store or a mixture's file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torchtitan.components.data.collators import TextCollator
from torchtitan.components.data.dataset import TextSequence
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import DatasetBuildContext

from shardstore.checks import check_choice
from shardstore.errors import OptionError
from shardstore.loader import Loader
from shardstore.read.open import open as open_store
from shardstore.views.base import View
from shardstore.views.mixture_file import VIEWS, load_mixture

__all__ = ["StoreDataLoader"]

_FIELDS = ("input_ids", "targets", "position_ids", "attention_mask")


class StoreDataLoader(BaseDataLoader):
    """Rows of torchtitan's `max_context_length`, which resume on any number of data-parallel ranks."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        path: str
        """A store, or the .toml file of a mixture."""
        split: str = "train"
        """The split of a store. A mixture's file names its own."""
        view: str = "chunks"
        """How a store is cut into rows: chunks, packed or padded. A mixture's file names its own."""
        shuffle: str = "rows"
        """The order: rows, blocks, lanes or none."""
        seed: int = 0
        repeat: bool = True
        """Whether it never ends. The validator turns this off to read every row once."""

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        tokenizer: Any,
        max_context_length: int,
        num_tokens_per_microbatch: int,
        **unused: Any,
    ) -> None:
        batch_size, spare_tokens = divmod(num_tokens_per_microbatch, max_context_length)
        if spare_tokens:
            raise OptionError(
                f"A microbatch of {num_tokens_per_microbatch:,} tokens is no whole number of rows. Make it a multiple "
                f"of max_context_length, which is {max_context_length:,}."
            )
        check_choice("shuffle", config.shuffle, ("rows", "blocks", "lanes", "none"))
        shuffles: dict[str, bool | str] = {"rows": True, "none": False}
        self.loader = Loader(
            _view_of(config, max_context_length),
            batch_size,
            shuffle=shuffles.get(config.shuffle, config.shuffle),
            seed=config.seed,
            epochs=None if config.repeat else 1,
            tail="drop" if config.repeat else "pad",
            rank=dp_rank,
            world_size=dp_world_size,
            numpy=True,
        )
        self._checkpointable = self.loader.checkpointable()
        self.max_num_documents = config.max_num_documents
        context = DatasetBuildContext(
            tokenizer=tokenizer,
            max_context_length=max_context_length,
            num_tokens_per_microbatch=num_tokens_per_microbatch,
            read_options=None,
            num_mtp_layers=config.num_mtp_layers,
        )
        self._collate = TextCollator.Config().build(context=context)

    def __iter__(self) -> Iterator[Any]:
        for batch in self.loader:
            is_real = batch["attention_mask"] > 0  # The collator puts all the padding at the end.
            positions = batch["position_ids"][is_real]
            self._check_documents(int((positions == 0).sum()))
            tokens = TextSequence(
                input_ids=batch["input_ids"][is_real], labels=batch["targets"][is_real], positions=positions
            )
            yield self._collate([tokens])

    def _check_documents(self, count: int) -> None:
        if self.max_num_documents is not None and count > self.max_num_documents:
            raise OptionError(
                f"The microbatch of step {self.loader.step - 1:,} has {count:,} documents, and max_num_documents is "
                f"{self.max_num_documents:,}. Raise that, and resume from the last checkpoint."
            )

    def state_dict(self) -> dict[str, Any]:
        return self._checkpointable.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._checkpointable.load_state_dict(state_dict)


def _view_of(config: StoreDataLoader.Config, seq_len: int) -> View:
    if str(config.path).endswith(".toml"):
        if (config.split, config.view) != ("train", "chunks"):
            raise OptionError(f"Give the split and the view of each source in {config.path}, and not in the Config.")
        return load_mixture(config.path, seq_len=seq_len, fields=_FIELDS)
    check_choice("view", config.view, tuple(VIEWS))
    view, _ = VIEWS[config.view]
    return view(open_store(config.path, config.split), seq_len, fields=_FIELDS)
