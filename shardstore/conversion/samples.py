"""Fixed MaskedLM samples as JSONL, for scripts that read files and not views."""

from collections import Counter
from typing import Any

import numpy as np
import orjson

from shardstore.checks import check_int
from shardstore.format.serialize import json_bytes
from shardstore.order import hash64, permute
from shardstore.storage.disk import remove_drafts, scratch_name, write_atomically
from shardstore.views.masked import PAIR_LABELS, MaskedLM
from shardstore.write.folder import Folder

_STEP = 1024


def _use_legacy_fields(batch: dict[str, np.ndarray], pairs: str | None) -> None:
    """Rename the batch's labels to `mlm_labels` and `nsp_label` or `sop_label`, and flip the pair's label."""
    batch["mlm_labels"] = batch.pop("labels")
    if pairs:
        batch[f"{pairs}_label"] = 1 - batch.pop(PAIR_LABELS[pairs])


def write_samples(view: MaskedLM, output: str, max_samples: int | None, *, legacy: bool) -> dict[str, Any]:
    """Write samples.jsonl and stats.json, and return the stats. Fewer samples than rows are a seeded choice."""
    count = len(view) if max_samples is None else min(check_int("--max-samples", max_samples), len(view))
    folder = Folder(output)
    token_counts = Counter[str]()
    unknown_id = view.store.reader.special_ids.get("unk", -1)
    markers = 3 if view.pairs else 2  # CLS, and a SEP after each segment
    with folder.wrapping_os_errors():
        folder.path.mkdir(parents=True, exist_ok=True)
        remove_drafts(folder.path, "samples.jsonl")
        remove_drafts(folder.path, "stats.json")
        scratch = scratch_name(folder.path / "samples.jsonl")
        try:
            with scratch.open("wb") as file:
                for start in range(0, count, _STEP):
                    indices = np.arange(start, min(start + _STEP, count))
                    if count < len(view):
                        indices = permute(indices, len(view), hash64(view.seed))
                    batch = view.take(indices)
                    original = np.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])
                    token_counts["real"] += int(batch["attention_mask"].sum()) - markers * len(indices)
                    token_counts["unknown"] += int((original == unknown_id).sum())
                    token_counts["trimmed"] += int(view.trimmed(indices).sum())
                    if legacy:
                        _use_legacy_fields(batch, view.pairs)
                    for values in zip(*(column.tolist() for column in batch.values())):
                        file.write(orjson.dumps(dict(zip(batch, values)), option=orjson.OPT_APPEND_NEWLINE))
            scratch.replace(folder.path / "samples.jsonl")
        finally:
            scratch.unlink(missing_ok=True)
        stats = {
            "records": count,
            "task": f"mlm+{view.pairs}" if view.pairs else "mlm",
            "seq_len": view.seq_len,
            "mask_prob": view.mask_prob,
            "seed": view.seed,
            "trimmed_share": token_counts["trimmed"] / max(token_counts["trimmed"] + token_counts["real"], 1),
            "coverage": 1 - token_counts["unknown"] / max(token_counts["real"], 1),
        }
        write_atomically(folder.path / "stats.json", json_bytes(stats))
    return stats
