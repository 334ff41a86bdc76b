"""The data tools' ways from JSONL to token files, each with two workers and as its own docs or scripts go about it.

python benchmarks/writers.py PEER TOKENIZER_FOLDER EOS OUTPUT PART...   # write
python benchmarks/writers.py digest OUTPUT                              # hash the ids that were written
"""

import json
import multiprocessing
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np

WORKERS = 2


@cache
def reference(folder: Path):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@cache
def tiktoken_encoding(folder: Path):
    import base64

    import tiktoken

    saved = json.loads((folder / "ranks.json").read_text())
    ranks = {base64.b64decode(piece): rank for piece, rank in saved["ranks"].items()}
    return tiktoken.Encoding("local", pat_str=saved["pattern"], mergeable_ranks=ranks, special_tokens={})


def nanogpt(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    """datasets.map with tiktoken, and then a memmap filled in 1,024 slices."""
    import datasets

    encoding = tiktoken_encoding(folder)

    def tokenize(row: dict) -> dict:
        ids = [*encoding.encode_ordinary(row["text"]), eos]
        return {"ids": ids, "len": len(ids)}

    files, cache_folder = list(map(str, parts)), str(output / "cache")
    rows = datasets.Dataset.from_json(files, cache_dir=cache_folder, num_proc=WORKERS)
    rows = rows.map(tokenize, remove_columns=rows.column_names, num_proc=WORKERS)
    out, at = np.memmap(output / "train.bin", np.uint16, "w+", shape=(int(np.sum(rows["len"], dtype=np.uint64)),)), 0
    slices = min(1024, len(rows))
    for number in range(slices):
        ids = np.concatenate(rows.shard(slices, number, contiguous=True).with_format("numpy")[:]["ids"])
        out[at : at + len(ids)] = ids
        at += len(ids)
    out.flush()


def datatrove(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    marker = reference(folder).id_to_token(eos)
    write = DocumentTokenizer(str(output), str(folder / "tokenizer.json"), eos_token=marker, shuffle_documents=False)
    steps = [JsonlReader(str(parts[0].parent)), write]
    LocalPipelineExecutor(steps, tasks=len(parts), workers=WORKERS, logging_dir=str(output / "logs")).run()


def encode_line(folder: Path, eos: int, line: str) -> list[int]:
    return [*reference(folder).encode(json.loads(line)["text"], add_special_tokens=False).ids, eos]


def megatron(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    """A pool of encoders that feeds one IndexedDatasetBuilder, as in preprocess_data.py."""
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(str(output / "train.bin"), dtype=np.uint16)
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        for part in parts:
            with part.open(encoding="utf-8") as lines:
                for ids in pool.imap(partial(encode_line, folder, eos), lines, 32):
                    builder.add_document(ids, [len(ids)])
    builder.finalize(str(output / "train.idx"))


def litdata_items(folder: Path, eos: int, part: str):
    with open(part, encoding="utf-8") as lines:
        for line in lines:
            yield np.array(encode_line(folder, eos, line), np.uint16)


def litdata(folder: Path, eos: int, output: Path, parts: list[Path]) -> None:
    import litdata

    litdata.optimize(
        partial(litdata_items, folder, eos),
        list(map(str, parts)),
        str(output),
        chunk_bytes="64MB",
        num_workers=WORKERS,
        item_loader=litdata.TokensLoader(),
        reorder_files=False,
        keep_data_ordered=True,
    )


def digest(output: Path) -> str:
    import xxhash

    hasher = xxhash.xxh3_64()
    chunks = sorted(output.glob("chunk-*.bin"), key=lambda path: list(map(int, path.stem.split("-")[1:])))
    for chunk in chunks:  # litdata: a count, that many offsets and one more, then the ids
        data = chunk.read_bytes()
        hasher.update(data[4 * (int.from_bytes(data[:4], "little") + 2) :])
    for path in sorted([*output.glob("train.bin"), *output.glob("*.ds"), *output.glob("train/*.bin")]):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


if __name__ == "__main__":
    if sys.argv[1] == "digest":
        print(digest(Path(sys.argv[2])))
    else:
        peer, folder, eos, output, *parts = sys.argv[1:]
        Path(output).mkdir(parents=True)
        writer = {write.__name__: write for write in (nanogpt, datatrove, megatron, litdata)}[peer]
        writer(Path(folder), int(eos), Path(output), list(map(Path, parts)))
