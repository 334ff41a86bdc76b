/* Normalizing a text: first its characters, then its spaces. */

#pragma once

#include "cache.h"
#include "characters.h"

typedef struct {
    const Characters *characters;
    const Reference *reference;
    const Scanner *scanner;
    Cache *answers; /* the reference's, by cluster */
} Normalizer;

/* Replaces the contents of `out` with the text as the reference normalizes it. */
Status normalize_characters(const Normalizer *normalizer, Text text, Buffer *out);

/* When a space is put before a text that isn't empty. Python's `Prefix` has the same numbers. */
typedef enum { PREFIX_NEVER, PREFIX_ALWAYS, PREFIX_IF_MISSING, PREFIX_IF_MISSING_AT_START } Prefix;

/* SentencePiece writes a space as U+2581. Here it stays a space, in the text and in the vocabulary alike. */
typedef struct {
    bool collapse; /* a run of spaces into one */
    bool strip_left;
    bool strip_right;
    Prefix prefix;
} SpaceRule;

static inline bool changes_spaces(const SpaceRule *rule) {
    return rule->collapse || rule->strip_left || rule->strip_right || rule->prefix != PREFIX_NEVER;
}

/* Appends to `out`. `at_start` says that nothing comes before this text in its document. */
Status normalize_spaces(const SpaceRule *rule, Text text, bool at_start, Buffer *out);
