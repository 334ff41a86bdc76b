/* The scanner for x86 processors with AVX2: 32 bytes a step.
 *
 * Its main tool is the byte shuffle, which looks 32 bytes up in a table of 16 at once. It uses the low four bits of
 * each byte, and gives 0 for a byte whose top bit is set.
 */

#include "scan.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,popcnt")))

typedef __m256i Vector;

AVX2 static inline Vector load(const uint8_t *bytes) {
    return _mm256_loadu_si256((const Vector *)bytes);
}

AVX2 static inline Vector load_table(const void *sixteen_bytes) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen_bytes));
}

AVX2 static inline Vector look_up(Vector table, Vector indices) {
    return _mm256_shuffle_epi8(table, indices);
}

/* Bit i says whether byte i of the two vectors is the same. */
AVX2 static inline uint32_t equal_bytes(Vector a, Vector b) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b));
}

/* A table of 128 is eight tables of 16. Bits 4, 5 and 6 of a byte choose among them, each moved to the top bit. */
AVX2 static inline Vector look_up_ascii(const uint8_t table[128], Vector bytes) {
    Vector bit_4 = _mm256_slli_epi16(bytes, 3);
    Vector bit_5 = _mm256_slli_epi16(bytes, 2);
    Vector bit_6 = _mm256_slli_epi16(bytes, 1);
    Vector quarters[4];
    for (int i = 0; i < 4; i++) {
        Vector low = look_up(load_table(table + 32 * i), bytes);
        Vector high = look_up(load_table(table + 32 * i + 16), bytes);
        quarters[i] = _mm256_blendv_epi8(low, high, bit_4);
    }
    Vector low_half = _mm256_blendv_epi8(quarters[0], quarters[1], bit_5);
    Vector high_half = _mm256_blendv_epi8(quarters[2], quarters[3], bit_5);
    return _mm256_blendv_epi8(low_half, high_half, bit_6);
}

AVX2 static size_t translate_ascii(const uint8_t table[128], Text text, uint8_t *out) {
    size_t at = 0;
    for (; at + 32 <= text.size; at += 32) {
        Vector translated = look_up_ascii(table, load(text.bytes + at));
        _mm256_storeu_si256((Vector *)(out + at), translated);
        uint32_t stops = equal_bytes(translated, _mm256_setzero_si256());
        if (stops != 0) return at + _tzcnt_u32(stops);
    }
    return at + PORTABLE_SCANNER.translate_ascii(table, slice(text, at, text.size), out + at);
}

AVX2 static size_t copy_json_run(Text text, uint8_t *out) {
    size_t at = 0;
    for (; at + 32 <= text.size; at += 32) {
        Vector bytes = load(text.bytes + at);
        _mm256_storeu_si256((Vector *)(out + at), bytes);
        uint32_t quotes = equal_bytes(bytes, _mm256_set1_epi8('"'));
        uint32_t backslashes = equal_bytes(bytes, _mm256_set1_epi8('\\'));
        uint32_t controls = equal_bytes(bytes, _mm256_min_epu8(bytes, _mm256_set1_epi8(0x1F)));
        uint32_t stops = quotes | backslashes | controls;
        if (stops != 0) return at + _tzcnt_u32(stops);
    }
    return at + PORTABLE_SCANNER.copy_json_run(slice(text, at, text.size), out + at);
}

/* Sixteen rows of 16 bits, as two tables of 16 bytes. */
typedef struct {
    Vector low;
    Vector high;
} Rows;

AVX2 static inline Rows load_rows(const uint16_t rows[KINDS]) {
    Vector first = load_table(rows);
    Vector second = load_table(rows + 8);
    Vector low_byte = _mm256_set1_epi16(0xFF);
    return (Rows){
        .low = _mm256_packus_epi16(first & low_byte, second & low_byte),
        .high = _mm256_packus_epi16(_mm256_srli_epi16(first, 8), _mm256_srli_epi16(second, 8)),
    };
}

/* Not 0 where the row of the first kind has the bit of the second. */
AVX2 static inline Vector match_pairs(Rows rows, Vector first, Vector second) {
    static const uint8_t LOW_BITS[16] = {1, 2, 4, 8, 16, 32, 64, 128};
    static const uint8_t HIGH_BITS[16] = {[8] = 1, 2, 4, 8, 16, 32, 64, 128};
    Vector low = look_up(rows.low, first) & look_up(load_table(LOW_BITS), second);
    Vector high = look_up(rows.high, first) & look_up(load_table(HIGH_BITS), second);
    return low | high;
}

/* Bit i says whether there is a cut before kinds[i]. */
AVX2 static inline uint64_t cut_bits(Rows between, Rows before_pair, const uint8_t *kinds) {
    Vector previous = load(kinds - 1) & _mm256_set1_epi8(KIND_MASK);
    Vector current = load(kinds);
    Vector next = load(kinds + 1);
    Vector matches = match_pairs(between, previous, current) | match_pairs(before_pair, current, next);
    return ~equal_bytes(matches, _mm256_setzero_si256());
}

AVX2 static size_t find_cuts(const CutRules *rules, const uint8_t *kinds, size_t start, size_t stop, uint32_t *cuts) {
    Rows between = load_rows(rules->between);
    Rows before_pair = load_rows(rules->before_pair);
    size_t count = 0;
    for (size_t at = start; at < stop; at += 64) {
        uint64_t bits = cut_bits(between, before_pair, kinds + at);
        bits |= cut_bits(between, before_pair, kinds + at + 32) << 32;
        if (stop - at < 64) bits &= ((uint64_t)1 << (stop - at)) - 1;
        uint32_t *next = cuts + count;
        count += (size_t)_mm_popcnt_u64(bits);
        /* Eight at a time, whether or not there are as many: one branch for each bit would be mispredicted. */
        do {
            for (int i = 0; i < SPARE_CUTS; i++) {
                *next++ = (uint32_t)(at + _tzcnt_u64(bits));
                bits &= bits - 1;
            }
        } while (bits != 0);
    }
    return count;
}

static const Scanner AVX2_SCANNER = {translate_ascii, copy_json_run, find_cuts};

/* The processor must have the instructions, and the operating system must save the wide registers. */
__attribute__((target("xsave"))) static bool has_avx2(void) {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_POPCNT)) return false;
    if ((_xgetbv(0) & 6) != 6) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2) && (b & bit_BMI);
}

const Scanner *fastest_scanner(void) {
    return has_avx2() ? &AVX2_SCANNER : &PORTABLE_SCANNER;
}

#else

const Scanner *fastest_scanner(void) {
    return &PORTABLE_SCANNER;
}

#endif
