/* The checksums of a file's blocks, as format/sums.py describes them. */

#pragma once

#include "common.h"

#define CHECKED_BLOCK 4096

/* The low 32 bits of XXH64 with seed 0, for the block of this number. The last one may be short. */
uint32_t sum_of_block(Text file, size_t block);
