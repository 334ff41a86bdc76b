/* A Feistel network permutes the next power of two, and what lands past the size goes through again. */

#include "order.h"

#define GOLDEN UINT64_C(0x9E3779B97F4A7C15)
#define ROUNDS 6
#define FEWEST_BITS 4

/* SplitMix64's finalizer. */
static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
    return x ^ x >> 31;
}

static uint64_t low_bits_of(uint64_t x, int bits) {
    return x & ((UINT64_C(1) << bits) - 1);
}

/* The halves swap in each round, and so do their widths. After an even number of rounds they are as they were. */
static uint64_t feistel(uint64_t x, int bits, uint64_t key) {
    int low_bits = bits / 2, high_bits = bits - low_bits;
    uint64_t high = x >> low_bits, low = low_bits_of(x, low_bits);
    for (uint64_t round = 1; round <= ROUNDS; round += 2) {
        high = low_bits_of(high + mix(low + key + round * GOLDEN), high_bits);
        low = low_bits_of(low + mix(high + key + (round + 1) * GOLDEN), low_bits);
    }
    return high << low_bits | low;
}

Status permute(const int64_t *positions, const int64_t *sizes, const uint64_t *keys, size_t count, int64_t *out) {
    for (size_t i = 0; i < count; i++) {
        int64_t position = positions[i], size = sizes[i];
        if (position < 0 || position >= size) return BAD_ARGUMENT; /* It might never land below the size. */
        int bits = size > 1 << FEWEST_BITS ? 64 - __builtin_clzll((uint64_t)size - 1) : FEWEST_BITS;
        uint64_t x = (uint64_t)position, key = keys[i];
        do {
            x = feistel(x, bits, key);
        } while (x >= (uint64_t)size);
        out[i] = (int64_t)x;
    }
    return OK;
}
