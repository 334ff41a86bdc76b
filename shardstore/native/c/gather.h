/* Copy runs of tokens from a split's mapped shards straight into the int64 fields of a batch.
 *
 * It takes two calls. `find_pieces` looks the runs up, and needs the GIL because it asks Python for the files.
 * `use_pieces` then waits for the disk, checks and writes. It needs only that those files stay mapped.
 *
 * views/causal.py shows the fields, and read/rows.py has the NumPy twin.
 */

#pragma once

#include "shards.h"

/* The runs of one row stand together, and fill it from the left. Each is a segment of its own.
 * A row with no tokens isn't written at all, not even with padding, so the caller must not ask for one.
 */
typedef struct {
    const int64_t *rows;
    const int64_t *starts;
    const int64_t *stops;
    const uint8_t *skips_first; /* whether the run's first token takes no loss */
    size_t count;
    int64_t pad_id; /* for the rest of their rows */
} Runs;

typedef enum { INPUT_IDS, TARGETS, LABELS, ATTENTION_MASK, POSITION_IDS, SEGMENT_IDS, FIELD_COUNT } Field;

typedef struct {
    int64_t *fields[FIELD_COUNT]; /* Each has the shape (row_count, seq_len), or is NULL. */
    int64_t first_row;            /* as the runs number it */
    size_t row_count;
    size_t seq_len; /* A row's runs may hold one more token, which is only a target. */
    int64_t ignore_index;
} Batch;

/* What a call does, as a sum of these. */
enum { ANNOUNCE = 1, WRITE = 2, WITHOUT_AVX2 = 4 };

/* Appends to `pieces`. The runs of several splits may go into one batch, if each row has those of only one.
 * Gives UNPROVEN if a file isn't mapped yet, but only after it has asked for all of them.
 */
Status find_pieces(const Shards *shards, const Runs *runs, const Batch *batch, Buffer *pieces);

/* Gives UNPROVEN if a block doesn't match its sum. None of its ids is written, and the batch is left unfinished. */
Status use_pieces(const Buffer *pieces, const Batch *batch, int steps);
