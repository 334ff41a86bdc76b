/* Spell out the text that ids stand for, or look for bytes in it. arrays.py has the twins. */

#pragma once

#include "common.h"

/* Each of the `sequences` is the bytes of some ids, of 2 or 4 bytes each, and id i stands for `spellings` i.
 * Sets found[s] to whether sequence s, spelled out, contains `needle`. */
Status find_spelled(const Texts *spellings, const Texts *sequences, size_t id_size, Text needle, uint8_t *found);

/* Appends the bytes of all the sequences to `out`, and sets ends[s] to the size of `out` after sequence s. */
Status spell_sequences(const Texts *spellings, const Texts *sequences, size_t id_size, Buffer *out, int64_t *ends);
