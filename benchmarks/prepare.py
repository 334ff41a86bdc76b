"""Make what the benchmarks read: local tokenizer folders, and the corpus in each form. It runs in its own process,
so that its memory isn't charged to the commands that are timed."""

import base64
import json
import re

import pyarrow.parquet
import zstandard
from corpus import DATA, ensure

import shardstore as ss
from shardstore.tokenizer.structure import PATTERNS

HUB = {
    "gpt2": "openai-community/gpt2",
    "llama3-pattern": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
}
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"


def tokenizers() -> set[str]:
    """Write each tokenizer's folder, and return the special tokens of them all."""
    special = set()
    for name, source in HUB.items():
        folder, tokenizer = DATA / "tokenizers" / name, ss.load_tokenizer(source)
        folder.mkdir(parents=True, exist_ok=True)
        for file, data in tokenizer.files().items():
            (folder / file).write_bytes(data)
        if name == "llama3-pattern":  # GPT-2's vocabulary, split as Llama 3 splits
            split = {"type": "Split", "pattern": {"Regex": PATTERNS["gpt4"]}, "behavior": "Isolated", "invert": False}
            spec = json.loads((folder / "tokenizer.json").read_bytes())
            steps = [split, spec["pre_tokenizer"] | {"use_regex": False}]
            spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
            (folder / "tokenizer.json").write_text(json.dumps(spec))
        if "gpt2" in source:
            ranks = {base64.b64encode(tokenizer.piece(i)).decode(): i for i in range(50256)}
            pattern = GPT2_PATTERN if name == "gpt2" else PATTERNS["gpt4"]
            (folder / "ranks.json").write_text(json.dumps({"pattern": pattern, "ranks": ranks}))
        (folder / "eos").write_text(str(tokenizer.special_ids["eos"]))
        special |= tokenizer.special_tokens.keys()
    return special


def main() -> None:
    # Peers turn a spelled special token into its id, and shardstore doesn't, so such documents are left out.
    spelled = re.compile("|".join(map(re.escape, tokenizers())).encode())
    data = b"".join(line for line in ensure().open("rb") if not spelled.search(line))
    (DATA / "whole.jsonl").write_bytes(data)
    (DATA / "whole.jsonl.zst").write_bytes(zstandard.compress(data))
    (DATA / "tenth.jsonl").write_bytes(b"".join(data.splitlines(True)[::10]))
    table = pyarrow.Table.from_pylist(list(map(json.loads, data.splitlines())))
    pyarrow.parquet.write_table(table, DATA / "whole.parquet")
    (DATA / "halves").mkdir(exist_ok=True)  # the peers divide their work by file
    middle = data.index(b"\n", len(data) // 2) + 1
    (DATA / "halves" / "0.jsonl").write_bytes(data[:middle])
    (DATA / "halves" / "1.jsonl").write_bytes(data[middle:])


if __name__ == "__main__":
    main()
