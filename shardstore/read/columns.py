"""`store.columns`: a pyarrow dataset over local Parquet files.

A local shard's own file serves as it is. In a bucket, for a selection, or for a shard that lacks a column, a file is
made in the cache first. Arrow could read through a file system in Python, but a scan that is left unfinished, as
`head` leaves one, then hangs the program at its exit.
"""

from pathlib import Path
from typing import Any

import pyarrow.dataset
import pyarrow.fs

from shardstore.cache import cache_folder
from shardstore.columns.tables import parquet_bytes, schema_text
from shardstore.errors import StoreError
from shardstore.format.metadata import read_metadata_file
from shardstore.format.serialize import checksum, json_bytes
from shardstore.read.split import SplitReader
from shardstore.storage.disk import read_json, write_atomically


def _cached_file(reader: SplitReader, documents: range, folder: Path) -> str:
    """Return the path of a file with these documents' columns. Its checksum is kept beside it."""
    path = folder / f"{documents.start:015d}.parquet"
    note = path.with_suffix(".checksum")
    try:
        if not path.exists() or checksum(path.read_bytes()) != read_json(note):
            data = parquet_bytes(reader.metadata.columns(reader.stored_numbers(documents)))
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
            write_atomically(note, json_bytes(checksum(data)), sync=False)
    except OSError as error:
        raise StoreError(f"Can't write the columns to {folder}: {error.strerror}. Set SHARDSTORE_CACHE.") from None
    return str(path)


def _own_file(reader: SplitReader, shard: int) -> str:
    name = reader.metadata.columns_file(shard)
    read_metadata_file(reader.storage, name)  # It raises if the file doesn't match its checksum.
    return reader.storage.locate(name)


def dataset_of(reader: SplitReader) -> Any:
    metadata = reader.metadata
    if not metadata.has_columns:
        return None
    metadata.warn_of_missing_columns()
    schema = metadata.schema()
    key = checksum(json_bytes([reader.contents.split.fingerprint, metadata.stems, metadata.files]))
    is_in_place, whole_schema = reader.chosen is None and not reader.stream.is_remote, schema_text(schema)
    paths = []
    for number, documents in enumerate(reader.batches_of_documents()):
        if is_in_place and metadata.files[number].schema == whole_schema:
            paths.append(_own_file(reader, number))
        else:
            paths.append(_cached_file(reader, documents, cache_folder() / "columns" / key))
    checked = pyarrow.dataset.ParquetFileFormat(page_checksum_verification=True)
    return pyarrow.dataset.FileSystemDataset.from_paths(paths, schema, checked, pyarrow.fs.LocalFileSystem())
