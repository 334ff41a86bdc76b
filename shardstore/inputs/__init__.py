"""Turn files and datasets into batches of documents, in three steps.

1. `find/` lists the sources, and chooses among the files of a folder or an archive. `slices.py` cuts a large source
   into slices that workers can read independently.
2. `read.py` cuts one source into raw batches, through the reader of its format in `formats/`. For JSONL, plain text,
   Parquet and Arrow it doesn't look inside the records, so one process can read for several workers. CSV and JSON
   arrays must be parsed in order to be cut.
3. `parse/` checks a raw batch and gives its documents. It runs in the workers.
"""
