/* Counting and checking UTF-8. */

#include "utf8.h"

size_t count_characters(Text text) {
    size_t continuations = 0;
    size_t at = 0;
    for (; at + 8 <= text.size; at += 8) {
        uint64_t bytes = load_8_bytes(text.bytes + at);
        uint64_t marks = (bytes & ~(bytes << 1) & HIGH_BITS) >> 7; /* 1 in each byte of the form 10xxxxxx */
        continuations += marks * 0x0101010101010101u >> 56;        /* the product's top byte is their sum */
    }
    for (; at < text.size; at++) continuations += is_continuation(text.bytes[at]);
    return text.size - continuations;
}

/* The size of the character at `at`, or 0 if it is cut, overlong, a surrogate or past U+10FFFF. */
static inline size_t valid_size(Text text, size_t at) {
    const uint8_t *bytes = text.bytes + at;
    size_t left = text.size - at;
    uint8_t first = bytes[0];
    if (first < 0x80) return 1;
    if (first < 0xC2 || left < 2 || !is_continuation(bytes[1])) return 0;
    if (first < 0xE0) return 2;
    if (left < 3 || !is_continuation(bytes[2])) return 0;
    if ((first == 0xE0 && bytes[1] < 0xA0) || (first == 0xED && bytes[1] > 0x9F)) return 0;
    if (first < 0xF0) return 3;
    if (first > 0xF4 || left < 4 || !is_continuation(bytes[3])) return 0;
    if ((first == 0xF0 && bytes[1] < 0x90) || (first == 0xF4 && bytes[1] > 0x8F)) return 0;
    return 4;
}

static bool is_valid(Text text) {
    size_t at = 0;
    while (at < text.size) {
        while (is_ascii_ahead(text, at)) at += 8;
        if (at == text.size) break;
        size_t size = valid_size(text, at);
        if (size == 0) return false;
        at += size;
    }
    return true;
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
