/* Tables that no reader would make: any algorithm with any pattern, any rules and any numbers. */

#include <float.h>
#include <math.h>

#include "fuzz.h"

#define MOST_MERGES 100
#define MOST_ADDED 6

static bool is_listed(const TextList *list, Text text) {
    for (size_t i = 0; i < list->count; i++) {
        Text other = listed_text(list, i);
        if (other.size == text.size && memcmp(other.bytes, text.bytes, text.size) == 0) return true;
    }
    return false;
}

static uint32_t draw_id(Input *input) {
    static const uint32_t EXTREMES[] = {NO_ID, NO_ID - 1, NO_RANK, NO_RANK - 1, 1 << ID_BITS, 1 << 16};
    return one_in(input, 32) ? EXTREMES[draw_below(input, COUNT_OF(EXTREMES))] : draw_below(input, 32);
}

/* The right length for a table, or now and then one less. */
static size_t draw_length(Input *input, size_t right) {
    return right > 0 && one_in(input, 128) ? right - 1 : right;
}

static Text draw_copy(Input *input, const void *bytes, size_t size) {
    size = draw_length(input, size);
    return (Text){copy_to_block(bytes, size), size};
}

/* Numbers that count up or down, with ties and a few strays. */
static Numbers draw_numbers(Input *input, size_t count) {
    count = draw_length(input, count);
    uint32_t *items = new_block(count * sizeof(uint32_t));
    size_t ties = 1 + draw_below(input, 4);
    bool counts_down = one_in(input, 4);
    for (size_t i = 0; i < count; i++) items[i] = (uint32_t)((counts_down ? count - i : i) / ties);
    for (size_t strays = draw_below(input, 4); strays > 0 && count > 0; strays--) {
        size_t index = draw_below(input, count);
        items[index] = draw_id(input);
    }
    return (Numbers){items, count};
}

static AddedTable draw_added_table(Input *input, TextList *spellings) {
    TextList list = {0};
    Buffer spelling = {0};
    uint32_t ids[MOST_ADDED];
    uint32_t flags[MOST_ADDED];
    size_t count = one_in(input, 2) ? draw_below(input, MOST_ADDED + 1) : 0;
    for (size_t i = 0; i < count; i++) {
        spelling.size = 0;
        size_t characters = draw_length(input, 1 + draw_below(input, 3));
        for (size_t j = 0; j < characters; j++) put(&spelling, draw_character(input));
        add_text(&list, text_of(&spelling));
        add_text(spellings, text_of(&spelling));
        ids[i] = draw_id(input);
        flags[i] = one_in(input, 8) ? draw_byte(input) : draw_below(input, NEEDS_REFERENCE);
    }
    release(&spelling);
    AddedTable table = {.spellings = finish_list(input, &list)};
    size_t id_count = draw_length(input, count);
    table.ids = (Numbers){copy_to_block(ids, id_count * sizeof *ids), id_count};
    table.flags = (Numbers){copy_to_block(flags, count * sizeof *flags), count};
    return table;
}

static SpaceRule draw_space_rule(Input *input) {
    uint8_t bits = one_in(input, 2) ? draw_byte(input) : 0;
    return (SpaceRule){bits & 1, bits & 2, bits & 4, (Prefix)(bits / 8 % 5)};
}

static Splitting draw_splitting(Input *input) {
    Splitting splitting;
    splitting.pattern = (Pattern)draw_below(input, PATTERN_BERT + 2);
    splitting.longest_number = draw_below(input, 4);
    splitting.isolates_numbers = one_in(input, 3);
    splitting.has_contractions = one_in(input, 2);
    splitting.joins_final_spaces = one_in(input, 3);
    return splitting;
}

/* Any instructions in any order, so they may loop for ever. Now and then one leads out of the program. */
static Text draw_program(Input *input, size_t count) {
    Instruction *program = new_block(count * sizeof(Instruction));
    for (size_t i = 0; i < count; i++) {
        program[i].operation = one_in(input, 2) ? TAKE : draw_below(input, ACCEPT + 1 + one_in(input, 64));
        program[i].sets = draw_byte(input);
        program[i].least = draw_below(input, 3);
        program[i].most = one_in(input, 2) ? draw_below(input, 4) : SIZE_MAX;
        program[i].target = one_in(input, 8) ? draw_below(input, count + 1) : smaller(i + 1 + draw_below(input, 4), count - 1);
    }
    if (!one_in(input, 64)) program[count - 1].operation = ACCEPT;
    return (Text){(const uint8_t *)program, count * sizeof(Instruction)};
}

