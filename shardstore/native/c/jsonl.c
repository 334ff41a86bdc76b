/* A JSON parser that checks everything and keeps one string.
 *
 * Every string is unescaped to the end of the output, and stays there only if it is the wanted one. Unescaping never
 * makes a string longer, so the output can't overtake the input.
 */

#include "jsonl.h"

#define DEEPEST 64
#define LONGEST_NUMBER 100 /* Python refuses some very long ones. */
#define OFF_PATH SIZE_MAX

typedef struct {
    const Scanner *scanner;
    const Texts *path;
    Text input;
    size_t at;
    uint8_t *out;
    size_t kept; /* how many bytes of `out` hold wanted strings */
    bool has_field;
    size_t quote_start, quote_stop; /* of the wanted string, in the input */
} Parser;

static Status read_value(Parser *parser, size_t depth, size_t matched);

/* The next byte, or 0 at the end. No rule of JSON takes a 0. */
static inline uint8_t peek(const Parser *parser) {
    return parser->at < parser->input.size ? parser->input.bytes[parser->at] : 0;
}

static inline bool take(Parser *parser, uint8_t byte) {
    if (peek(parser) != byte) return false;
    parser->at++;
    return true;
}

static bool take_word(Parser *parser, const char *word) {
    size_t size = strlen(word);
    if (parser->input.size - parser->at < size || memcmp(parser->input.bytes + parser->at, word, size) != 0)
        return false;
    parser->at += size;
    return true;
}

static inline void skip_spaces(Parser *parser) {
    while (peek(parser) == ' ' || peek(parser) == '\t' || peek(parser) == '\r') parser->at++;
}

static bool take_digits(Parser *parser) {
    size_t start = parser->at;
    while (peek(parser) >= '0' && peek(parser) <= '9') parser->at++;
    return parser->at > start;
}

static Status read_number(Parser *parser) {
    size_t start = parser->at;
    take(parser, '-');
    if (!take(parser, '0') && !take_digits(parser)) return UNPROVEN;
    if (take(parser, '.') && !take_digits(parser)) return UNPROVEN;
    if (take(parser, 'e') || take(parser, 'E')) {
        if (!take(parser, '+')) take(parser, '-');
        if (!take_digits(parser)) return UNPROVEN;
    }
    return parser->at - start <= LONGEST_NUMBER ? OK : UNPROVEN;
}

static Status read_four_hex_digits(Parser *parser, uint32_t *value) {
    *value = 0;
    for (int i = 0; i < 4; i++) {
        uint8_t byte = peek(parser);
        uint8_t lower = byte | 0x20;
        bool is_digit = byte >= '0' && byte <= '9';
        bool is_letter = lower >= 'a' && lower <= 'f';
        if (!(is_digit | is_letter)) return UNPROVEN;
        *value = *value << 4 | (uint32_t)((byte & 0x0F) + 9 * is_letter);
        parser->at++;
    }
    return OK;
}

/* What follows "\u". A code point above U+FFFF is written as two surrogates, such as D83E and DD8A. */
static Status read_code_point(Parser *parser, uint32_t *code) {
    TRY(read_four_hex_digits(parser, code));
    if (*code < 0xD800 || *code > 0xDFFF) return OK;
    uint32_t low;
    if (*code > 0xDBFF || !take_word(parser, "\\u")) return UNPROVEN;
    TRY(read_four_hex_digits(parser, &low));
    if (low < 0xDC00 || low > 0xDFFF) return UNPROVEN;
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return OK;
}

/* Returns how many bytes it wrote. */
static size_t write_utf8(uint32_t code, uint8_t *out) {
    static const uint8_t FIRST_BYTE_MARKS[] = {0, 0x00, 0xC0, 0xE0, 0xF0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--) {
        out[i] = 0x80 | (code & 0x3F);
        code >>= 6;
    }
    out[0] = (uint8_t)(FIRST_BYTE_MARKS[size] | code);
    return size;
}

