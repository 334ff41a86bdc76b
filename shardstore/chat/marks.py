"""The marks with which trainers say that a reply is only context. All of them become the weight 0."""

import re
from collections.abc import Iterator
from typing import Any

from shardstore.chat.messages import Message
from shardstore.errors import RecordError

# By each key, the answer that takes a reply out of the loss.
_MARKS = {
    **dict.fromkeys(["weight", "train", "training", "loss", "loss_mask", "step_loss_mask", "loss_scale"], False),
    "masked": True,
}
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LOOKS_LIKE_A_MARK = re.compile("loss|mask|train|weight|ignor|skip|supervis|learn|^labels?$", re.IGNORECASE)


def _yes_or_no(value: Any) -> bool | None:
    """Return what a mark's value says, or None if it is neither, as a fraction or a list is.

    >>> [_yes_or_no(value) for value in (0, True, "False", 1.0, 0.5, [0, 1])]
    [False, True, False, True, None, None]
    """
    if isinstance(value, str):
        return _WORDS.get(value.strip().lower())
    return bool(value) if isinstance(value, int | float) and value in (0, 1) else None


def follow_marks(message: Message) -> None:
    """Give the message the weight 0 if any mark takes it out of the loss."""
    if not isinstance(message.get("weight", 1), int | float):
        raise RecordError(f"its weight must be a number; got {message['weight']!r:.40}")
    if any(_yes_or_no(message[key]) == _MARKS[key] for key in message.keys() & _MARKS.keys()):
        message["weight"] = 0


def unfollowed_marks(message: Message) -> Iterator[str]:
    """Yield the message's keys that look like marks, but have no effect.

    >>> list(unfollowed_marks({"role": "assistant", "loss": 0, "weight": 0.5, "ignore_turn": True}))
    ['weight', 'ignore_turn']
    """
    for key, value in message.items():
        is_followed = key in _MARKS and _yes_or_no(value) is not None
        if not is_followed and _LOOKS_LIKE_A_MARK.search(str(key)):
            yield key
