/* Byte-pair encoding, over a word's bytes (GPT-2, Llama 3) or over its characters (Llama 2, Mistral, Gemma). */

#pragma once

#include "workspace.h"

typedef struct {
    Vocabulary vocabulary;
    Merges merges;
    bool starts_from_characters;
    bool prefers_whole_words;
    bool drops_unknown_bytes;
    bool lacks_bytes;           /* whether a word may have a byte that is neither dropped nor has an id */
    uint32_t byte_ids[256];     /* for each byte on its own, or NO_ID */
    uint32_t fallback_ids[256]; /* for the bytes of a character that is no token, or NO_ID */
} Bpe;

Status bpe_init(Bpe *bpe, const Tables *tables);
void bpe_free(Bpe *bpe);

/* Queues a word, which must be padded. By the time that `bpe_finish` returns, its ids have been appended to
 * `work->ids`, after those of earlier words, and their number has been added to `*total`. */
Status bpe_queue_word(const Bpe *bpe, Text word, Workspace *work, size_t *total);
Status bpe_finish(const Bpe *bpe, Workspace *work);

/* Applies the merges to these parts. Each then has its `count` ids at `tokens + 1`. */
void merge_short(const Merges *merges, Part **parts, size_t count);

/* Applies the merges to `*count` ids, at least two, in place, in n log n steps. */
Status merge_long(const Merges *merges, uint32_t *ids, size_t *count, Buffer *scratch);
