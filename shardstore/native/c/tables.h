/* Everything that defines a tokenizer, as Python hands it over. Python's `Tables` explains each field.
 *
 * Nothing in it is trusted, and `model_new` checks what it needs. It copies all that, but for the merge table, which
 * must outlive the model.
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
    Text merge_table;
    bool prefers_whole_words;
    bool drops_unknown_bytes;

    Text continuation_prefix;
    size_t longest_word;

    const double *scores;
    size_t score_count;
    double unknown_score;
    bool sums_in_float32;
} Tables;
