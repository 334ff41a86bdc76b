"""Files and datasets in, batches of documents out.

`find` lists the sources, `read` cuts one into raw batches without looking inside the records, and `records` parses a
batch. The first two are cheap, so one process can feed many; the third runs in the workers.
"""
