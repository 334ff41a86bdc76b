"""The same records in each form that people save them in."""

import bz2
import csv
import gzip
import io
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from support.helpers import jsonl, real_texts

TEXTS = real_texts(40, 80)
RECORDS = [{"id": i, "text": text, "url": f"u{i}"} for i, text in enumerate(TEXTS)]


def table(delimiter=",", above=(), records=RECORDS):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([*above, list(records[0]), *(row.values() for row in records)])
    return out.getvalue()


def columnar(open_writer, data=None):
    data, sink = pa.Table.from_pylist(RECORDS) if data is None else data, pa.BufferOutputStream()
    with open_writer(sink, data.schema) as writer:
        for batch in data.to_batches(7):
            writer.write(batch)
    return sink.getvalue().to_pybytes()


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=30)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return compressor.compress(data) + compressor.flush()


LINES = jsonl(RECORDS)
COMPRESSORS = {"gzip": gzip.compress, "zstd": zstandard.compress, "xz": lzma.compress, "bzip2": bz2.compress}
FORMS = {
    "a.jsonl": LINES,
    "no extension": LINES,
    "UPPER [1].JSONL": LINES,
    "bom.jsonl": b"\xef\xbb\xbf" + LINES,
    "crlf and blanks.jsonl": b"\r\n" + LINES.replace(b"\n", b"\r\n \r\n"),
    "unended.jsonl": LINES[:-1],
    "utf16.jsonl": LINES.decode().encode("utf-16"),
    "unmarked utf16.jsonl": LINES.decode().encode("utf-16-be"),
    "lines.json.gz": gzip.compress(LINES),
    "old mac.jsonl": LINES.replace(b"\n", b"\r"),
    "unended.arrow": columnar(pa.ipc.new_stream)[:-8],
    "comments.csv": "# Exported: May 14, 2020\n# Source: X\n" + table(records=[{"text": text} for text in TEXTS]),
    "comments and body.csv": "# Exported\n" + table(records=[{"body": text} for text in TEXTS]),
    "one column with a title.csv": table(above=[["My export"], []], records=[{"text": text} for text in TEXTS]),
    "commented header.csv": "# Exported\n#" + table(records=[{"n": 1, "body": text} for text in TEXTS]),
    "nan.jsonl": LINES.replace(b'"id": 3,', b'"id": NaN,'),
    "long.jsonl.zst": long_window(LINES),
    "skippable.zst": b"\x50\x2a\x4d\x18\2\0\0\0hi" + zstandard.compress(LINES),
    "array.json": json.dumps(RECORDS),
    "pretty.json": json.dumps(RECORDS, indent=2),
    "array named lines.jsonl": json.dumps(RECORDS, indent=2),
    "strings.json": json.dumps(TEXTS),
    "objects.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "a.csv": table(),
    "semicolons.csv": "\ufeff" + table(";"),
    "spaced.csv": "id, text\n" + "".join('1, "{}"\n'.format(text.replace('"', '""')) for text in TEXTS),
    "hint.csv": "sep=|\r\n" + table("|"),
    "title.csv": table(above=[["Export of 3 May"], []]),
    "padded title.csv": table(";", above=[["Text", "", ""], ["", "", ""]]),
    "one column.csv": table(records=[{"Text": text} for text in TEXTS]),
    "only string.csv": table(records=[{"n": i, "body": text} for i, text in enumerate(TEXTS)]),
    "a.tsv": table("\t"),
    "excel.csv": table("\t").encode("utf-16"),
    "a.parquet": columnar(pq.ParquetWriter),
    "parquet by content.bin": columnar(pq.ParquetWriter),
    "a.parquet.gz": gzip.compress(columnar(pq.ParquetWriter)),
    "file.arrow": columnar(pa.ipc.new_file),
    "stream.arrow": columnar(pa.ipc.new_stream),
    "dictionary.arrow": columnar(pa.ipc.new_stream, pa.table({"body": pa.array(TEXTS).dictionary_encode()})),
}
FORMS |= {f"{name} members.jsonl": pack(LINES[:999]) + pack(LINES[999:]) for name, pack in COMPRESSORS.items()}
