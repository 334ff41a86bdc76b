/* Running the engine on one input. Besides what the sanitizers find, these must hold:
 *
 * - The AVX2 scanner and the portable one give the same result.
 * - A tiny cache gives the same ids as a larger one, and a full cache the same as an empty one.
 * - Every result stays inside its output.
 */

#include "arrays.h"
#include "fuzz.h"
#include "jsonl.h"
#include "minhash.h"
#include "search.h"
#include "trainer.h"
#include "words.h"

#define TINY_CACHE_BITS 1
#define LARGER_CACHE_BITS 8
#define LONGEST_DRAWN_TEXT 3000 /* Runs stop growing here. It is more than the engine's windows and rings hold. */

static bool is_same(Text a, Text b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}

/* Repeats the text's last few pieces, which start at `start`. */
static void repeat_end(Buffer *text, size_t start, size_t times) {
    size_t size = text->size - start;
    CHECK(reserve(text, smaller(times * size, LONGEST_DRAWN_TEXT)) == OK);
    for (; times > 0 && text->size + size <= LONGEST_DRAWN_TEXT; times--) {
        memcpy(text->bytes + text->size, text->bytes + start, size);
        text->size += size;
    }
}

/* Many pieces that all differ, which fill a cache's overflow area. */
static void put_noise(Buffer *text, uint32_t seed) {
    while (text->size < LONGEST_DRAWN_TEXT) {
        seed = seed * 1664525 + 1013904223;
        put(text, common_character((seed >> 24) % COMMON_CHARACTERS));
    }
}

/* A text is a few runs. Each is a few characters and tokens, and may be repeated. */
static void add_drawn_text(Input *input, const TextList *spellings, TextList *list) {
    Buffer text = {0};
    put(&text, text_from(""));
    for (size_t runs = draw_below(input, 12); runs > 0; runs--) {
        size_t start = text.size;
        for (size_t pieces = 1 + draw_below(input, 6); pieces > 0; pieces--) {
            bool is_token = spellings->count > 0 && one_in(input, 4);
            put(&text, is_token ? listed_text(spellings, draw_below(input, spellings->count)) : draw_character(input));
        }
        if (one_in(input, 4)) repeat_end(&text, start, draw_byte(input));
        if (one_in(input, 32)) put_noise(&text, draw_byte(input));
    }
    if (text.size > 0 && one_in(input, 16)) text.size--; /* This may cut a character short. */
    add_text(list, text_of(&text));
    release(&text);
}

static Texts draw_texts(Input *input, const TextList *spellings) {
    TextList list = {0};
    for (size_t count = 1 + draw_below(input, 3); count > 0; count--) add_drawn_text(input, spellings, &list);
    return finish_list(input, &list);
}

/* Encoding */

typedef struct {
    Status status;
    Text ids;
    Text lengths;
    size_t characters;
} Encoded;

static Encoded encode(Encoder *encoder, const Reference *reference, const Texts *texts) {
    Encoded result = {0};
    int64_t *lengths = new_block(texts->count * sizeof(int64_t));
    result.status = encode_texts(encoder, reference, texts, lengths, &result.characters);
    CHECK(result.status != UNPROVEN);
    if (result.status != OK) return (Encoded){.status = result.status};

    size_t id_count = 0;
    for (size_t i = 0; i < texts->count; i++) {
        CHECK(lengths[i] >= -1);
        if (lengths[i] > 0) id_count += (size_t)lengths[i];
    }
    CHECK(id_count * encoder->model->id_size == encoder->ids.size);
    result.ids = (Text){copy_to_block(encoder->ids.bytes, encoder->ids.size), encoder->ids.size};
    result.lengths = (Text){(const uint8_t *)lengths, texts->count * sizeof(int64_t)};
    encoder_shrink(encoder);
    return result;
}

static bool is_same_result(Encoded a, Encoded b) {
    return a.status == b.status && a.characters == b.characters && is_same(a.ids, b.ids) &&
           is_same(a.lengths, b.lengths);
}

static bool are_valid(const Texts *texts) {
    for (size_t i = 0; i < texts->count; i++) {
        Text text;
        if (text_at(texts, i, &text) != OK || check_text(text) == TEXT_INVALID) return false;
    }
    return true;
}

static Encoder *new_encoder(const Model *model, const Scanner *scanner, unsigned cache_bits) {
    Encoder *encoder;
    CHECK(encoder_new(model, scanner, cache_bits, &encoder) == OK);
    return encoder;
}

