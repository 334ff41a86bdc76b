/* Splitting a piece of text into words (pre-tokens), as each family's regular expression does. */

#pragma once

#include "characters.h"

/* Python's `Pattern` has the same numbers, and patterns.py has the expressions. */
typedef enum { PATTERN_NONE, PATTERN_GPT2, PATTERN_GPT4, PATTERN_O200K, PATTERN_DEEPSEEK, PATTERN_BERT } Pattern;

typedef struct {
    Pattern pattern;
    size_t longest_number;   /* in digits; 0 for no limit */
    bool isolates_numbers;   /* An earlier step cuts them out, so the pattern sees the text end at a number. */
    bool has_contractions;   /* For o200k: whether "it's" is one word. */
    bool joins_final_spaces; /* Whitespace that ends the document is one word, even with a line break in it. */
} Splitting;

/* A piece of text, and the kind of each of its bytes. */
typedef struct {
    Text text;
    const uint8_t *kinds;
    bool ends_document;
} Piece;

typedef struct {
    const Splitting *splitting;
    Piece piece;
    size_t at;
    size_t section_end; /* Where the text ends for the pattern: see `isolates_numbers`. */
} Words;

static inline Words words_of(const Splitting *splitting, Piece piece) {
    return (Words){splitting, piece, 0, 0};
}

/* Gives the next word, which is never empty, or false if there is none. */
bool next_word(Words *words, Text *word);
