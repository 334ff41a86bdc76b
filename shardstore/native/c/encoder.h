/* From texts to ids. Start reading here.
 *
 * A text goes through the same steps as in the reference:
 *
 * 1. Take out the added tokens that are matched as they are spelled (added.c).
 * 2. Normalize what lies between them (normalize.c).
 * 3. Take out the added tokens that are matched after normalizing.
 * 4. Split the rest into words (pretokenize.c or splitter.c), and encode each (bpe.c, wordpiece.c or unigram.c).
 *
 * Step 4 is slow, but text repeats itself. So pieces.c cuts the text into pieces of about a word, looks each up in a
 * cache, and has new_pieces.c take step 4 only for those that are new.
 *
 * A text must be valid UTF-8. Any other is safe to pass, but its ids mean nothing, and it may spoil the cache.
 */

#pragma once

#include "model.h"

#define MOST_WAITING 64

/* A piece that isn't in the cache. It waits to be encoded with others, and meanwhile has a gap in the result. */
typedef struct {
    Piece piece;
    Key key;
    size_t gap;  /* where it starts in `ids`. It has room for one id for each byte of the piece. */
    size_t twin; /* the waiting piece whose ids it takes: itself, or an earlier one with the same text */
    size_t text_index;
    size_t first; /* where its ids start in `work.ids` */
    size_t count;
} NewPiece;

/* What one thread needs in order to encode: its caches and its buffers. */
typedef struct {
    const Model *model;
    const Scanner *scanner;
    const Reference *reference; /* during a call of `encode_texts` */
    Cache piece_ids;
    unsigned most_cache_bits;
    Cache normalizer_answers;

    Buffer normalized;
    Buffer spaced;
    Buffer words; /* the texts that step 4 works on: the present one, and any that waiting pieces point into */
    Buffer kinds; /* of each byte of `words` */
    NewPiece waiting[MOST_WAITING];
    size_t waiting_count;
    int64_t *lengths;  /* of the texts so far. Each counts the whole gaps of its waiting pieces. */
    size_t text_index; /* of the present text */
    size_t text_start; /* where its ids start */
    Workspace work;
    Buffer ids; /* the result, in ids of `model->id_size` bytes */
} Encoder;

/* The cache of pieces takes 96 << cache_bits bytes at first, and up to eight times that. */
Status encoder_new(const Model *model, const Scanner *scanner, unsigned cache_bits, Encoder **encoder);
void encoder_free(Encoder *encoder);

/* Leaves the ids of all texts in `encoder->ids`, and how many each has in `lengths`. An unproven text gets the length
 * -1 and no ids. `characters` counts those of the others. */
Status encode_texts(Encoder *encoder, const Reference *reference, const Texts *texts, int64_t *lengths,
                    size_t *characters);

/* Frees any buffer that a very long text has left large. Call it once the ids have been taken. */
void encoder_shrink(Encoder *encoder);

/* Writes the kind of each byte of a padded text, and pads those too. It may ask `encoder->reference`. */
Status classify(Encoder *encoder, Text text, uint8_t *kinds);

/* Step 4 for the text in `encoder->words` from `first` on. New pieces may be left waiting. */
Status encode_pieces(Encoder *encoder, size_t first);

/* Encodes the waiting pieces, caches their ids, and puts those in their gaps. */
Status encode_new_pieces(Encoder *encoder);
