"""Build a store from inputs. Start at `build`, in api.py.

A build goes through these modules in order:

    divide          finds the inputs, and cuts them into tasks
    plan            records everything that decides the store's bytes
    resume          compares the plan with what the output holds, and refuses, does nothing, resumes or starts afresh
    worker_choice   starts threads or processes
    schedule        hands the tasks to those workers, and stops at --max-tokens or --max-documents
    task            runs in a worker: it writes a task's shards, and leaves a receipt so that a later run can skip them
    collect         joins the receipts, and commits their shards

Within a task, `task._write_part` takes a document from a line of JSONL to a shard:

    inputs/read.py       reads about a megabyte of whole lines                    RawBatch
    inputs/parse/        takes the text out of each line, and checks it           DocumentBatch
    pipeline/encoders/   turns the texts into ids, and adds BOS and EOS           DocumentBatch with a TokenBatch
    write/splits.py      sends each document to the train or the val split
    write/shards.py      appends its ids to a .bin, and its length to the .idx
"""
