/* A reference whose answers are arbitrary, but always the same for the same question. */

#include "fuzz.h"

static uint32_t scramble(uint32_t number) {
    number *= 0x9E3779B1u;
    number ^= number >> 15;
    number *= 0x85EBCA6Bu;
    return number ^ number >> 13;
}

static Kind usual_kind(uint8_t byte) {
    if (byte >= 'a' && byte <= 'z') return KIND_LETTER;
    if (byte >= 'A' && byte <= 'Z') return KIND_UPPER;
    if (byte >= '0' && byte <= '9') return KIND_DIGIT;
    switch (byte) {
    case '\'': return KIND_APOSTROPHE;
    case '/': return KIND_SLASH;
    case ' ': return KIND_SPACE;
    case '\r':
    case '\n': return KIND_NEWLINE;
    case '\t': return KIND_OTHER_SPACE;
    default: return byte < ' ' ? KIND_CONTROL : KIND_SYMBOL;
    }
}

static Status describe(void *context, uint32_t code, uint8_t *traits) {
    const FakeReference *fake = context;
    CHECK(code < CODE_POINTS);
    uint32_t hash = scramble(code << 8 | fake->seed);
    if (fake->is_erratic) {
        *traits = (uint8_t)hash;
        return hash >> 24 == 0 ? ASKING_FAILED : OK;
    }
    uint8_t kind = code < 128 ? fake->ascii_kinds[code] : 1 + hash % KIND_CONTROL;
    uint8_t rare_bits = hash >> 8 & hash >> 16;
    *traits = kind | (rare_bits & (CHANGES | JOINS_PREVIOUS | JOINS_NEXT));
    return OK;
}

static Status normalize(void *context, Text text, Buffer *out) {
    const FakeReference *fake = context;
    uint32_t hash = fake->seed;
    for (size_t at = 0; at < text.size; at++) hash = scramble(hash + text.bytes[at] + 1);
    Text character = common_character(hash / 256 % COMMON_CHARACTERS);
    switch (hash % 32) {
    case 0: return fake->is_erratic ? ASKING_FAILED : UNPROVEN;
    case 1: return fake->is_erratic ? append(out, &hash, sizeof hash) : OK;
    case 2:
    case 3: return OK; /* The cluster vanishes. */
    case 4:
        for (size_t i = 0; i < (hash >> 16) % 40; i++) TRY(append(out, character.bytes, character.size));
        return OK;
    default: return hash % 2 ? append(out, text.bytes, text.size) : append(out, character.bytes, character.size);
    }
}

static Status find_sets(void *context, uint32_t code, uint64_t *sets) {
    const FakeReference *fake = context;
    CHECK(code < CODE_POINTS);
    *sets = scramble(code << 8 | fake->seed);
    return fake->is_erratic && *sets >> 24 == 0 ? ASKING_FAILED : OK;
}

Reference draw_reference(Input *input, FakeReference *fake) {
    fake->seed = draw_byte(input);
    fake->is_erratic = one_in(input, 6);
    bool has_usual_kinds = !one_in(input, 4);
    for (uint8_t byte = 0; byte < 128; byte++) {
        uint8_t any_kind = scramble((uint32_t)byte << 8 | fake->seed) % KIND_UNPROVEN;
        fake->ascii_kinds[byte] = has_usual_kinds ? usual_kind(byte) : any_kind;
    }
    return (Reference){fake, describe, normalize, find_sets};
}
