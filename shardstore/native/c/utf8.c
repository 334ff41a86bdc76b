/* Counting and checking UTF-8. */

#include "utf8.h"

size_t count_characters(Text text) {
    size_t continuations = 0;
    size_t at = 0;
    for (; at + 128 <= text.size; at += 128) {
        uint8_t in_block = 0; /* A count of one byte lets the compiler add sixteen at once. */
        for (size_t i = 0; i < 128; i++) in_block += is_continuation(text.bytes[at + i]);
        continuations += in_block;
    }
    for (; at < text.size; at++) continuations += is_continuation(text.bytes[at]);
    return text.size - continuations;
}

/* UTF-8 is checked by a state machine with no branches. A state says what the next byte may be, and is also a position
 * in a row of 64 bits. A byte's row holds, at each state's position, the six bits of the state that comes next. */
enum {
    FAILED = 0, /* Rows leave it out, so it follows any byte that isn't allowed, and then never ends. */
    BETWEEN_CHARACTERS = 6,
    NEEDS_1 = 12,
    NEEDS_2 = 18,
    NEEDS_3 = 24,
    AFTER_E0 = 30, /* These four narrow the next byte, to rule out overlong forms, surrogates and U+110000 on. */
    AFTER_ED = 36,
    AFTER_F0 = 42,
    AFTER_F4 = 48,
};

#define GOES(from, to) ((uint64_t)(to) << (from))
#define COUNTS_DOWN (GOES(NEEDS_1, BETWEEN_CHARACTERS) | GOES(NEEDS_2, NEEDS_1) | GOES(NEEDS_3, NEEDS_2))

static const uint64_t ROWS[256] = {
    [0x00 ... 0x7F] = GOES(BETWEEN_CHARACTERS, BETWEEN_CHARACTERS),
    [0x80 ... 0x8F] = COUNTS_DOWN | GOES(AFTER_ED, NEEDS_1) | GOES(AFTER_F4, NEEDS_2),
    [0x90 ... 0x9F] = COUNTS_DOWN | GOES(AFTER_ED, NEEDS_1) | GOES(AFTER_F0, NEEDS_2),
    [0xA0 ... 0xBF] = COUNTS_DOWN | GOES(AFTER_E0, NEEDS_1) | GOES(AFTER_F0, NEEDS_2),
    [0xC2 ... 0xDF] = GOES(BETWEEN_CHARACTERS, NEEDS_1),
    [0xE0] = GOES(BETWEEN_CHARACTERS, AFTER_E0),
    [0xE1 ... 0xEC] = GOES(BETWEEN_CHARACTERS, NEEDS_2),
    [0xED] = GOES(BETWEEN_CHARACTERS, AFTER_ED),
    [0xEE ... 0xEF] = GOES(BETWEEN_CHARACTERS, NEEDS_2),
    [0xF0] = GOES(BETWEEN_CHARACTERS, AFTER_F0),
    [0xF1 ... 0xF3] = GOES(BETWEEN_CHARACTERS, NEEDS_3),
    [0xF4] = GOES(BETWEEN_CHARACTERS, AFTER_F4),
};

static inline uint64_t state_after(uint64_t state, const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) state = ROWS[bytes[i]] >> (state & 63);
    return state & 63;
}

static bool is_valid(Text text) {
    uint64_t state = BETWEEN_CHARACTERS;
    size_t at = 0;
    for (; at + 32 <= text.size; at += 32) {
        const uint8_t *bytes = text.bytes + at;
        uint64_t all =
            load_8_bytes(bytes) | load_8_bytes(bytes + 8) | load_8_bytes(bytes + 16) | load_8_bytes(bytes + 24);
        bool can_skip = state == BETWEEN_CHARACTERS && (all & HIGH_BITS) == 0;
        if (!can_skip) state = state_after(state, bytes, 32);
    }
    return state_after(state, text.bytes + at, text.size - at) == BETWEEN_CHARACTERS;
}

static bool is_blank(Text text) {
    for (size_t at = 0; at < text.size;) {
        Character character = character_at(text, at);
        bool is_separator = character.code >= 0x1C && character.code <= 0x1F; /* whitespace to Python alone */
        if (!is_whitespace(character.code) && !is_separator) return false;
        at += character.size;
    }
    return true;
}

Verdict check_text(Text text) {
    if (!is_valid(text)) return TEXT_INVALID;
    return is_blank(text) ? TEXT_BLANK : TEXT_GOOD;
}
