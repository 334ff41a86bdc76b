/* BPE's merges: a hash table from a pair of ids to the token that they form, and how early they form it. */

#pragma once

#include "tables.h"
#include "vocabulary.h"

/* A merge is one number, so that the smallest is the first to apply: rank << 40 | merged id. The eight bits below the
 * rank are free for the caller. */
typedef uint64_t Merge;

#define RANK_SHIFT 40
#define NO_MERGE UINT64_MAX
#define NO_RANK ((uint32_t)(NO_MERGE >> RANK_SHIFT))
#define SURROUNDINGS_BITS 19

#define PAIRS_IN_BUCKET 4

/* One cache line. Pairs that find it full go on to the next bucket. */
typedef struct {
    uint64_t pairs[PAIRS_IN_BUCKET]; /* 0 where there is none */
    Merge merges[PAIRS_IN_BUCKET];
} PairBucket;

/* Where in a word some merge may apply. */
typedef struct {
    /* By two bytes: whether any merge joins a token that ends with the first to one that starts with the second. */
    uint8_t by_bytes[256 * 256];
    /* The same by up to three bytes on each side, as hashed bits, for the merges before a character of three or more.
     */
    uint8_t surroundings[(1 << SURROUNDINGS_BITS) / 8];
} Joins;

/* A *merge table* is the `Joins`, and then the buckets. It has no pointers, so it can be saved and mapped. */
typedef struct {
    Text table;
    bool owns_table;
    Joins *joins;
    PairBucket *buckets;
    size_t bucket_count;
} Merges;

/* If `tables` has a merge table, this points into it. Otherwise it makes one. */
Status merges_init(Merges *merges, const Vocabulary *vocabulary, const Tables *tables);
void merges_free(Merges *merges);

static inline uint64_t pair_key(uint32_t left, uint32_t right) {
    return ((uint64_t)left << 32 | right) + 1;
}

static inline size_t first_bucket(const Merges *merges, uint64_t pair) {
    uint64_t hash = pair * 0x9E3779B97F4A7C15u;
    return (hash >> 32) * merges->bucket_count >> 32;
}

static inline size_t next_bucket(const Merges *merges, size_t bucket) {
    return bucket + 1 < merges->bucket_count ? bucket + 1 : 0;
}

static inline void prefetch_merge(const Merges *merges, uint32_t left, uint32_t right) {
    __builtin_prefetch(&merges->buckets[first_bucket(merges, pair_key(left, right))]);
}

/* About half of all pairs have a merge, and no processor can guess which. So this selects, and hardly ever branches. */
static inline Merge find_merge(const Merges *merges, uint32_t left, uint32_t right) {
    uint64_t pair = pair_key(left, right);
    for (size_t at = first_bucket(merges, pair);; at = next_bucket(merges, at)) {
        const PairBucket *bucket = &merges->buckets[at];
        Merge merge = NO_MERGE;
        for (int i = 0; i < PAIRS_IN_BUCKET; i++) {
            uint64_t ones_if_other = -(uint64_t)(bucket->pairs[i] != pair);
            merge &= bucket->merges[i] | ones_if_other;
        }
        bool is_full = bucket->pairs[PAIRS_IN_BUCKET - 1] != 0;
        if (__builtin_expect(!is_full, true) || merge != NO_MERGE) return merge;
    }
}

/* The bit for up to three bytes before a place and up to three after it. Both numbers start with the nearest byte. */
static inline size_t surroundings_bit(uint32_t before, uint32_t after) {
    return ((uint64_t)before << 32 | after) * 0x9E3779B97F4A7C15u >> (64 - SURROUNDINGS_BITS);
}

/* False only if no merge can join the word's bytes before `at`, which is not 0, to those from `at` on. */
static inline bool may_merge_across(const Merges *merges, Text word, size_t at) {
    const uint8_t *place = word.bytes + at;
    if (!merges->joins->by_bytes[256 * place[-1] + place[0]]) return false;
    /* Between Chinese characters, two bytes tell little. A merge's halves may be 1, 2, or 3 or more bytes long. */
    if (place[0] < 0xE0 || at < 3 || word.size - at < 3) return true;
    uint32_t before = (uint32_t)place[-1] << 16 | place[-2] << 8 | place[-3];
    uint32_t after = (uint32_t)place[0] << 16 | place[1] << 8 | place[2];
    bool any = false;
    for (int left_shift = 0; left_shift < 24; left_shift += 8) {
        for (int right_shift = 0; right_shift < 24; right_shift += 8) {
            size_t bit = surroundings_bit(before >> left_shift, after >> right_shift);
            any |= merges->joins->surroundings[bit / 8] >> bit % 8 & 1;
        }
    }
    return any;
}
