/* The hot loop: cut a text into pieces, and copy each piece's ids from the cache.
 *
 * 1. Find the kind of each byte: letter, digit, space, and so on.
 * 2. Cut wherever the kinds show that the two sides can be encoded apart (`CutRules`, in scan.h).
 * 3. For a few dozen pieces at once, work out where the cache keeps them, and have the processor fetch those places.
 * 4. Copy each piece's ids. A piece that is new is left to new_pieces.c.
 *
 * For a split pattern with no cut rules, splitter.c takes the place of steps 1 and 2.
 */

#include "encoder.h"

#define WINDOW 512 /* bytes that go through steps 2 to 4 together */

Status classify(Encoder *encoder, Text text, uint8_t *kinds) {
    const Characters *characters = &encoder->model->characters;
    size_t at = 0;
    while (true) {
        at += encoder->scanner->translate_ascii(characters->ascii_kinds, slice(text, at, text.size), kinds + at);
        if (at == text.size) break;
        do {
            Character character = character_at(text, at);
            uint8_t traits;
            TRY(traits_of(characters, encoder->reference, character.code, &traits));
            uint8_t kind = traits & KIND_MASK;
            if (kind == KIND_UNPROVEN) return UNPROVEN;
            memset(kinds + at, kind | CONTINUES, 4); /* The next character overwrites any that are too many. */
            kinds[at] = kind;
            at += character.size;
        } while (at < text.size && !is_ascii_ahead(text, at));
    }
    memset(kinds + text.size, KIND_NONE, PADDING);
    return OK;
}

static Piece piece_between(const Encoder *encoder, size_t start, size_t stop) {
    return (Piece){slice(text_of(&encoder->words), start, stop), encoder->kinds.bytes + start, false};
}

/* The result must have room for the piece's gap. */
static Status wait_for_ids(Encoder *encoder, Piece piece, Key key) {
    expect_word(encoder->model, piece.text);
    encoder->waiting[encoder->waiting_count++] =
        (NewPiece){.piece = piece, .key = key, .gap = encoder->ids.size, .text_index = encoder->text_index};
    encoder->ids.size += piece.text.size * encoder->model->id_size;
    return encoder->waiting_count == MOST_WAITING ? encode_new_pieces(encoder) : OK;
}

/* For a piece that is long, has many ids, stands second in its bucket, or is new. */
__attribute__((noinline)) static Status encode_slowly(Encoder *encoder, Piece piece, Key key) {
    Text cached;
    if (!cache_find(&encoder->piece_ids, key, piece.text, &cached)) return wait_for_ids(encoder, piece, key);
    append_cached(&encoder->ids, cached);
    return OK;
}

/* Steps 3 and 4. Piece i runs from cuts[i] to cuts[i + 1]. */
static Status encode_window(Encoder *encoder, const uint32_t *cuts, size_t count) {
    const Cache cache = encoder->piece_ids;
    Text text = text_of(&encoder->words);
    Key keys[WINDOW + 1];
    const Entry *entries[WINDOW + 1];
    for (size_t i = 0; i < count; i++) {
        keys[i] = key_of(slice(text, cuts[i], cuts[i + 1]));
        entries[i] = bucket_of(&cache, keys[i])->entries;
        __builtin_prefetch(entries[i]);
    }

    TRY(reserve(&encoder->ids, (size_t)(cuts[count] - cuts[0]) * encoder->model->id_size));
    uint8_t *out = encoder->ids.bytes + encoder->ids.size;
    for (size_t i = 0; i < count; i++) {
        const Entry *entry = entries[i];
        size_t size = entry->value_size;
        if (__builtin_expect(same_key(entry->key, keys[i]) && size <= INLINE_SIZE, true)) {
            /* One move of 16 bytes is faster than an exact one. The next piece overwrites the excess. */
            memcpy(out, (const uint8_t *)entry + offsetof(Entry, value), 16);
            out += size;
        } else {
            encoder->ids.size = (size_t)(out - encoder->ids.bytes);
            TRY(encode_slowly(encoder, piece_between(encoder, cuts[i], cuts[i + 1]), keys[i]));
            out = encoder->ids.bytes + encoder->ids.size;
        }
    }
    encoder->ids.size = (size_t)(out - encoder->ids.bytes);
    return OK;
}

/* A pattern that treats the end of a document specially would give these ids to no other piece, so none is cached. */
static Status encode_final_piece(Encoder *encoder, size_t start) {
    Piece piece = piece_between(encoder, start, encoder->words.size);
    piece.ends_document = true;
    TRY(reserve(&encoder->ids, piece.text.size * encoder->model->id_size));
    return wait_for_ids(encoder, piece, key_of(piece.text));
}

/* Neighbouring words from the splitter, which wait for steps 3 and 4. */
typedef struct {
    Encoder *encoder;
    uint32_t cuts[1 + WINDOW];
    size_t count;
} WordWindow;

static Status add_to_window(void *context, Text word) {
    WordWindow *window = context;
    uint32_t start = (uint32_t)(word.bytes - window->encoder->words.bytes);
    if (window->count == WINDOW || start != window->cuts[window->count]) { /* A step may have removed some text. */
        TRY(encode_window(window->encoder, window->cuts, window->count));
        window->cuts[0] = start;
        window->count = 0;
    }
    window->cuts[++window->count] = start + (uint32_t)word.size;
    return OK;
}

static Status encode_split_words(Encoder *encoder, Text text) {
    WordWindow window;
    window.encoder = encoder;
    window.cuts[0] = 0;
    window.count = 0;
    TRY(split_words(&encoder->model->splitter, encoder->reference, text, add_to_window, &window));
    return encode_window(encoder, window.cuts, window.count);
}

Status encode_pieces(Encoder *encoder, size_t first) {
    const Model *model = encoder->model;
    Text text = text_of(&encoder->words);
    if (text.size == first) return OK;
    if (text.size > LONGEST_TEXT) return UNPROVEN;
    if (model->splitter.step_count > 0) return encode_split_words(encoder, slice(text, first, text.size));
    TRY(classify(encoder, slice(text, first, text.size), encoder->kinds.bytes + first));

    uint32_t cuts[1 + WINDOW + SPARE_CUTS];
    cuts[0] = (uint32_t)first; /* where the next piece starts */
    for (size_t start = first + 1; start < text.size; start += WINDOW) {
        size_t stop = smaller(start + WINDOW, text.size);
        size_t count = encoder->scanner->find_cuts(&model->cut_rules, encoder->kinds.bytes, start, stop, cuts + 1);
        TRY(encode_window(encoder, cuts, count));
        cuts[0] = cuts[count];
    }
    cuts[1] = (uint32_t)text.size;
    return model->splitting.joins_final_spaces ? encode_final_piece(encoder, cuts[0]) : encode_window(encoder, cuts, 1);
}
