"""Made-up English, whose words are about as varied as those of real web text.

    python benchmarks/web.py 8   # eight files, which are a gigabyte

The benchmark's real corpus is too small to show how a tokenizer's cache copes with a million distinct words, and
repeating it would flatter any cache. Here the common words are GPT-2's, and each rare one joins two of its tokens. A
word's frequency follows Zipf's law, and falls more steeply among the rare ones.
"""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import orjson
from corpus import DATA

import shardstore as ss

FOLDER = DATA / "web"
FILE_BYTES = 125_000_000
COMMON_RANKS, RARE_WORDS, COMMON_SHARE = 12_000, 4_000_000, 0.88


def words_by_rank(random: np.random.Generator) -> np.ndarray:
    pieces = [piece.decode(errors="replace") for piece in ss.load_tokenizer(DATA / "tokenizers/gpt2").all_pieces()]
    words = [piece for piece in pieces if re.fullmatch(" [A-Za-z0-9]{2,}", piece)]
    endings = [piece for piece in pieces if re.fullmatch("[a-z]{2,4}", piece)][:1500]
    stems = [word[:6] for word in words[300 : 300 + COMMON_RANKS]]
    rare = random.choice(np.array(stems, object), RARE_WORDS) + random.choice(np.array(endings, object), RARE_WORDS)
    with_punctuation = [*words[:2], ",", ".", *words[2:38], ".\n\nThe", "\u2019s", *words[38:]]
    return np.concatenate([np.array(with_punctuation, object), rare])


def draw_ranks(random: np.random.Generator, count: int) -> np.ndarray:
    common = 1.5 * (COMMON_RANKS / 1.5) ** random.random(count) - 1
    rare = COMMON_RANKS * (random.random(count) + 1e-9) ** -1.25
    return np.where(random.random(count) < COMMON_SHARE, common, rare).astype(np.int64)


def write_file(path: Path) -> None:
    words = words_by_rank(np.random.default_rng(0))
    random = np.random.default_rng([1, int(path.stem)])
    with path.with_suffix(".tmp").open("wb") as file:
        while file.tell() < FILE_BYTES:
            ranks = draw_ranks(random, 100 + int(random.exponential(800)))
            text = f"The{''.join(words[ranks % len(words)].tolist())}."
            record = {"text": text, "id": f"{path.stem}-{file.tell()}", "score": round(5 * random.random(), 3)}
            file.write(orjson.dumps(record) + b"\n")
    path.with_suffix(".tmp").rename(path)


def write_missing(count: int) -> None:
    FOLDER.mkdir(exist_ok=True)
    paths = [FOLDER / f"{number}.jsonl" for number in range(count)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_file, [path for path in paths if not path.exists()]))


if __name__ == "__main__":
    write_missing(int(sys.argv[1]))