static SplitTable draw_split_steps(Input *input) {
    size_t step_count = 1 + draw_below(input, 3), program_size = 1 + draw_below(input, 12);
    SplitStep steps[3];
    for (size_t i = 0; i < step_count; i++) {
        steps[i].entry = draw_below(input, program_size + one_in(input, 64));
        steps[i].first_sets = draw_byte(input);
        steps[i].behavior = draw_below(input, WITH_NEXT + 2);
        steps[i].inverts = one_in(input, 3);
        steps[i].reads_bytes = one_in(input, 3);
    }
    Sets sets[256];
    uint8_t factor = draw_byte(input);
    for (size_t byte = 0; byte < 256; byte++) sets[byte] = byte * factor;
    SplitTable table = {.program = draw_program(input, program_size)};
    table.steps = draw_copy(input, steps, step_count * sizeof(SplitStep));
    table.ascii_sets = draw_copy(input, sets, 128 * sizeof(Sets));
    table.byte_sets = draw_copy(input, sets, sizeof sets);
    return table;
}

/* No cuts, cuts before spaces, cuts everywhere, or any cuts. */
static Text draw_cut_rules(Input *input) {
    CutRules rules = {0};
    size_t style = draw_below(input, 4);
    for (size_t kind = 0; kind < KINDS; kind++) {
        if (style == 1) rules.between[kind] = 1 << KIND_SPACE;
        if (style == 2) rules.between[kind] = UINT16_MAX;
        if (style == 3) {
            rules.between[kind] = (uint16_t)draw_below(input, 1 << 16);
            rules.before_pair[kind] = (uint16_t)draw_below(input, 1 << 16);
        }
    }
    return draw_copy(input, &rules, sizeof rules);
}

/* The identity or lower case, with one entry spoiled. */
static Text draw_ascii_normalized(Input *input, const FakeReference *fake) {
    uint8_t table[128];
    bool lowers = one_in(input, 2);
    for (uint8_t byte = 0; byte < 128; byte++) table[byte] = lowers && byte >= 'A' && byte <= 'Z' ? byte + 32 : byte;
    size_t spoiled = draw_below(input, 128);
    table[spoiled] = fake->is_erratic ? draw_byte(input) : 0;
    return draw_copy(input, table, sizeof table);
}

/* Most of the common characters, and their bytes unless the model is to need its fallback. */
static void add_alphabet(Input *input, TextList *tokens) {
    size_t left_out = draw_below(input, 2 * COMMON_CHARACTERS);
    bool has_bytes = !one_in(input, 4);
    for (size_t i = 0; i < COMMON_CHARACTERS; i++) {
        Text character = common_character(i);
        if (i + COMMON_CHARACTERS == left_out) continue;
        add_text(tokens, character);
        for (size_t at = 0; has_bytes && at < character.size; at++) {
            Text byte = slice(character, at, at + 1);
            if (!is_listed(tokens, byte)) add_text(tokens, byte);
        }
    }
}

/* An early token, the latest one (so that tokens grow long), or any. */
static Text draw_half(Input *input, const TextList *tokens) {
    switch (draw_below(input, 4)) {
    case 0:
    case 1: return listed_text(tokens, draw_below(input, 12));
    case 2: return listed_text(tokens, tokens->count - 1);
    default: return listed_text(tokens, draw_below(input, tokens->count));
    }
}

/* Each new token joins two earlier ones, as in training. */
static void add_merged_tokens(Input *input, TextList *tokens, TextList *halves) {
    Buffer joined = {0};
    size_t longest = one_in(input, 16) ? 2 * LONGEST_TOKEN : LONGEST_TOKEN;
    for (size_t count = draw_below(input, MOST_MERGES); count > 0; count--) {
        Text left = draw_half(input, tokens);
        Text right = draw_half(input, tokens);
        if (left.size + right.size > longest) continue;
        add_text(halves, left);
        add_text(halves, right);
        joined.size = 0;
        put(&joined, left);
        put(&joined, right);
        if (!is_listed(tokens, text_of(&joined))) add_text(tokens, text_of(&joined));
    }
    release(&joined);
}

