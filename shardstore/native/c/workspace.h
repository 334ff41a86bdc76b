/* What one thread needs in order to turn words into ids. */

#pragma once

#include "cache.h"
#include "merges.h"

#define LONGEST_SHORT_PART 62 /* in bytes */
#define MOST_QUEUED_PARTS 48

/* A short part of a word, on its way through BPE. Its tokens stand at the places 1 to `count`, between two that merge
 * with nothing. A merged token keeps the place of its left half, so nothing moves until the end. */
typedef struct {
    Text text;
    size_t *total; /* where to add its number of ids */
    bool belongs_in_cache;
    bool is_done;
    Key key;
    size_t count;
    size_t latest; /* the place of the token that the last merge made */
    uint8_t next[LONGEST_SHORT_PART + 2];
    uint8_t previous[LONGEST_SHORT_PART + 2];
    uint32_t tokens[LONGEST_SHORT_PART + 2];
    Merge candidates[LONGEST_SHORT_PART + 2]; /* of each token with the next */
} Part;

typedef struct {
    Buffer ids; /* the result, as uint32. No word gives more ids than it has bytes. */
    Buffer scratch;

    /* For BPE */
    Buffer word;
    Cache part_ids;
    Part queue[MOST_QUEUED_PARTS];
    size_t queued;
} Workspace;

static inline uint32_t *end_of_ids(Buffer *ids) {
    return (uint32_t *)(ids->bytes + ids->size);
}
