"""The run that each script of this folder makes with its own trainer. test_whole_runs.py checks what they log.

A row is one token, which no other row has. The arguments are a folder, the step at which to stop, and a variant.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

import shardstore as ss

FOLDER, LAST_STEP, VARIANT = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
CHECKPOINT = FOLDER / "checkpoint"
IS_RESUMED = LAST_STEP < 0
BATCH_SIZE, EPOCHS, STEPS_BETWEEN_VALIDATIONS = 2, 4, 3


def mixture(**options):
    return ss.load_mixture(FOLDER.parent / "mix.toml", **options)


def held_out(**options):
    return ss.Chunks(ss.open(FOLDER.parent / "val"), 1, **options)


def validation_loader(**options):
    return ss.Loader(held_out(), BATCH_SIZE, shuffle=False, tail="pad", restart=True, **options)


def log(kind, ids):
    with (FOLDER / f"{kind}-{WORLD_SIZE}-{RANK}").open("a") as file:
        print(json.dumps(np.asarray(ids).ravel().tolist()), file=file)


def validate(batches):
    log("val", [np.asarray(batch["input_ids"]) for batch in batches])
