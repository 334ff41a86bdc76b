"""Fields that are kept with the documents, as Arrow tables, and conditions on them. It imports pyarrow."""
