/* The keyed permutation of order.py, which has its NumPy twin. Saved loader states depend on every constant. */

#pragma once

#include "common.h"

/* Sends each position through the permutation of the numbers below its size that its key picks. */
Status permute(const int64_t *positions, const int64_t *sizes, const uint64_t *keys, size_t count, int64_t *out);
