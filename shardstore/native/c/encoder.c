/* The steps that encoder.h lists, but for the last. */

#include "encoder.h"

#define SMALL_CACHE_BITS 16
#define WORDS_KEPT (32 << 10)
#define LARGEST_IDLE_BUFFER (16 << 20)

Status encoder_new(const Model *model, const Scanner *scanner, unsigned cache_bits, Encoder **result) {
    Encoder *encoder = calloc(1, sizeof(Encoder));
    if (encoder == NULL) return NO_MEMORY;
    encoder->model = model;
    encoder->scanner = scanner;
    encoder->most_cache_bits = cache_bits + 3;
    unsigned small_bits = smaller(cache_bits, SMALL_CACHE_BITS);
    Status status = cache_init(&encoder->piece_ids, cache_bits);
    if (status == OK) status = cache_init(&encoder->normalizer_answers, small_bits);
    if (status == OK) status = cache_init(&encoder->work.part_ids, small_bits);
    if (status != OK) {
        encoder_free(encoder);
        return status;
    }
    *result = encoder;
    return OK;
}

static void release_work_buffers(Encoder *encoder, size_t largest_kept) {
    Buffer *buffers[] = {&encoder->normalized, &encoder->spaced,       &encoder->words,    &encoder->kinds,
                         &encoder->work.ids,   &encoder->work.scratch, &encoder->work.word};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) {
        if (buffers[i]->capacity > largest_kept) release(buffers[i]);
    }
}

void encoder_shrink(Encoder *encoder) {
    if (encoder->ids.capacity > LARGEST_IDLE_BUFFER) release(&encoder->ids);
}

void encoder_free(Encoder *encoder) {
    cache_free(&encoder->piece_ids);
    cache_free(&encoder->normalizer_answers);
    cache_free(&encoder->work.part_ids);
    release_work_buffers(encoder, 0);
    release(&encoder->ids);
    free(encoder);
}

/* `at_start` says that nothing comes before the text in its document. */
typedef Status (*EncodeSegment)(Encoder *encoder, Text text, bool at_start);

/* Appends the id of each added token in the text, and has `encode_segment` encode what lies between them. */
static Status encode_around(Encoder *encoder, const AddedTokens *added, Text text, bool at_start,
                            EncodeSegment encode_segment) {
    for (size_t at = 0; at < text.size;) {
        Found found;
        TRY(find_added(added, text, at, &found));
        if (found.start > at) TRY(encode_segment(encoder, slice(text, at, found.start), at_start && at == 0));
        /* On a little-endian machine, the first two bytes of a uint32 are its value as a uint16. */
        if (found.id != NO_ID) TRY(append(&encoder->ids, &found.id, encoder->model->id_size));
        at = found.stop;
    }
    return OK;
}

static Status encode_words(Encoder *encoder, Text text, bool at_start) {
    /* Waiting pieces point into `words` and `kinds`, so these may start again, or move, only once none waits. */
    size_t needed = text.size + 1;
    if (encoder->waiting_count == 0 || encoder->words.size + needed > WORDS_KEPT) {
        TRY(encode_new_pieces(encoder));
        TRY(empty_and_reserve(&encoder->words, needed > WORDS_KEPT ? needed : WORDS_KEPT));
        TRY(empty_and_reserve(&encoder->kinds, needed > WORDS_KEPT ? needed : WORDS_KEPT));
    }
    size_t start = encoder->words.size;
    /* This copies the text even if no space changes, because step 4 needs it padded. */
    TRY(normalize_spaces(&encoder->model->splitter_spaces, text, at_start, &encoder->words));
    return encode_pieces(encoder, start);
}

static Status normalize_and_encode(Encoder *encoder, Text text, bool at_start) {
    const Model *model = encoder->model;
    if (model->normalizes) {
        Normalizer normalizer = {&model->characters, encoder->reference, encoder->scanner,
                                 &encoder->normalizer_answers};
        TRY(normalize_characters(&normalizer, text, &encoder->normalized));
        text = text_of(&encoder->normalized);
    }
    if (changes_spaces(&model->normalizer_spaces)) {
        encoder->spaced.size = 0;
        TRY(normalize_spaces(&model->normalizer_spaces, text, at_start, &encoder->spaced));
        text = text_of(&encoder->spaced);
    }
    return encode_around(encoder, &model->normalized_tokens, text, at_start, encode_words);
}

/* Takes back all that the present text has added to the result. */
static void discard_text(Encoder *encoder) {
    while (encoder->waiting_count > 0 &&
           encoder->waiting[encoder->waiting_count - 1].text_index == encoder->text_index) {
        encoder->waiting_count--;
    }
    encoder->ids.size = encoder->text_start;
}

static Status encode_text(Encoder *encoder, Text text) {
    TRY(encode_around(encoder, &encoder->model->raw_tokens, text, true, normalize_and_encode));
    /* If a word can turn out to be unproven, it must be known which text that was. */
    return has_unproven_words(encoder->model) ? encode_new_pieces(encoder) : OK;
}

static Status encode_each(Encoder *encoder, const Texts *texts, size_t *characters) {
    TRY(empty_and_reserve(&encoder->ids, 0));
    encoder->waiting_count = 0;
    *characters = 0;
    for (size_t i = 0; i < texts->count; i++) {
        Text text;
        TRY(text_at(texts, i, &text));
        encoder->text_index = i;
        encoder->text_start = encoder->ids.size;
        Status status = encode_text(encoder, text);
        if (status == UNPROVEN) {
            discard_text(encoder);
            encoder->lengths[i] = -1;
            continue;
        }
        TRY(status);
        encoder->lengths[i] = (int64_t)((encoder->ids.size - encoder->text_start) / encoder->model->id_size);
        *characters += count_characters(text);
    }
    encoder->text_index = texts->count;
    return encode_new_pieces(encoder);
}

Status encode_texts(Encoder *encoder, const Reference *reference, const Texts *texts, int64_t *lengths,
                    size_t *characters) {
    encoder->reference = reference;
    encoder->lengths = lengths;
    cache_grow_if_crowded(&encoder->piece_ids, encoder->most_cache_bits);
    Status status = encode_each(encoder, texts, characters);
    encoder->reference = NULL;
    release_work_buffers(encoder, LARGEST_IDLE_BUFFER);
    return status;
}
