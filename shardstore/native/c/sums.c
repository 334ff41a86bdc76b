/* XXH64, as its specification defines it. The tests hold it to the `xxhash` package. */

#include "sums.h"

static const uint64_t PRIME_1 = 0x9E3779B185EBCA87, PRIME_2 = 0xC2B2AE3D27D4EB4F, PRIME_3 = 0x165667B19E3779F9,
                      PRIME_4 = 0x85EBCA77C2B2AE63, PRIME_5 = 0x27D4EB2F165667C5;

static inline uint64_t rotate(uint64_t value, int bits) {
    return value << bits | value >> (64 - bits);
}

static inline uint64_t absorb(uint64_t lane, uint64_t input) {
    return rotate(lane + input * PRIME_2, 31) * PRIME_1;
}

/* Four lanes each take 8 of every 32 bytes, and are then merged. */
static uint64_t hash_stripes(const uint8_t *bytes, size_t count) {
    uint64_t lanes[4] = {PRIME_1 + PRIME_2, PRIME_2, 0, -PRIME_1};
    for (size_t stripe = 0; stripe < count; stripe++) {
        for (int i = 0; i < 4; i++) lanes[i] = absorb(lanes[i], load_8_bytes(bytes + 32 * stripe + 8 * i));
    }
    uint64_t hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (int i = 0; i < 4; i++) hash = (hash ^ absorb(0, lanes[i])) * PRIME_1 + PRIME_4;
    return hash;
}

static uint64_t xxh64(Text text) {
    uint64_t hash = (text.size >= 32 ? hash_stripes(text.bytes, text.size / 32) : PRIME_5) + text.size;
    size_t at = text.size / 32 * 32;
    for (; at + 8 <= text.size; at += 8) {
        hash = rotate(hash ^ absorb(0, load_8_bytes(text.bytes + at)), 27) * PRIME_1 + PRIME_4;
    }
    if (at + 4 <= text.size) {
        uint32_t word;
        memcpy(&word, text.bytes + at, 4);
        hash = rotate(hash ^ word * PRIME_1, 23) * PRIME_2 + PRIME_3;
        at += 4;
    }
    for (; at < text.size; at++) hash = rotate(hash ^ text.bytes[at] * PRIME_5, 11) * PRIME_1;

    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}

uint32_t sum_of_block(Text file, size_t block) {
    size_t start = block * CHECKED_BLOCK;
    return (uint32_t)xxh64(slice(file, start, smaller(start + CHECKED_BLOCK, file.size)));
}