static void draw_vocabulary(Input *input, Tables *tables, TextList *spellings) {
    TextList tokens = {0};
    TextList halves = {0};
    if (!one_in(input, 64)) {
        add_alphabet(input, &tokens);
        add_merged_tokens(input, &tokens, &halves);
    }
    if (one_in(input, 8)) add_text(&tokens, text_from(""));
    if (one_in(input, 16)) add_text(&tokens, draw_character(input)); /* It is probably there already. */
    if (one_in(input, 8)) {
        add_text(&halves, one_in(input, 2) ? draw_character(input) : text_from(""));
        if (!one_in(input, 4)) add_text(&halves, draw_character(input));
    }
    for (size_t i = 0; i < tokens.count; i++) add_text(spellings, listed_text(&tokens, i));
    tables->vocabulary = finish_list(input, &tokens);
    tables->merges = finish_list(input, &halves);
}

static double draw_score(Input *input) {
    static const double EXTREMES[] = {NAN, INFINITY, -INFINITY, DBL_MAX, -DBL_MAX, DBL_MIN, 60000, -60000};
    uint8_t choice = draw_byte(input);
    return choice >= 248 ? EXTREMES[choice - 248] : -(choice / 8.0);
}

static void draw_scores(Input *input, Tables *tables) {
    size_t count = draw_length(input, tables->vocabulary.count);
    double *scores = new_block(count * sizeof(double));
    for (size_t i = 0; i < count; i++) scores[i] = draw_score(input);
    tables->scores = scores;
    tables->score_count = count;
    tables->unknown_score = draw_score(input);
    tables->sums_in_float32 = one_in(input, 2);
}

static void draw_word_model(Input *input, Tables *tables, TextList *spellings) {
    static const char *const PREFIXES[] = {"a", "", "#", "##", "absent"};
    draw_vocabulary(input, tables, spellings);
    tables->fallback_ids = draw_numbers(input, one_in(input, 2) ? 256 : 0);
    tables->unknown_id = draw_id(input);
    tables->token_ranks = draw_numbers(input, one_in(input, 2) ? tables->vocabulary.count : 0);
    tables->prefers_whole_words = one_in(input, 2);
    tables->drops_unknown_bytes = one_in(input, 2);
    Text prefix = text_from(PREFIXES[draw_below(input, COUNT_OF(PREFIXES))]);
    tables->continuation_prefix = draw_copy(input, prefix.bytes, prefix.size);
    tables->longest_word = one_in(input, 2) ? draw_byte(input) : SIZE_MAX;
    if (tables->algorithm == UNIGRAM) draw_scores(input, tables);
}

Tables draw_tables(Input *input, const FakeReference *fake, TextList *spellings) {
    Tables tables = {0};
    tables.algorithm = (Algorithm)(one_in(input, 64) ? draw_byte(input) : draw_below(input, UNIGRAM + 1));
    tables.id_size = draw_length(input, one_in(input, 2) ? 4 : 2);
    tables.raw_tokens = draw_added_table(input, spellings);
    tables.normalizes = one_in(input, 2);
    tables.ascii_normalized = draw_ascii_normalized(input, fake);
    tables.normalizer_spaces = draw_space_rule(input);
    tables.normalized_tokens = draw_added_table(input, spellings);
    tables.splitter_spaces = draw_space_rule(input);
    uint8_t ascii_kinds[128];
    memcpy(ascii_kinds, fake->ascii_kinds, sizeof ascii_kinds);
    if (fake->is_erratic && one_in(input, 8)) ascii_kinds['a'] = draw_byte(input);
    tables.ascii_kinds = draw_copy(input, ascii_kinds, sizeof ascii_kinds);
    tables.cut_rules = draw_cut_rules(input);
    tables.splitting = draw_splitting(input);
    if (one_in(input, 4)) tables.split_steps = draw_split_steps(input);
    draw_word_model(input, &tables, spellings);
    return tables;
}
