/* The compiler turns the inner loop into vector instructions. It is compiled twice, to use the wider ones of AVX2. */

#include "minhash.h"

#define HALF (SIGNATURE_SIZE / 2)
#define GOLDEN UINT64_C(0x9E3779B97F4A7C15)

static inline uint64_t hash_of_run(const uint8_t *words) {
    uint64_t hash = 0;
    for (size_t word = 0; word < RUN_WORDS; word++) {
        hash = (hash ^ load_8_bytes(words + word * sizeof(uint64_t))) * GOLDEN;
        hash ^= hash >> 32;
    }
    return hash;
}

static inline __attribute__((always_inline)) void sign(Text words, const uint32_t *restrict factors,
                                                       uint32_t *restrict minima) {
    const uint32_t *addends = factors + SIGNATURE_SIZE;
    memset(minima, 0xFF, SIGNATURE_SIZE * sizeof(uint32_t));
    for (size_t at = 0; at + RUN_WORDS * sizeof(uint64_t) <= words.size; at += sizeof(uint64_t)) {
        uint64_t run = hash_of_run(words.bytes + at);
        for (size_t k = 0; k < HALF; k++) {
            uint32_t low = factors[k] * (uint32_t)run + addends[k];
            uint32_t high = factors[HALF + k] * (uint32_t)(run >> 32) + addends[HALF + k];
            minima[k] = low < minima[k] ? low : minima[k];
            minima[HALF + k] = high < minima[HALF + k] ? high : minima[HALF + k];
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
static void sign_with_avx2(Text words, const uint32_t *restrict factors, uint32_t *restrict minima) {
    sign(words, factors, minima);
}

Status sign_documents(const Texts *documents, Numbers factors, bool has_avx2, uint32_t *signatures) {
    if (factors.count != 2 * SIGNATURE_SIZE) return BAD_ARGUMENT;
    for (size_t i = 0; i < documents->count; i++) {
        Text words;
        TRY(text_at(documents, i, &words));
        if (has_avx2) {
            sign_with_avx2(words, factors.items, signatures + i * SIGNATURE_SIZE);
        } else {
            sign(words, factors.items, signatures + i * SIGNATURE_SIZE);
        }
    }
    return OK;
}
