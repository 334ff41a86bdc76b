"""The fastest peers: bare loops that write ids and an EOS for each document, with no index, checksum or fsync.

python benchmarks/loops.py tokenizers1|gigatoken|gigatoken_processes TOKENIZER_FOLDER EOS OUTPUT PART...
"""

import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np


def dtype_for(eos: int) -> type:
    """Among the benchmark's vocabularies, only Llama 3's needs int32, and its EOS is among its last ids."""
    return np.uint16 if eos < 1 << 16 else np.int32


def write_part(folder: Path, eos: int, output: Path, part: Path) -> None:
    import orjson
    import tokenizers

    tokenizers.set_max_threads(1)
    compiled = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    dtype = dtype_for(eos)
    end = dtype(eos).tobytes()
    with part.open("rb") as lines, (output / f"{part.stem}.ds").open("wb", 1 << 20) as out:
        for line in lines:
            ids = compiled.encode(orjson.loads(line)["text"], add_special_tokens=False).ids_dlpack
            out.write(np.from_dlpack(ids).astype(dtype).tobytes() + end)


def tokenizers1(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    """One process for each core."""
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(partial(write_part, folder, eos, output), parts, 1)


def gigatoken(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    """Its own reader of JSONL, on its own threads."""
    import gigatoken

    tokenizer = gigatoken.Tokenizer(str(folder / "tokenizer.json"))
    dtype = dtype_for(eos)
    end = dtype(eos).tobytes()
    for part in parts:
        rows = tokenizer.encode_files(gigatoken.JsonlFileSource([str(part)], field="text")).layout
        ids, offsets = np.asarray(rows.content.data).astype(dtype, copy=False).data, rows.offsets.data.tolist()
        with (output / f"{part.stem}.ds").open("wb", 1 << 20) as out:
            for start, stop in zip(offsets, offsets[1:]):
                out.write(ids[start:stop])
                out.write(end)


def gigatoken_processes(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    """One process for each core, so that the writing is parallel too."""
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        pool.map(partial(gigatoken, folder, eos, output), [parts[core::cores] for core in range(cores)], 1)


if __name__ == "__main__":
    peer, folder, eos, output, *parts = sys.argv[1:]
    Path(output).mkdir(parents=True)
    loop = {loop.__name__: loop for loop in (tokenizers1, gigatoken, gigatoken_processes)}[peer]
    loop(Path(folder), int(eos), Path(output), list(map(Path, parts)))