static void compare_encoders(const Model *model, const Reference *reference, const Texts *texts, bool is_orderly) {
    Encoder *fastest = new_encoder(model, fastest_scanner(), TINY_CACHE_BITS);
    Encoder *portable = new_encoder(model, &PORTABLE_SCANNER, TINY_CACHE_BITS);
    Encoder *larger = new_encoder(model, fastest_scanner(), LARGER_CACHE_BITS);

    /* This comes first. In invalid UTF-8, the matcher may step back onto a character that only a later text has, and
     * the model learns of characters as it meets them. */
    Encoded from_empty_cache = encode(larger, reference, texts);
    Encoded from_full_cache = encode(larger, reference, texts);
    Encoded expected = encode(fastest, reference, texts);
    CHECK(is_same_result(expected, encode(portable, reference, texts)));
    if (is_orderly) {
        CHECK(is_same_result(expected, from_empty_cache));
        CHECK(is_same_result(expected, from_full_cache));
    }
    WordCounts counts = {0};
    count_words(&counts, fastest, reference, texts, new_block(texts->count)); /* It may refuse the model. */
    word_counts_free(&counts);
    encoder_free(fastest);
    encoder_free(portable);
    encoder_free(larger);
}

static void fuzz_encoding(Input *input) {
    FakeReference fake;
    TextList spellings = {0};
    Reference reference = draw_reference(input, &fake);
    Tables tables = draw_tables(input, &fake, &spellings);
    Model *model;
    Status status = model_new(&tables, &model);
    CHECK(status == OK || status == BAD_ARGUMENT);
    /* The cache is right only if a piece's bytes decide their kinds. In invalid UTF-8, the neighbours have a say. */
    bool keeps_utf8 =
        !fake.is_erratic && are_valid(&tables.raw_tokens.spellings) && are_valid(&tables.normalized_tokens.spellings);
    free_blocks(); /* The model must not point into its tables. */

    if (status == OK) {
        Texts texts = draw_texts(input, &spellings);
        compare_encoders(model, &reference, &texts, keeps_utf8 && are_valid(&texts));
        model_free(model);
    }
    release(&spellings.data);
}

/* JSON Lines */

static const char *draw_string(Input *input, const char *const *strings, size_t count) {
    return strings[draw_below(input, count)];
}

static void put_json_string(Input *input, Buffer *json) {
    static const char *const PARTS[] = {
        "a", "\u65e5", "\\n", "\\\"", "\\\\", "\\u0041", "\\u00e9", "\\u65E5", "\\ud83e\\udd8a",
        "a run that is longer than one vector of bytes",
    };
    static const char *const BAD_PARTS[] = {"\\ud83e", "\\udd8a", "\\ud83e\\u0041", "\\u12", "\\x", "\t"};
    put(json, text_from("\""));
    for (size_t parts = draw_below(input, 6); parts > 0; parts--) {
        put(json, text_from(draw_string(input, PARTS, COUNT_OF(PARTS))));
    }
    if (one_in(input, 32)) put(json, text_from(draw_string(input, BAD_PARTS, COUNT_OF(BAD_PARTS))));
    put(json, text_from("\""));
}

static void put_json_value(Input *input, Buffer *json) {
    static const char *const SIMPLE[] = {"0", "-12.5e+3", "1E-2", "null", "true", "false", "NaN", "[ ]", "{ }"};
    size_t depth = one_in(input, 16) ? draw_below(input, 100) : draw_below(input, 3);
    for (size_t level = 0; level < depth; level++) put(json, text_from(level % 2 ? "{\"a\": " : "[1, "));
    if (one_in(input, 2)) {
        put_json_string(input, json);
    } else {
        put(json, text_from(draw_string(input, SIMPLE, COUNT_OF(SIMPLE))));
    }
    for (size_t level = depth; level > 0; level--) put(json, text_from(level % 2 ? "]" : "}"));
}

/* The record's text is `depth` objects down, each time under the name "a". */
static void put_record(Input *input, size_t depth, Buffer *json) {
    if (depth == 0) {
        put_json_string(input, json);
        return;
    }
    put(json, text_from("{\"a\":"));
    put_record(input, depth - 1, json);
    for (size_t others = draw_below(input, 3); others > 0; others--) {
        put(json, text_from(", "));
        put_json_string(input, json);
        put(json, text_from(" : "));
        put_json_value(input, json);
    }
    put(json, text_from("}"));
}

