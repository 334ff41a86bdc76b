"""`varlen`: a packed batch's boundaries, as variable-length attention takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardstore.device import import_torch
from shardstore.errors import OptionError


def varlen(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Return `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k` for the batch as one long row.

    The running totals are int32, of the batch's own kind and device. A row's padding counts as one more sequence.
    """
    if "position_ids" not in batch:
        raise OptionError('varlen needs position ids: give the view fields=(..., "position_ids").')
    positions = batch["position_ids"].reshape(-1)
    if isinstance(positions, np.ndarray):
        totals = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
    else:
        torch = import_torch()
        totals = torch.cat([(positions == 0).nonzero()[:, 0], positions.new_tensor([len(positions)])]).int()
    longest = int((totals[1:] - totals[:-1]).max())
    return {"cu_seq_lens_q": totals, "cu_seq_lens_k": totals, "max_length_q": longest, "max_length_k": longest}
