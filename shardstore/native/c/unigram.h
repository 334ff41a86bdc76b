/* Unigram, as in T5 and XLM-R. */

#pragma once

#include "workspace.h"

typedef struct {
    Trie trie;
    double *scores; /* by id */
    uint32_t unknown_id;
    double unknown_score;
    bool sums_in_float32;
    bool has_fallback;
    uint32_t fallback_ids[256];
} Unigram;

Status unigram_init(Unigram *unigram, const Tables *tables);
void unigram_free(Unigram *unigram);
Status unigram_encode(const Unigram *unigram, Text word, Buffer *scratch, Buffer *ids);
