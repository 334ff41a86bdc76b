/* Everything that defines a tokenizer, as Python hands it over. Python's `Tables` explains each field.
 *
 * Nothing in it is trusted, and nothing is kept: `model_new` checks and copies what it needs.
 */

#pragma once

#include "added.h"
#include "normalize.h"
#include "pretokenize.h"
#include "splitter.h"

/* Python's `Algorithm` has the same numbers. */
typedef enum { BYTE_BPE, CHARACTER_BPE, WORDPIECE, UNIGRAM } Algorithm;

typedef struct {
    size_t id_size;

    AddedTable raw_tokens;
    bool normalizes;
    Text ascii_normalized;
    SpaceRule normalizer_spaces;
    AddedTable normalized_tokens;
    SpaceRule splitter_spaces;
    Text ascii_kinds;
    Text cut_rules;
    Splitting splitting;
    SplitTable split_steps;

    Algorithm algorithm;
    Texts vocabulary;
    Numbers fallback_ids;
    uint32_t unknown_id;

    Texts merges;
    Numbers token_ranks;
    bool prefers_whole_words;
    bool drops_unknown_bytes;

    Text continuation_prefix;
    size_t longest_word;

    const double *scores;
    size_t score_count;
    double unknown_score;
    bool sums_in_float32;
} Tables;
