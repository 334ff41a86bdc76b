/* Each function named `..._end` matches a part of a regular expression at `start`, and returns where the match ends.
 * It returns `start` if there is no match. A pattern tries its alternatives in the order of its expression.
 */

#include "pretokenize.h"

/* A set of kinds has one bit for each. */
typedef uint32_t KindSet;

#define ONLY(kind) ((KindSet)1 << KIND_##kind)
#define LETTERS (ONLY(LETTER) | ONLY(UPPER) | ONLY(CASELESS))
#define SYMBOLS (ONLY(SYMBOL) | ONLY(APOSTROPHE) | ONLY(SLASH))
#define WHITESPACE (ONLY(SPACE) | ONLY(NEWLINE) | ONLY(OTHER_SPACE))
#define BEFORE_WORD (SYMBOLS | ONLY(MARK) | ONLY(SPACE) | ONLY(OTHER_SPACE)) /* [^\r\n\p{L}\p{N}] */

static inline bool is_in(const Words *words, size_t at, KindSet set) {
    return at < words->section_end && (set >> (words->piece.kinds[at] & KIND_MASK) & 1);
}

static inline uint8_t byte_at(const Words *words, size_t at) {
    return at < words->section_end ? words->piece.text.bytes[at] : 0;
}

static inline size_t character_end(const Words *words, size_t start) {
    size_t at = start + 1;
    while (at < words->section_end && (words->piece.kinds[at] & CONTINUES)) at++;
    return at;
}

/* [set]* */
static inline size_t run_end(const Words *words, size_t start, KindSet set) {
    const uint8_t *kinds = words->piece.kinds;
    size_t end = words->section_end;
    while (start < end && (set >> (kinds[start] & KIND_MASK) & 1)) start++;
    return start;
}

/* [before]?[set]+ */
static inline size_t prefixed_run_end(const Words *words, size_t start, KindSet before, KindSet set) {
    size_t first = is_in(words, start, before) ? character_end(words, start) : start;
    return is_in(words, first, set) ? run_end(words, first, set) : start;
}

/* " ?[set]+[after]*" */
static size_t symbols_end(const Words *words, size_t start, KindSet set, KindSet after) {
    size_t end = prefixed_run_end(words, start, ONLY(SPACE), set);
    return end == start ? start : run_end(words, end, after);
}

/* \p{N}{1,longest_number} */
static size_t number_end(const Words *words, size_t start) {
    size_t longest = words->splitting->longest_number;
    for (size_t digits = 0; (longest == 0 || digits < longest) && is_in(words, start, ONLY(DIGIT)); digits++) {
        start = character_end(words, start);
    }
    return start;
}

/* 's|'t|'re|'ve|'m|'ll|'d */
static size_t contraction_end(const Words *words, size_t start, bool ignores_case) {
    if (byte_at(words, start) != '\'') return start;
    uint8_t first = byte_at(words, start + 1);
    uint8_t second = byte_at(words, start + 2);
    if (ignores_case) {
        if (first == 0xC5 && second == 0xBF) return start + 3; /* U+017F, the long s, folds to "s". */
        first |= 0x20;
        second |= 0x20;
    }
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return start + 2;
    if ((first == 'r' || first == 'v') && second == 'e') return start + 3;
    return first == 'l' && second == 'l' ? start + 3 : start;
}

/* \s+(?!\S)|\s+ takes a run of whitespace, but leaves its last character to any text that follows. */
static size_t whitespace_end(const Words *words, size_t start) {
    size_t end = run_end(words, start, WHITESPACE);
    if (end == start || end == words->section_end) return end;
    size_t last = end - 1;
    while (last > start && (words->piece.kinds[last] & CONTINUES)) last--;
    return last > start ? last : end;
}

/* \s*[\r\n]+ takes whitespace up to its last line break. Where it has none, it is as above. */
static size_t lines_or_whitespace_end(const Words *words, size_t start) {
    size_t end = run_end(words, start, WHITESPACE);
    bool is_final = words->piece.ends_document && end == words->piece.text.size;
    if (is_final && words->splitting->joins_final_spaces) return end;
    while (end > start && !is_in(words, end - 1, ONLY(NEWLINE))) end--;
    return end > start ? end : whitespace_end(words, start);
}

/* Returns from the calling function if this alternative matches. */
#define ALTERNATIVE(match)                                                                                             \
    do {                                                                                                               \
        size_t end_ = (match);                                                                                         \
        if (end_ > start) return end_;                                                                                 \
    } while (0)

static size_t gpt2_end(const Words *words, size_t start) {
    ALTERNATIVE(contraction_end(words, start, false));
    ALTERNATIVE(prefixed_run_end(words, start, ONLY(SPACE), LETTERS));
    ALTERNATIVE(prefixed_run_end(words, start, ONLY(SPACE), ONLY(DIGIT)));
    ALTERNATIVE(prefixed_run_end(words, start, ONLY(SPACE), SYMBOLS));
    return whitespace_end(words, start);
}

static size_t gpt4_end(const Words *words, size_t start) {
    ALTERNATIVE(contraction_end(words, start, true));
    ALTERNATIVE(prefixed_run_end(words, start, BEFORE_WORD, LETTERS));
    ALTERNATIVE(number_end(words, start));
    ALTERNATIVE(symbols_end(words, start, SYMBOLS, ONLY(NEWLINE)));
    return lines_or_whitespace_end(words, start);
}

