/* A split's mapped files, as Python has laid them out in read/stream.py. */

#pragma once

#include "common.h"

typedef enum { IDS, MASK, SUMS } FileKind;

typedef struct {
    int64_t first_bit; /* of its blocks, in `checked`; -1 if the shard has no such file */
    int64_t first_sum; /* of its blocks, in the .sums */
    int64_t key;       /* with which those were XORed */
} FileLayout;

typedef struct {
    int64_t header; /* bytes before the ids */
    FileLayout files[2];
} ShardLayout;

typedef struct {
    const int64_t *edges; /* Shard i holds the tokens from edges[i] to edges[i + 1]. */
    const ShardLayout *layouts;
    size_t shard_count;
    size_t id_size;          /* 2 for uint16, 4 for int32 or 8 for int64 */
    uint8_t *checked[2];     /* by kind of file, a bit for each block that has been checked */
    size_t checked_sizes[2]; /* 0 if none need be */
    Text (*file)(void *context, FileKind kind, size_t shard); /* Its `bytes` is NULL if it isn't mapped. */
    void *context;
} Shards;

/* Some bytes of a shard's ids or mask, with all that it takes to check them. It doesn't point into `Shards`. */
typedef struct {
    Text file;
    size_t start, stop;
    uint8_t *checked; /* the bits of `Shards`; NULL if all of the range's blocks were checked already */
    size_t first_bit; /* of the file's blocks */
    Text sums;        /* those of the file's blocks, from its first on */
    uint32_t key;
} Range;

size_t shard_of(const Shards *shards, int64_t token);

/* Gives UNPROVEN if the file isn't mapped, or if the range needs its .sums and that isn't. */
Status open_range(const Shards *shards, FileKind kind, size_t shard, size_t start, size_t stop, Range *range);

/* Gives UNPROVEN if a block doesn't match its sum. Several threads may check ranges of the same file at once. */
Status check_range(const Range *range);

/* Has the kernel fetch the range and its checksums, in the background, and with no read-ahead around them. */
void announce_range(const Range *range);
