"""A Loader's state under `torch.distributed.checkpoint`.

That library takes a state apart into one key for each value, and loads only the keys that a fresh state has too. The
keys of a Loader's state depend on its mixture:

    loader.step    loader.of.web: data    loader.of.code: data    loader.stages.0.1.web    loader.stages.0.1.code

So a Loader without the source "code" never hears that the checkpoint has it. `Checkpointable` avoids that by having a
single key. For a bare Loader, `check_loaded_whole` compares the keys.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from shardstore.callers import calling_frame
from shardstore.errors import StateError
from shardstore.loader.state import has_stages_in_history

KEY = "shardstore"


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Checkpointable:
    """A Loader's state as one JSON text under one key."""

    def __init__(self, loader: Stateful) -> None:
        self.loader = loader

    def state_dict(self) -> dict[str, Any]:
        return {KEY: json.dumps(self.loader.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from what `state_dict` returned, here or on the Loader itself."""
        if KEY in state:
            check_loaded_whole(state)
            state = json.loads(state[KEY])
        self.loader.load_state_dict(state)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """Return the keys and values that torch takes a value apart into. It keeps a list whole if no dict is in it."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list) and any(isinstance(item, Mapping) or _parts(item) for item in value):
        return list(enumerate(value))
    return []


def _walk(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield everything within a value, under the key that torch gives it."""
    for key, part in _parts(value):
        yield f"{prefix}{key}", part
        yield from _walk(part, f"{prefix}{key}.")


def _keys_in_checkpoint(state: Mapping[str, Any]) -> set[str]:
    """Return the keys that the checkpoint has for this state, if `torch.distributed.checkpoint.load` is our caller."""
    frame = calling_frame("torch.distributed.checkpoint.state_dict_loader", "load")
    if frame is None:
        return set()
    everything = _walk(frame.f_locals.get("stateful_sd"))
    prefix = next((f"{key}." for key, value in everything if value is state), None)
    if prefix is None:
        return set()
    try:
        keys = frame.f_locals["storage_reader"].read_metadata().state_dict_metadata
    except FileNotFoundError:  # With use_collectives=False, which lists each rank's keys apart.
        return set()
    return {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}


def check_loaded_whole(state: Mapping[str, Any]) -> None:
    """Refuse a state that torch has put together from a checkpoint with other keys."""
    saved = _keys_in_checkpoint(state)
    if not saved:
        return
    if KEY in state and KEY not in saved:
        raise StateError("The checkpoint was saved from a bare Loader. Load it into one, not into checkpointable().")
    if KEY in saved and KEY not in state:
        raise StateError("The checkpoint was saved from loader.checkpointable(). Load it into that, too.")
    differing = saved ^ {key for key, value in _walk(state) if not _parts(value)}
    if has_stages_in_history(state):
        differing = {key for key in differing if not key.startswith("stages.")}
    if differing:
        raise StateError(
            f"Only one of the checkpoint and this Loader has {min(differing)!r}, so torch can't load the state whole. "
            "Load it into a Loader that is made as it was then, and give that one's state_dict() to this one's "
            "load_state_dict(). From now on, save loader.checkpointable(), which needs no such step."
        )
