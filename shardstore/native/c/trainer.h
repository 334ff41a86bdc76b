/* Learn the merges of byte-level BPE from counted words. They are just those of `BpeTrainer` in `tokenizers`:
 *
 * 1. Count each pair of neighbouring tokens, wherever it stands in a word. So "aaa" has the pair (a, a) twice.
 * 2. Take the pair with the highest count. Among equals take the lowest left id, and then the lowest right id.
 * 3. Give it the next id, and merge it in each word from left to right.
 *
 * Step 1 is done only once. A merge changes just the pairs beside its places, and each pair that it makes has the new
 * token. So a pair's places are all found at one time, and from then on its count can only fall. A place or an entry of
 * the heap that has gone stale is not removed, but is passed over when its turn comes.
 */

#pragma once

#include "word_counts.h"

typedef struct Trainer Trainer;

/* `byte_ids` has the id of each byte, from 0 to 255. A pair must occur `least_count` times to be merged.
 * It empties `words`, whose distinct words must have fewer than 2^32 bytes in all. */
Status trainer_new(WordCounts *words, Text byte_ids, uint64_t least_count, Trainer **trainer);
void trainer_free(Trainer *trainer);

/* Makes up to `most` more merges, and appends the left and the right id of each to `merges`, as uint32.
 * After an error, the trainer must not be used again. */
Status train_further(Trainer *trainer, size_t most, Buffer *merges);
