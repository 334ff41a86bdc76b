"""A gigabyte of made-up English, whose words are about as varied as those of real web text of that size.

The benchmark's real corpus is too small to show how a tokenizer's cache copes with a million distinct words, and
repeating it would flatter any cache. Here the common words are GPT-2's, and each rare one joins two of its tokens. A
word's frequency follows Zipf's law, and falls more steeply among the rare ones.
"""

import re
from pathlib import Path

import numpy as np
import orjson
from corpus import DATA

import shardstore as ss

FOLDER = DATA / "web"
FILES, FILE_BYTES = 8, 125_000_000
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


def ensure() -> list[Path]:
    """Return the files, after writing any that are missing."""
    paths = [FOLDER / f"{number}.jsonl" for number in range(FILES)]
    if paths[-1].exists():
        return paths
    FOLDER.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    words = words_by_rank(random)
    for path in paths:
        with path.with_suffix(".tmp").open("wb") as file:
            while file.tell() < FILE_BYTES:
                ranks = draw_ranks(random, 100 + int(random.exponential(800)))
                text = f"The{''.join(words[ranks % len(words)].tolist())}."
                record = {"text": text, "id": f"{path.stem}-{file.tell()}", "score": round(5 * random.random(), 3)}
                file.write(orjson.dumps(record) + b"\n")
        path.with_suffix(".tmp").rename(path)
    return paths


if __name__ == "__main__":
    ensure()
