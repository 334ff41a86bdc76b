/* Encoding the pieces that the cache doesn't have. They are taken a few dozen at a time: see bpe_short.c for why.
 *
 * Until then each has a gap in the result, large enough for any outcome. With "." for unused room:
 *
 *   before:  11 12 . . . . 13 . . . 14
 *   after:   11 12 70 71 13 72 14
 */

#include "encoder.h"

static bool is_same_piece(const NewPiece *a, const NewPiece *b) {
    if (!same_key(a->key, b->key) || a->piece.ends_document != b->piece.ends_document) return false;
    return memcmp(a->piece.text.bytes, b->piece.text.bytes, a->piece.text.size) == 0;
}

/* Leaves the ids of each distinct piece in `work.ids`. */
static Status encode_distinct(Encoder *encoder, NewPiece *waiting, size_t count) {
    const Model *model = encoder->model;
    Workspace *work = &encoder->work;
    uint8_t latest_by_hash[256] = {0}; /* A new word often comes again at once. Missing that only repeats work. */
    work->queued = 0;
    TRY(empty_and_reserve(&work->ids, 0));
    for (size_t i = 0; i < count; i++) {
        NewPiece *new = &waiting[i];
        new->count = 0;
        uint8_t *earlier = &latest_by_hash[hash_of_key(new->key) >> 56];
        new->twin = *earlier < i &&is_same_piece(&waiting[*earlier], new) ? *earlier : i;
        if (new->twin < i) continue;
        *earlier = (uint8_t)i;
        Words words = words_of(&model->splitting, new->piece);
        Text word;
        while (next_word(&words, &word)) TRY(queue_word(model, word, work, &new->count));
    }
    TRY(finish_words(model, work));

    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        waiting[i].first = first;
        first += waiting[i].count;
    }
    return OK;
}

/* Returns the ids as they now stand at `out`. */
static Text write_ids(const Encoder *encoder, const NewPiece *new, uint8_t *out) {
    const uint32_t *ids = (const uint32_t *)encoder->work.ids.bytes + new->first;
    if (encoder->model->id_size == sizeof(uint32_t)) {
        memcpy(out, ids, new->count * sizeof(uint32_t));
    } else {
        for (size_t i = 0; i < new->count; i++) ((uint16_t *)out)[i] = (uint16_t)ids[i];
    }
    return (Text){out, new->count * encoder->model->id_size};
}

/* An earlier text becomes shorter than was counted, and the present one starts sooner. */
static void note_unused_room(Encoder *encoder, const NewPiece *new, size_t unused_ids) {
    if (new->text_index == encoder->text_index) return;
    encoder->lengths[new->text_index] -= (int64_t)unused_ids;
    encoder->text_start -= unused_ids * encoder->model->id_size;
}

Status encode_new_pieces(Encoder *encoder) {
    NewPiece *waiting = encoder->waiting;
    size_t count = encoder->waiting_count;
    if (count == 0) return OK;
    encoder->waiting_count = 0;
    TRY(encode_distinct(encoder, waiting, count));

    Buffer *result = &encoder->ids;
    size_t end = waiting[0].gap; /* of the part of the result that is final */
    for (size_t i = 0; i < count; i++) {
        const NewPiece *new = &waiting[i];
        Text ids = write_ids(encoder, &waiting[new->twin], result->bytes + end);
        if (new->twin == i && !new->piece.ends_document)
            cache_store(&encoder->piece_ids, new->key, new->piece.text, ids);
        end += ids.size;
        note_unused_room(encoder, new, new->piece.text.size - waiting[new->twin].count);

        size_t after_gap = new->gap + new->piece.text.size * encoder->model->id_size;
        size_t next_gap = i + 1 < count ? waiting[i + 1].gap : result->size;
        memmove(result->bytes + end, result->bytes + after_gap, next_gap - after_gap);
        end += next_gap - after_gap;
    }
    result->size = end;
    return OK;
}
