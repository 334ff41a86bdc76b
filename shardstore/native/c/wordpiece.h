/* WordPiece, as in BERT. */

#pragma once

#include "tables.h"

typedef struct {
    Trie trie;
    uint32_t continuations; /* the node that "##" leads to, or NO_NODE */
    uint32_t unknown_id;
    size_t longest_word; /* in characters */
} WordPiece;

Status wordpiece_init(WordPiece *wordpiece, const Tables *tables);
void wordpiece_free(WordPiece *wordpiece);
Status wordpiece_encode(const WordPiece *wordpiece, Text word, Buffer *ids);