/* In o200k's pattern, marks and letters without case count both as upper and as lower case. */
#define EITHER_CASE (ONLY(CASELESS) | ONLY(MARK))

/* [upper]*[lower]+ */
static size_t lower_word_end(const Words *words, size_t start) {
    size_t end = run_end(words, start, ONLY(UPPER) | EITHER_CASE);
    if (is_in(words, end, ONLY(LETTER))) return run_end(words, end, ONLY(LETTER) | EITHER_CASE);
    /* The expression backtracks to the last character that can also be lower case. */
    while (end > start && !is_in(words, end - 1, EITHER_CASE)) end--;
    return end;
}

/* [before]?[upper]*[lower]+|[before]?[upper]+[lower]* */
static size_t cased_word_end(const Words *words, size_t start) {
    if (is_in(words, start, BEFORE_WORD)) {
        size_t first = character_end(words, start);
        size_t end = lower_word_end(words, first);
        if (end > first) return end;
    }
    ALTERNATIVE(lower_word_end(words, start));
    /* No lower case is in reach, or one of the two above would have matched. */
    return prefixed_run_end(words, start, BEFORE_WORD, ONLY(UPPER));
}

static size_t o200k_end(const Words *words, size_t start) {
    size_t end = cased_word_end(words, start);
    if (end > start) return words->splitting->has_contractions ? contraction_end(words, end, true) : end;
    ALTERNATIVE(number_end(words, start));
    ALTERNATIVE(symbols_end(words, start, SYMBOLS | ONLY(MARK), ONLY(NEWLINE) | ONLY(SLASH)));
    return lines_or_whitespace_end(words, start);
}

static inline bool is_ascii_letter(uint8_t byte) {
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

/* [ASCII punctuation][A-Za-z]+ */
static size_t punctuated_word_end(const Words *words, size_t start) {
    if (!is_in(words, start, SYMBOLS) || byte_at(words, start) >= 0x80) return start;
    size_t end = start + 1;
    while (is_ascii_letter(byte_at(words, end))) end++;
    return end > start + 1 ? end : start;
}

/* No alternative matches control characters, so they form a word, less a last one that a letter follows. */
static size_t controls_end(const Words *words, size_t start, KindSet letters) {
    size_t end = start;
    while (is_in(words, end, ONLY(CONTROL)) && !is_in(words, character_end(words, end), letters)) {
        end = character_end(words, end);
    }
    return end;
}

static size_t deepseek_end(const Words *words, size_t start) {
    KindSet letters = LETTERS | ONLY(MARK);
    ALTERNATIVE(number_end(words, start));
    ALTERNATIVE(punctuated_word_end(words, start));
    ALTERNATIVE(prefixed_run_end(words, start, ONLY(SPACE) | ONLY(OTHER_SPACE) | ONLY(CONTROL), letters));
    ALTERNATIVE(symbols_end(words, start, SYMBOLS, ONLY(NEWLINE)));
    ALTERNATIVE(controls_end(words, start, letters));
    return lines_or_whitespace_end(words, start);
}

/* Whitespace was skipped before this. Punctuation is matched by nothing, so each mark becomes a word. */
static size_t bert_end(const Words *words, size_t start) {
    return run_end(words, start, LETTERS);
}

static size_t word_end(const Words *words, size_t start) {
    switch (words->splitting->pattern) {
    case PATTERN_GPT2: return gpt2_end(words, start);
    case PATTERN_GPT4: return gpt4_end(words, start);
    case PATTERN_O200K: return o200k_end(words, start);
    case PATTERN_DEEPSEEK: return deepseek_end(words, start);
    case PATTERN_BERT: return bert_end(words, start);
    default: return words->section_end;
    }
}

/* DeepSeek cuts out runs of these Chinese and Japanese characters, as it does numbers. */
static bool is_isolated_script(const Words *words, size_t at) {
    uint32_t code = character_at(words->piece.text, at).code;
    return (code >= 0x4E00 && code <= 0x9FA5) || (code >= 0x3040 && code <= 0x30FF);
}

/* A section is a number, or the text up to the next one. */
static void begin_section(Words *words) {
    size_t start = words->at;
    words->section_end = words->piece.text.size;
    if (!words->splitting->isolates_numbers) return;
    size_t end = number_end(words, start);
    if (end == start && words->splitting->pattern != PATTERN_DEEPSEEK) {
        end = run_end(words, start, ~ONLY(DIGIT));
    } else if (end == start) {
        bool is_script = is_isolated_script(words, start);
        do {
            end = character_end(words, end);
        } while (is_in(words, end, ~ONLY(DIGIT)) && is_isolated_script(words, end) == is_script);
    }
    words->section_end = end;
}

bool next_word(Words *words, Text *word) {
    if (words->at == words->section_end && words->at < words->piece.text.size) begin_section(words);
    size_t start = words->at;
    if (words->splitting->pattern == PATTERN_BERT) start = run_end(words, start, WHITESPACE);
    if (start == words->section_end) return false;
    size_t end = word_end(words, start);
    words->at = end > start ? end : character_end(words, start);
    *word = slice(words->piece.text, start, words->at);
    return true;
}
