/* Two passes over every id of a build, for which NumPy needs large temporary arrays. arrays.py has their twins. */

#pragma once

#include "common.h"

/* Writes the ranges one after another, each between `before` and `after`. They must fill `out` exactly. */
Status join_ranges(const Texts *ranges, Text before, Text after, uint8_t *out, size_t out_size);

/* The sum of table[id], over ids of 2 or 4 bytes. */
Status sum_by_id(Numbers table, Text ids, size_t id_size, uint64_t *sum);

size_t count_byte(Text text, uint8_t byte);
