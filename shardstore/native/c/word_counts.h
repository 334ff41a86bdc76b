/* How often each distinct word occurs in some texts. It is all that training needs to know of them. */

#pragma once

#include "encoder.h"

/* A slot of a hash table with open addressing. Most words are told apart by their first bytes alone. */
typedef struct {
    uint64_t head;  /* the first 8 bytes, filled up with zeros */
    uint64_t count; /* 0 in a free slot */
    uint64_t start; /* in `spellings` */
    uint32_t size;
    uint32_t hash;
} CountedWord;

/* All zeros is an empty table. */
typedef struct {
    CountedWord *slots;
    size_t slot_count; /* a power of two */
    size_t word_count;
    Buffer spellings;
    Buffer found; /* the words of the present text, each as a `Text` */
} WordCounts;

void word_counts_free(WordCounts *counts);

/* Splits each text as the encoder's model does, and counts its words. That model must have no normalizer.
 * If the splitting of text i is unproven, none of its words is counted, and is_unproven[i] is set. */
Status count_words(WordCounts *counts, Encoder *encoder, const Reference *reference, const Texts *texts,
                   uint8_t *is_unproven);

/* Counts word i of `words` as if it had occurred times[i] times. */
Status add_words(WordCounts *counts, const Texts *words, const uint64_t *times);

/* Adds all the counts of `other`, and empties that. */
Status move_counts(WordCounts *counts, WordCounts *other);

static inline Text spelling_of(const WordCounts *counts, const CountedWord *word) {
    return (Text){counts->spellings.bytes + word->start, word->size};
}
