/* A hash table from a token's bytes to its id. */

#pragma once

#include "common.h"

/* Most tokens fit in `head`, so finding one takes a single read from memory. */
typedef struct {
    uint64_t head; /* the first eight bytes, or all of them and then zeros */
    uint32_t size; /* 0 in an empty slot */
    uint32_t id;
} Slot;

typedef struct {
    Buffer bytes;    /* of all tokens, in the order of their ids */
    size_t *offsets; /* into `bytes`: one for each id, and one more */
    size_t count;
    Slot *slots;
    unsigned bits; /* There are 2^bits slots. */
} Vocabulary;

/* Token i has the id i. Empty tokens are never found. Two equal ones are refused. */
Status vocabulary_init(Vocabulary *vocabulary, const Texts *tokens);
void vocabulary_free(Vocabulary *vocabulary);

/* The id, or NO_ID. */
uint32_t find_token(const Vocabulary *vocabulary, Text text);
void prefetch_token(const Vocabulary *vocabulary, Text text);

/* Writes for each wanted text its place among the tokens, or NO_ID. */
Status find_places(const Texts *tokens, const Texts *wanted, uint32_t *places);

static inline Text token_text(const Vocabulary *vocabulary, uint32_t id) {
    return slice(text_of(&vocabulary->bytes), vocabulary->offsets[id], vocabulary->offsets[id + 1]);
}
