"""What many tests need: real text, small stores, and ways to look at what was written."""

import gzip
import io
import json
import socket
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from functools import cache
from pathlib import Path

import numpy as np

import shardstore as ss
from shardstore.format.idx import idx_bytes
from shardstore.format.index import Framing, Index, Shard, Split
from shardstore.format.serialize import checksum

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
ROBERTA, XLMR = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
PYTHIA, FLAN_T5 = "EleutherAI/pythia-70m", "google/flan-t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = [sys.executable, "-m", "shardstore"]
SCRIPTS = [
    "The tide came in before we'd finished, and I'M told it's 12,345.67 metres wide.",
    "Zwölf Boxkämpfer grüßen die Straße; naïve café, cafe\u0301.",
    "駅の近くに新しい本屋ができました。コーヒーも飲めます。",
    "Вчера шёл снег, а сегодня тепло. Ὀδυσσεύς. שלום עולם. مرحبا بالعالم.",
    "नमस्ते दुनिया สวัสดีชาวโลก 안녕하세요 🦊👩‍🔬",
    "def f(x):\r\n\treturn x  # two spaces\n\n\n   ",
]


@cache
def real_texts(count=300, size=600):
    """Distinct pieces of Python's library, and some lines in other scripts."""
    pieces = dict.fromkeys(SCRIPTS)
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text, start = path.read_text("utf-8", "replace"), 0
        while start < len(text) and len(pieces) < count:
            stop = start + 1 + len(pieces) * 7919 % (2 * size)
            if piece := text[start:stop].strip():
                pieces[piece] = None
            start = stop
    return list(pieces)[:count]


def jsonl(records):
    rows = ({"text": record} if isinstance(record, str) else record for record in records)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode() if isinstance(data, str) else jsonl(data))
    return path


def build(inputs, output, tokenizer="bytes", **options):
    return ss.build(inputs, output, tokenizer, progress=False, **options)


def documents_of(*inputs, **options):
    return list(ss.read_documents(inputs, **options))


def archive_of(files, kind):
    """The bytes of a "zip", a "tar" or a "tar.gz"."""
    out = io.BytesIO()
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    if kind == "zip":
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return out.getvalue()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue() if kind == "tar" else gzip.compress(out.getvalue(), 1, mtime=0)


def store_of(path, texts, tokenizer="bytes", **options):
    with ss.Writer(path, tokenizer, **options) as writer:
        writer.add_texts(texts)
    return ss.open(path)


def byte_ids(text):
    return [1, *(byte + 3 for byte in text.encode()), 2]


def documents(store):
    return [ids.tolist() for ids in store.documents]


def texts_of(path, split="train"):
    store = ss.open(path, split)
    return [store.tokenizer.decode(ids, skip_special=True) for ids in store.documents]


def contents(folder, without=()):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in without)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(processes, script, *arguments):
    launch = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, *launch, f"--nproc-per-node={processes}", script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    return result.stdout


def sparse_store(folder, shards, tokens, first_document=0):
    """A store of zeros that takes no disk, in documents of up to 2^30 tokens. A large one has no true checksums."""
    (folder / "train").mkdir(parents=True)
    lengths = np.diff(sorted({first_document, *range(0, tokens, 1 << 30), tokens}))
    idx = idx_bytes(np.dtype("<u2"), lengths, np.ones(len(lengths), int))
    checksums = {"bin": checksum(bytes(2 * tokens)) if tokens < 1 << 20 else "", "idx": checksum(idx)}
    entries = []
    for number in range(shards):
        entries.append(Shard(f"train/{number:08d}-0.bin", tokens, len(lengths), len(lengths), checksums))
        with (folder / entries[-1].path).open("wb") as file:
            file.truncate(2 * tokens)
        (folder / entries[-1].file("idx")).write_bytes(idx)
    split = Split(shards * tokens, shards * len(lengths), None, None, shards=entries)
    index = Index("uint16", 1 << 16, None, Framing([], []), splits={"train": split})
    write(folder / "index.json", json.dumps(as_of_release_1(json.loads(index.to_bytes()))))  # which had no .sums
    return folder


def as_of_release_1(index):
    """The contents of an index.json, without the keys that version 0.1.0 drops."""
    del index["checksum"]
    for shard in (shard for split in index["splits"].values() for shard in split["shards"]):
        shard.pop("has", None)
    return index