static Status read_string(Parser *parser, Text *string) {
    static const uint8_t ESCAPED[256] = {
        ['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t',
    };
    if (!take(parser, '"')) return UNPROVEN;
    uint8_t *out = parser->out + parser->kept;
    size_t size = 0;
    while (true) {
        if (peek(parser) != '\\') {
            size_t run =
                parser->scanner->copy_json_run(slice(parser->input, parser->at, parser->input.size), out + size);
            parser->at += run;
            size += run;
        }
        if (!take(parser, '\\')) break;
        uint8_t escaped = ESCAPED[peek(parser)];
        if (escaped != 0) {
            out[size++] = escaped;
            parser->at++;
            continue;
        }
        uint32_t code;
        if (!take(parser, 'u')) return UNPROVEN;
        TRY(read_code_point(parser, &code));
        size += write_utf8(code, out + size);
    }
    *string = (Text){out, size};
    return take(parser, '"') ? OK : UNPROVEN;
}

static Status is_next_on_path(const Parser *parser, size_t matched, Text name, bool *is_next) {
    *is_next = false;
    if (matched == OFF_PATH) return OK;
    Text wanted;
    TRY(text_at(parser->path, matched, &wanted));
    *is_next = wanted.size == name.size && memcmp(wanted.bytes, name.bytes, name.size) == 0;
    return OK;
}

/* What follows "{". */
static Status read_object(Parser *parser, size_t depth, size_t matched) {
    skip_spaces(parser);
    if (take(parser, '}')) return OK;
    bool has_next = false;
    do {
        Text name;
        bool is_next;
        skip_spaces(parser);
        TRY(read_string(parser, &name));
        TRY(is_next_on_path(parser, matched, name, &is_next));
        if (is_next && has_next) return UNPROVEN;
        has_next |= is_next;
        skip_spaces(parser);
        if (!take(parser, ':')) return UNPROVEN;
        TRY(read_value(parser, depth + 1, is_next ? matched + 1 : OFF_PATH));
    } while (take(parser, ','));
    return take(parser, '}') ? OK : UNPROVEN;
}

/* What follows "[". */
static Status read_array(Parser *parser, size_t depth) {
    skip_spaces(parser);
    if (take(parser, ']')) return OK;
    do {
        TRY(read_value(parser, depth + 1, OFF_PATH));
    } while (take(parser, ','));
    return take(parser, ']') ? OK : UNPROVEN;
}

static Status read_other_value(Parser *parser, size_t depth, size_t matched) {
    Text string;
    if (peek(parser) == '"') return read_string(parser, &string);
    if (take(parser, '{')) return read_object(parser, depth, matched);
    if (take(parser, '[')) return read_array(parser, depth);
    if (take_word(parser, "null") || take_word(parser, "true") || take_word(parser, "false")) return OK;
    /* These aren't JSON, but Python writes them and reads them. */
    if (take_word(parser, "NaN") || take_word(parser, "Infinity") || take_word(parser, "-Infinity")) return OK;
    return read_number(parser);
}

/* Reads a value and the spaces around it. `matched` is how many names of the path lead to it, or OFF_PATH. */
static Status read_value(Parser *parser, size_t depth, size_t matched) {
    if (depth > DEEPEST) return UNPROVEN;
    skip_spaces(parser);
    if (matched == parser->path->count) {
        Text text;
        parser->quote_start = parser->at + 1;
        TRY(read_string(parser, &text));
        parser->quote_stop = parser->at - 1;
        parser->kept += text.size;
        parser->has_field = true;
    } else {
        TRY(read_other_value(parser, depth, matched));
    }
    skip_spaces(parser);
    return OK;
}

static bool take_line_end(Parser *parser) {
    return take(parser, '\n') || parser->at == parser->input.size;
}

static void skip_line(Parser *parser, size_t line_start) {
    const uint8_t *line_break = memchr(parser->input.bytes + line_start, '\n', parser->input.size - line_start);
    parser->at = line_break == NULL ? parser->input.size : (size_t)(line_break - parser->input.bytes) + 1;
}

Status read_json_lines(const Scanner *scanner, Text lines, const Texts *path, uint8_t *out, Buffer *fields) {
    Parser parser = {.scanner = scanner, .path = path, .input = lines, .out = out};
    for (int64_t line = 0; parser.at < lines.size; line++) {
        size_t line_start = parser.at, start = parser.kept;
        skip_spaces(&parser);
        if (take_line_end(&parser)) continue;
        parser.has_field = false;
        Status status = read_value(&parser, 0, 0);
        if (status != OK && status != UNPROVEN) return status;
        bool is_odd = status == UNPROVEN || !parser.has_field || !take_line_end(&parser);
        if (is_odd) {
            skip_line(&parser, line_start);
            parser.kept = start;
            parser.quote_start = parser.quote_stop = line_start;
        }
        Field field = {line, start, parser.kept, line_start, parser.at, parser.quote_start, parser.quote_stop, is_odd};
        TRY(append(fields, &field, sizeof field));
    }
    return OK;
}
