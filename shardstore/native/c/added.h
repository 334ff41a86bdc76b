/* Added tokens: spellings that are taken out of the text before the model sees it, such as <|im_start|>. */

#pragma once

#include "trie.h"

/* Python's `Added` has the same numbers. */
#define STRIPS_LEFT 1 /* It also takes the whitespace before it. */
#define STRIPS_RIGHT 2
#define STAYS_TEXT 4 /* It is not taken out, but no other token is found inside it. */
#define NEEDS_REFERENCE 8

typedef struct {
    Texts spellings;
    Numbers ids;
    Numbers flags;
} AddedTable;

typedef struct {
    uint32_t id;
    uint32_t flags;
} AddedToken;

typedef struct {
    Trie trie;
    AddedToken *tokens;
    size_t count;
    int only_first_byte;       /* the byte that all of them start with, or -1 */
    bool may_start[256 * 256]; /* by a text's first two bytes */
} AddedTokens;

Status added_init(AddedTokens *added, const AddedTable *table);
void added_free(AddedTokens *added);

/* Where a token was found, with the whitespace that it takes. If none was, `id` is NO_ID and both are the text's end.
 */
typedef struct {
    size_t start;
    size_t stop;
    uint32_t id;
} Found;

/* Finds the first token from `from` on, and of those that start at one place the longest. */
Status find_added(const AddedTokens *added, Text text, size_t from, Found *found);
