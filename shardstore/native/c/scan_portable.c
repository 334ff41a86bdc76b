/* The scanner in plain C. It defines what the AVX2 scanner must do. */

#include "scan.h"

static size_t translate_ascii(const uint8_t table[128], Text text, uint8_t *out) {
    size_t at = 0;
    for (; at < text.size; at++) {
        uint8_t byte = text.bytes[at];
        if (byte >= 0x80 || table[byte] == 0) break;
        out[at] = table[byte];
    }
    return at;
}

static size_t copy_json_run(Text text, uint8_t *out) {
    size_t at = 0;
    for (; at < text.size; at++) {
        uint8_t byte = text.bytes[at];
        if (byte == '"' || byte == '\\' || byte < 0x20) break;
        out[at] = byte;
    }
    return at;
}

/* The bit that stands for a byte's kind in a row of the rules. A byte inside a character has none. */
static inline uint32_t bit_of(uint8_t kind) {
    return kind & CONTINUES ? 0 : 1u << (kind & KIND_MASK);
}

static size_t find_cuts(const CutRules *rules, const uint8_t *kinds, size_t start, size_t stop, uint32_t *cuts) {
    size_t count = 0;
    for (size_t at = start; at < stop; at++) {
        uint32_t between = rules->between[kinds[at - 1] & KIND_MASK] & bit_of(kinds[at]);
        uint32_t row = kinds[at] & CONTINUES ? 0 : rules->before_pair[kinds[at] & KIND_MASK];
        uint32_t before_pair = row & bit_of(kinds[at + 1]);
        cuts[count] = (uint32_t)at; /* Always written, and kept only if it is a cut: a branch would be mispredicted. */
        count += (between | before_pair) != 0;
    }
    return count;
}

const Scanner PORTABLE_SCANNER = {translate_ascii, copy_json_run, find_cuts};
