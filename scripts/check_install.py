"""Check an installed shardstore: build a store with the command, and read it. This needs no network.

Run it with the Python of the environment to check. scripts/test-package and cibuildwheel both do.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import shardstore as ss

TEXTS = [f"Document {number} says that {number} squared is {number**2}. Grüße, 世界!" for number in range(500)]


def shardstore(folder: Path, command: str) -> str:
    """Run the installed command, and return its warnings."""
    program = Path(sys.executable).with_name("shardstore")
    result = subprocess.run([program, *command.split()], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def check_files() -> None:
    package = Path(ss.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is a checkout, and not an install"
    assert (package / "py.typed").exists()


def check_building(folder: Path, expects_native: bool) -> None:
    (folder / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    shardstore(folder, "train-tokenizer text.jsonl -o bpe.json --vocab-size 400")
    warnings = shardstore(folder, "build text.jsonl -o store -t bpe.json")
    [build] = json.loads((folder / "store/build.json").read_text())["builds"]
    assert ("native" in build["summary"]["engines"]) == expects_native, warnings
    if not expects_native:
        assert "no C compiler" in warnings, warnings

    shardstore(folder, "build text.jsonl -o reference -t bpe.json --engine reference")
    assert (folder / "store/index.json").read_bytes() == (folder / "reference/index.json").read_bytes()


def check_reading(folder: Path) -> None:
    store = ss.open(folder / "store")
    assert store.num_documents == len(TEXTS)
    batch = next(iter(ss.Loader(ss.Packed(store, 64), 2, numpy=True)))
    assert batch["input_ids"].shape == (2, 64)
    try:
        assert store.get_batch(2, 64)[0].shape == (2, 64)
    except ss.ShardstoreError as error:
        assert not importlib.util.find_spec("torch")
        assert "`torch` extra" in str(error)


def check_serving(folder: Path) -> None:
    with ss.serve(folder / "store", port=0, quiet=True) as server:
        assert (
            ss.open(server.store_urls["store"]).documents[7].tolist() == ss.open(folder / "store").documents[7].tolist()
        )
        with urllib.request.urlopen(server.url.replace("?", "static/app.js?")) as reply:
            assert reply.headers.get_content_type() == "text/javascript"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--not-compiled", action="store_true", help="expect an install that had no compiler")
    expects_native = not parser.parse_args().not_compiled
    check_files()
    with tempfile.TemporaryDirectory() as folder:
        check_building(Path(folder), expects_native)
        check_reading(Path(folder))
        check_serving(Path(folder))
    engine = "the native engine" if expects_native else "the reference engine"
    print(f"Python {sys.version.split()[0]} built a store on {engine}, and read it.")


if __name__ == "__main__":
    main()