static Text draw_json_lines(Input *input, size_t depth) {
    static const char *const LINE_ENDS[] = {"\n", "\r\n", "\n \n"};
    Buffer json = {0};
    for (size_t records = 1 + draw_below(input, 3); records > 0; records--) {
        put_record(input, depth, &json);
        put(&json, text_from(draw_string(input, LINE_ENDS, COUNT_OF(LINE_ENDS))));
    }
    for (size_t changes = draw_below(input, 3); changes > 0; changes--) {
        size_t at = draw_below(input, json.size);
        json.bytes[at] = draw_byte(input);
    }
    if (one_in(input, 4)) json.size = draw_below(input, json.size);
    Text lines = {copy_to_block(json.bytes, json.size), json.size};
    release(&json);
    return lines;
}

/* The rest of the input, as it is. */
static Text draw_rest(Input *input) {
    Text rest = slice(input->bytes, input->at, input->bytes.size);
    return (Text){copy_to_block(rest.bytes, rest.size), rest.size};
}

static void fuzz_json_lines(Input *input) {
    TextList names = {0};
    size_t depth = draw_below(input, 4);
    for (size_t level = 0; level < depth; level++) add_text(&names, text_from("a"));
    Texts path = finish_list(input, &names);
    Text lines = one_in(input, 4) ? draw_rest(input) : draw_json_lines(input, depth);

    uint8_t *out = new_block(lines.size);
    uint8_t *portable_out = new_block(lines.size);
    Buffer fields = {0};
    Buffer portable_fields = {0};
    Status status = read_json_lines(fastest_scanner(), lines, &path, out, &fields);
    CHECK(status == read_json_lines(&PORTABLE_SCANNER, lines, &path, portable_out, &portable_fields));
    CHECK(is_same(text_of(&fields), text_of(&portable_fields)));

    int64_t end = 0;
    for (size_t i = 0; i < fields.size / sizeof(Field); i++) {
        Field field = ((const Field *)fields.bytes)[i];
        CHECK(field.start == end && field.stop >= end && (size_t)field.stop <= lines.size);
        end = field.stop;
    }
    CHECK(memcmp(out, portable_out, (size_t)end) == 0);
    release(&fields);
    release(&portable_fields);
}

/* The small functions */

/* In valid UTF-8, counting the first bytes of characters must agree with stepping from one to the next. */
static void fuzz_checking(Input *input) {
    TextList no_spellings = {0};
    Text text = one_in(input, 2) ? draw_rest(input) : draw_texts(input, &no_spellings).data;
    size_t steps = 0;
    for (size_t at = 0; at < text.size; at += character_at(text, at).size) steps++;
    size_t characters = count_characters(text);
    CHECK(check_text(text) == TEXT_INVALID || characters == steps);
}

static void fuzz_joining(Input *input) {
    TextList no_spellings = {0};
    Text before = draw_character(input);
    Text after = one_in(input, 2) ? draw_character(input) : text_from("");
    Texts ranges = draw_texts(input, &no_spellings);
    Buffer expected = {0};
    bool is_in_range = true;
    for (size_t i = 0; i < ranges.count; i++) {
        Text range = {0};
        is_in_range &= text_at(&ranges, i, &range) == OK;
        put(&expected, before);
        put(&expected, range);
        put(&expected, after);
    }
    size_t size = one_in(input, 4) ? draw_byte(input) : expected.size;
    uint8_t *out = new_block(size);
    Status status = join_ranges(&ranges, before, after, out, size);
    CHECK((status == OK) == (is_in_range && size == expected.size));
    CHECK(status != OK || is_same((Text){out, size}, text_of(&expected)));
    release(&expected);
}

/* Every entry of the table is the largest number, so the sum is known and needs more than 32 bits. */
static void fuzz_summing(Input *input) {
    size_t count = draw_below(input, 1 << 16);
    uint32_t *items = memset(new_block(count * sizeof(uint32_t)), 0xFF, count * sizeof(uint32_t));
    size_t id_size = draw_below(input, 5);
    Text ids = draw_rest(input);
    uint64_t sum;
    if (sum_by_id((Numbers){items, count}, ids, id_size, &sum) != OK) return;
    CHECK(id_size == 2 || id_size == 4);
    CHECK(sum == ids.size / id_size * (uint64_t)UINT32_MAX);
}

/* Exploring and training */

