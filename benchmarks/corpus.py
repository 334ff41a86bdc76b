"""Make the benchmark corpus: about 125 MB of real text, with no document twice.

    python benchmarks/corpus.py              # from Debian packages, fetched with `apt-get download`
    python benchmarks/corpus.py my/*.jsonl   # or from your own files

A tokenizer's cache makes repeated text look fast, so duplicates are removed.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

DATA = Path(__file__).parent / "data"
CORPUS = DATA / "corpus.jsonl"
MANUALS = ["manpages-de", "manpages-ja", "manpages-ru", "manpages-zh"]


def read_files(root: Path, pattern: str) -> Iterator[str]:
    for path in sorted(root.rglob(pattern)):
        if path.is_file() and not path.is_symlink():
            data = path.read_bytes()
            yield (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode(errors="replace")


def unpack(package: str, folder: Path) -> Path:
    target = folder / package
    target.mkdir()
    subprocess.run(["apt-get", "download", "-qq", package], cwd=target, check=True, stderr=subprocess.DEVNULL)
    subprocess.run(["dpkg", "-x", next(target.glob("*.deb")), target], check=True)
    return target / "usr" / "share"


def debian_documents(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield (source, text), sorted by topic as real corpora often are."""
    depends = subprocess.run(["apt-cache", "depends", "linux-doc"], capture_output=True, text=True, check=True)
    kernel = depends.stdout.split("Depends:")[1].split()[0]
    for text in read_files(unpack(kernel, folder) / "doc" / kernel / "Documentation", "*.gz"):
        yield "linux", text
    for text in read_files(unpack("python3.11-doc", folder), "*.rst.txt"):
        yield "python", text
    for dictionary in read_files(unpack("dict-gcide", folder), "*.dict.dz"):
        entries = dictionary.split("\n\n")
        for start in range(0, len(entries), 20):
            yield "dictionary", "\n\n".join(entries[start : start + 20])
    for jar in read_files(unpack("fortunes", folder) / "games", "*"):
        if "\0" not in jar:
            for text in jar.split("\n%\n"):
                yield "fortunes", text
    for package in MANUALS:
        for text in read_files(unpack(package, folder) / "man", "*.gz"):
            yield package, text


def write(documents: Iterable[tuple[str, str]]) -> None:
    DATA.mkdir(exist_ok=True)
    seen: set[str] = set()
    with CORPUS.open("w", encoding="utf-8") as out:
        for source, text in documents:
            if text.strip() and text not in seen:
                seen.add(text)
                out.write(json.dumps({"text": text, "source": source}, ensure_ascii=False) + "\n")
    print(f"{CORPUS}: {len(seen):,} documents, {CORPUS.stat().st_size / 1e6:.0f} MB")


def ensure() -> Path:
    """Return the corpus, making it from the Debian packages if there is none."""
    if not CORPUS.exists():
        with tempfile.TemporaryDirectory() as folder:
            write(debian_documents(Path(folder)))
    return CORPUS


if __name__ == "__main__":
    if sys.argv[1:]:
        import shardstore as ss

        write(("own", text) for text in ss.read_documents(sys.argv[1:]))
    else:
        CORPUS.unlink(missing_ok=True)
        ensure()
