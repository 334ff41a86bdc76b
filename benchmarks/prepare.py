"""Make what the benchmarks read: local tokenizer folders, and the corpus in each form. It runs in its own process,
so that its memory isn't charged to the commands that are timed."""

import json
import re

import pyarrow.parquet
import zstandard
from corpus import DATA, ensure
from vocabularies import save_all


def main() -> None:
    # Peers turn a spelled special token into its id, and shardstore doesn't, so such documents are left out.
    spelled = re.compile("|".join(map(re.escape, save_all())).encode())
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
