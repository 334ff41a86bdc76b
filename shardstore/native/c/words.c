/* A word's hash is FNV-1a of its folded bytes. */

#include "words.h"

#include "utf8.h"

#define FNV_START UINT64_C(0xCBF29CE484222325)
#define FNV_PRIME UINT64_C(0x100000001B3)
#define STRETCH 4096      /* bytes of text that are read between two checks for room */
#define LONGEST_FOLDED 64 /* bytes that one code point may turn into */
#define FIRST_IGNORED 0xE0000

/* Where we stand in a text. It stays in registers. */
typedef struct {
    uint64_t *out;  /* where the present word's hash goes */
    uint64_t hash;  /* of the present word so far */
    uint8_t latest; /* the folded byte before this one */
} Reader;

/* This has no branch, because the processor can't guess where words end. The hash is always written, and is kept by
 * moving on from it. */
static inline void take(Reader *reader, uint8_t byte) {
    uint64_t is_space = byte == ' ';
    uint64_t in_word = is_space - 1; /* all ones, or all zeros */
    *reader->out = reader->hash;
    reader->out += is_space & (reader->latest != ' ');
    reader->hash = ((reader->hash ^ byte) * FNV_PRIME & in_word) | (FNV_START & ~in_word);
    reader->latest = byte;
}

static inline bool is_digit(uint8_t byte) {
    return byte >= '0' && byte <= '9';
}

/* Takes the number that starts at `at` as one "0", and returns where it ends. */
static inline size_t take_number(Reader *reader, Text text, size_t at) {
    if (reader->latest != '0') take(reader, '0');
    for (; at < text.size; at++) {
        uint8_t byte = text.bytes[at];
        bool is_inner_point = (byte == '.' || byte == ',') && at + 1 < text.size && is_digit(text.bytes[at + 1]);
        if (!is_digit(byte) && !is_inner_point) break;
    }
    return at;
}

static inline Status take_character(Reader *reader, const Texts *folded, Text character, uint32_t code,
                                    bool merges_numbers) {
    if (code >= FIRST_IGNORED) return OK;
    bool stands_alone = code >= folded->count;
    if (!stands_alone) TRY(text_at(folded, code, &character));
    if (character.size > LONGEST_FOLDED) return BAD_ARGUMENT;
    if (stands_alone) take(reader, ' ');
    for (size_t i = 0; i < character.size; i++) {
        if (!merges_numbers || !is_digit(character.bytes[i])) {
            take(reader, character.bytes[i]);
        } else if (reader->latest != '0') {
            take(reader, '0');
        }
    }
    if (stands_alone) take(reader, ' ');
    return OK;
}

static Status hash_text(const Texts *folded, const uint8_t *ascii, Text text, bool merges_numbers, Buffer *words) {
    Reader reader = {.hash = FNV_START, .latest = ' '};
    for (size_t at = 0; at < text.size;) {
        size_t stop = smaller(at + STRETCH, text.size);
        /* Each word takes two folded bytes, with its space. The padding holds the one that is under way. */
        TRY(reserve(words, (stop - at) * (LONGEST_FOLDED / 2) * sizeof(uint64_t)));
        reader.out = (uint64_t *)(words->bytes + words->size);
        while (at < stop) {
            uint8_t byte = text.bytes[at];
            if (byte >= 0x80) {
                Character character = character_at(text, at);
                Text bytes = slice(text, at, at + character.size);
                TRY(take_character(&reader, folded, bytes, character.code, merges_numbers));
                at += character.size;
            } else if (merges_numbers && is_digit(byte)) {
                at = take_number(&reader, text, at);
            } else {
                take(&reader, ascii[byte]);
                at++;
            }
        }
        if (at == text.size) take(&reader, ' ');
        words->size = (size_t)((uint8_t *)reader.out - words->bytes);
    }
    return OK;
}

Status hash_words(const Texts *folded, const Texts *texts, bool merges_numbers, Buffer *words, int64_t *ends) {
    uint8_t ascii[0x80];
    if (folded->count < sizeof ascii) return BAD_ARGUMENT;
    for (size_t code = 0; code < sizeof ascii; code++) {
        Text byte;
        TRY(text_at(folded, code, &byte));
        if (byte.size != 1) return BAD_ARGUMENT;
        ascii[code] = byte.bytes[0];
    }
    for (size_t i = 0; i < texts->count; i++) {
        Text text;
        TRY(text_at(texts, i, &text));
        TRY(hash_text(folded, ascii, text, merges_numbers, words));
        ends[i] = (int64_t)(words->size / sizeof(uint64_t));
    }
    return OK;
}
