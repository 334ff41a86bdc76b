/* Taking one string field out of each record of JSON Lines. */

#pragma once

#include "scan.h"

/* Where one record's text is. */
typedef struct {
    int64_t line; /* counted from 0 */
    int64_t start;
    int64_t stop;
} Field;

/* Unescapes the field at `path` (such as "meta", "body") of each record into `out`, which must hold `lines.size`
 * bytes, and appends a `Field` for each to `fields`. Empty lines are passed over.
 *
 * Every line is checked to be JSON. Anything unusual gives UNPROVEN, so that Python reads these lines and says what
 * is wrong: bad syntax, a field that is missing, repeated or no string, a lone surrogate, or very deep nesting.
 * Bytes from 0x80 on are copied as they are, so the caller must give each text to `check_text`.
 */
Status read_json_lines(const Scanner *scanner, Text lines, const Texts *path, uint8_t *out, Buffer *fields);
