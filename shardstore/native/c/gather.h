/* Copy runs of tokens from a split's mapped shards straight into the int64 fields of a batch.
 *
 * views/causal.py shows the fields, and read/rows.py has the NumPy twin.
 */

#pragma once

#include "common.h"

#define CHECKED_BLOCK 4096 /* bytes of a file that have one checksum */

typedef enum { IDS, MASK } FileKind;

typedef struct {
    int64_t header;        /* bytes before the ids */
    int64_t first_bits[2]; /* by kind of file: where its blocks start in `checked`; -1 if the shard has no such file */
} ShardLayout;

typedef struct {
    const int64_t *edges; /* Shard i holds the tokens from edges[i] to edges[i + 1]. */
    const ShardLayout *layouts;
    size_t shard_count;
    size_t id_size;  /* 2 for uint16, 4 for int32 or 8 for int64 */
    Text checked[2]; /* by kind of file, a bit for each block that has been checked; empty if none need be */
    Text (*file)(void *context, FileKind kind, size_t shard); /* Its `bytes` is NULL if it isn't mapped. */
    void *context;
} Shards;

/* The runs of one row stand together, and fill it from the left. Each is a segment of its own. */
typedef struct {
    const int64_t *rows;
    const int64_t *starts;
    const int64_t *stops;
    const uint8_t *skips_first; /* whether the run's first token takes no loss */
    size_t count;
} Runs;

typedef enum { INPUT_IDS, TARGETS, LABELS, ATTENTION_MASK, POSITION_IDS, SEGMENT_IDS, FIELD_COUNT } Field;

typedef struct {
    int64_t *fields[FIELD_COUNT]; /* Each has the shape (row_count, seq_len), or is NULL. */
    int64_t first_row;            /* as the runs number it */
    size_t row_count;
    size_t seq_len; /* A row's runs may hold one more token, which is only a target. */
    int64_t pad_id;
    int64_t ignore_index;
} Batch;

/* Gives UNPROVEN, and writes nothing, if a file isn't mapped yet or a block isn't checked. */
Status gather(const Shards *shards, const Runs *runs, const Batch *batch, bool has_avx2);
