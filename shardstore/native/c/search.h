/* Look for bytes in the text that ids stand for. arrays.py has the twin. */

#pragma once

#include "common.h"

/* Each of the `sequences` is the bytes of some ids, of 2 or 4 bytes each, and id i stands for `spellings` i.
 * Sets found[s] to whether sequence s, spelled out, contains `needle`. */
Status find_spelled(const Texts *spellings, const Texts *sequences, size_t id_size, Text needle, uint8_t *found);
