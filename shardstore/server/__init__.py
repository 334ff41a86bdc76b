"""`shardstore serve`: one read-only server, which shows stores in a browser and gives their files to trainers.

server    starts and stops it            guard     who may ask
catalog   what is served                 files     the stores' files, by range
api       the pages' questions, which overview, documents, batches and tokens answer
static/   the pages
"""
