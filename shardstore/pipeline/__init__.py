"""From inputs to a store. `api.py` is the way in, and a build goes through these modules in this order:

divide     cut the inputs into tasks
plan       describe the build
resume     compare the plan with what the folder holds: refuse, do nothing, go on, or start afresh
schedule   hand the tasks to workers (`within_budget` does so under --max-tokens or --max-documents)
task       in a worker: read, parse, encode, write shards, and leave a receipt
collect    gather the receipts, and commit their shards
"""
