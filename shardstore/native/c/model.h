/* A tokenizer, ready to run. Any number of threads may share one. */

#pragma once

#include "bpe.h"
#include "unigram.h"
#include "wordpiece.h"

typedef struct {
    size_t id_size; /* 2 or 4 bytes */
    Characters characters;

    AddedTokens raw_tokens;
    bool normalizes;
    SpaceRule normalizer_spaces;
    AddedTokens normalized_tokens;
    SpaceRule splitter_spaces;
    CutRules cut_rules;
    Splitting splitting;
    Splitter splitter; /* If it has steps, they take the place of the two above. */

    Algorithm algorithm; /* which of the next three is in use */
    Bpe bpe;
    WordPiece wordpiece;
    Unigram unigram;
} Model;

Status model_new(const Tables *tables, Model **model);
void model_free(Model *model);

/* Whether `queue_word` or `finish_words` can give UNPROVEN. */
static inline bool has_unproven_words(const Model *model) {
    return model->bpe.lacks_bytes;
}

/* A hint that `queue_word` will soon get this text. */
static inline void expect_word(const Model *model, Text word) {
    if (model->bpe.prefers_whole_words && word.size <= LONGEST_CACHED) prefetch_token(&model->bpe.vocabulary, word);
}

/* By the time that `finish_words` returns, the word's ids have been appended to `work->ids`, after those of earlier
 * words, and their number has been added to `*total`. Only BPE really waits until then. */
static inline Status queue_word(const Model *model, Text word, Workspace *work, size_t *total) {
    size_t size_before = work->ids.size;
    switch (model->algorithm) {
    case WORDPIECE: TRY(wordpiece_encode(&model->wordpiece, word, &work->ids)); break;
    case UNIGRAM: TRY(unigram_encode(&model->unigram, word, &work->scratch, &work->ids)); break;
    default: return bpe_queue_word(&model->bpe, word, work, total);
    }
    *total += (work->ids.size - size_before) / sizeof(uint32_t);
    return OK;
}

static inline Status finish_words(const Model *model, Workspace *work) {
    return work->queued > 0 ? bpe_finish(&model->bpe, work) : OK;
}
