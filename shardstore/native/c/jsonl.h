/* Taking one string field out of each record of JSON Lines. */

#pragma once

#include "scan.h"

/* Where one record and its text are. */
typedef struct {
    int64_t line;                    /* counted from 0 */
    int64_t start, stop;             /* of the text, in the output */
    int64_t line_start, line_stop;   /* in the input */
    int64_t quote_start, quote_stop; /* of the text in the input, between its quotes */
    int64_t is_odd;                  /* Python must read this line. Its text counts as empty. */
} Field;

/* Unescapes the field at `path` (such as "meta", "body") of each record into `out`, which must hold `lines.size`
 * bytes, and appends a `Field` for each to `fields`. Empty lines are passed over.
 *
 * Every line is checked to be JSON. Anything unusual makes it odd, so that Python reads that line and says what is
 * wrong: bad syntax, a field that is missing, repeated or no string, a lone surrogate, or very deep nesting.
 * Bytes from 0x80 on are copied as they are, so the caller must give each text to `check_text`.
 */
Status read_json_lines(const Scanner *scanner, Text lines, const Texts *path, uint8_t *out, Buffer *fields);
