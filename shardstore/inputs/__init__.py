"""Files and datasets in, batches of documents out, in three steps:

1. `find` lists the sources. `folders` chooses among the files of a folder or an archive.
2. `read` cuts one source into raw batches. For JSONL, plain text, Parquet and Arrow it doesn't look inside the
   records, so one process can read for several workers. CSV and JSON arrays must be parsed in order to be cut.
3. `parse` checks a raw batch and gives its documents. It runs in the workers.
"""