/* What each code point turns into may be anything, and as long as the limit or longer. */
static Texts draw_folded(Input *input) {
    TextList list = {0};
    for (uint8_t code = 0; code < 0x80; code++) add_text(&list, code % 3 ? (Text){&code, 1} : text_from(" "));
    Buffer many_words = {0};
    for (size_t words = 0; words < 33; words++) put(&many_words, text_from("a "));
    Text longest = slice(text_of(&many_words), 0, draw_below(input, many_words.size));
    for (size_t code = 0x80; code < 0x380; code++) add_text(&list, code % 2 ? longest : common_character(code % COMMON_CHARACTERS));
    release(&many_words);
    return finish_list(input, &list);
}

static void fuzz_signing(Input *input) {
    TextList no_spellings = {0};
    Texts folded = draw_folded(input), texts = draw_texts(input, &no_spellings);
    int64_t *ends = new_block(texts.count * sizeof(int64_t));
    Buffer words = {0};
    if (hash_words(&folded, &texts, one_in(input, 2), &words, ends) == OK && words.size > 0) {
        CHECK((size_t)ends[texts.count - 1] * sizeof(uint64_t) == words.size);
        int64_t start = draw_below(input, 9), stop = (int64_t)words.size;
        Texts document = {{copy_to_block(words.bytes, words.size), words.size}, &start, &stop, 1};
        uint32_t factors[2 * SIGNATURE_SIZE], portable[SIGNATURE_SIZE], fastest[SIGNATURE_SIZE];
        for (size_t k = 0; k < COUNT_OF(factors); k++) factors[k] = (uint32_t)k * 2654435761u | 1;
        Numbers numbers = {factors, COUNT_OF(factors)};
        CHECK(sign_documents(&document, numbers, false, portable) == OK);
        CHECK(sign_documents(&document, numbers, fastest_scanner() != &PORTABLE_SCANNER, fastest) == OK);
        CHECK(memcmp(portable, fastest, sizeof portable) == 0);
    }
    release(&words);
}

static void fuzz_spelling(Input *input) {
    TextList no_spellings = {0}, id_list = {0};
    Texts spellings = draw_texts(input, &no_spellings);
    size_t id_size = one_in(input, 2) ? 2 : 4;
    uint8_t ids[256] = {0};
    for (size_t at = 0; at < sizeof ids; at += id_size) ids[at] = draw_below(input, spellings.count + one_in(input, 200));
    add_text(&id_list, (Text){ids, draw_byte(input)});
    Texts sequences = finish_list(input, &id_list);
    Text needle = draw_character(input);
    Buffer spelled = {0};
    int64_t end;
    uint8_t found;
    if (spell_sequences(&spellings, &sequences, id_size, &spelled, &end) == OK) {
        CHECK((size_t)end == spelled.size);
        CHECK(find_spelled(&spellings, &sequences, id_size, needle, &found) == OK || needle.size == 0);
    }
    release(&spelled);
}

/* Each merge must join two tokens that exist by then. */
static void fuzz_training(Input *input) {
    TextList no_spellings = {0};
    WordCounts counts = {0}, more = {0};
    for (size_t rounds = 1 + draw_below(input, 8); rounds > 0; rounds--) {
        Texts words = draw_texts(input, &no_spellings);
        uint64_t times[] = {draw_byte(input), 1, (uint64_t)draw_byte(input) << 24};
        add_words(rounds % 2 ? &counts : &more, &words, times);
    }
    CHECK(move_counts(&counts, &more) == OK);
    uint8_t byte_ids[256];
    for (size_t byte = 0; byte < sizeof byte_ids; byte++) byte_ids[byte] = (uint8_t)(byte * 7);
    Trainer *trainer;
    if (trainer_new(&counts, (Text){byte_ids, sizeof byte_ids}, draw_below(input, 3), &trainer) == OK) {
        Buffer merges = {0};
        for (size_t calls = 0; calls < 2; calls++) CHECK(train_further(trainer, draw_byte(input), &merges) == OK);
        for (size_t i = 0; i < merges.size / sizeof(uint32_t); i++) CHECK(((uint32_t *)merges.bytes)[i] < 256 + i / 2);
        release(&merges);
        trainer_free(trainer);
    }
    word_counts_free(&counts);
    word_counts_free(&more);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Input input = {{bytes, size}, 0};
    switch (draw_below(&input, 20)) {
    case 0: fuzz_summing(&input); break;
    case 1: fuzz_joining(&input); break;
    case 2: fuzz_checking(&input); break;
    case 3:
    case 4:
    case 5: fuzz_json_lines(&input); break;
    case 6: fuzz_signing(&input); break;
    case 7: fuzz_spelling(&input); break;
    case 8: fuzz_training(&input); break;
    default: fuzz_encoding(&input);
    }
    free_blocks();
    return 0;
}
