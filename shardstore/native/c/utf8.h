/* Reading UTF-8 one character at a time. */

#pragma once

#include "common.h"

#define CODE_POINTS 0x110000
#define REPLACEMENT_CHARACTER 0xFFFD
#define HIGH_BITS 0x8080808080808080u

typedef struct {
    uint32_t code;
    uint32_t size; /* in bytes, 1 to 4 */
} Character;

static inline bool is_continuation(uint8_t byte) {
    return (byte & 0xC0) == 0x80;
}

/* The character at `at`, which must be inside the text. Invalid UTF-8 gives some code point, and never a read past
 * the end. */
static inline Character character_at(Text text, size_t at) {
    const uint8_t *bytes = text.bytes + at;
    size_t left = text.size - at;
    uint32_t first = bytes[0];
    if (first < 0x80) return (Character){first, 1};
    if (first < 0xE0 && left >= 2) return (Character){(first & 0x1F) << 6 | (bytes[1] & 0x3F), 2};
    if (first < 0xF0 && left >= 3) {
        return (Character){(first & 0x0F) << 12 | (bytes[1] & 0x3F) << 6 | (bytes[2] & 0x3F), 3};
    }
    if (left < 4) return (Character){REPLACEMENT_CHARACTER, 1};
    uint32_t code = (first & 0x07) << 18 | (bytes[1] & 0x3F) << 12 | (bytes[2] & 0x3F) << 6 | (bytes[3] & 0x3F);
    return (Character){code < CODE_POINTS ? code : REPLACEMENT_CHARACTER, 4};
}

/* Whether eight bytes of ASCII start at `at`: a sign that a loop over vectors will pay. */
static inline bool is_ascii_ahead(Text text, size_t at) {
    return text.size - at >= 8 && (load_8_bytes(text.bytes + at) & HIGH_BITS) == 0;
}

/* Unicode's White_Space property, which has been the same since version 6.3. */
static inline bool is_whitespace(uint32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    if (code >= 0x2000 && code <= 0x200A) return true;
    return code == 0x85 || code == 0xA0 || code == 0x1680 || code == 0x2028 || code == 0x2029 || code == 0x202F ||
           code == 0x205F || code == 0x3000;
}

size_t count_characters(Text text);

typedef enum { TEXT_GOOD, TEXT_BLANK, TEXT_INVALID } Verdict;

/* Invalid means that Python's `bytes.decode` would fail. Blank means empty, or that `str.isspace` would be true. */
Verdict check_text(Text text);
