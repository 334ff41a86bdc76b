/* Cut texts into normalized words, and hash each one. read/explore/words.py has the rule, and the twin. */

#pragma once

#include "common.h"

/* `folded` has what each code point turns into, where a space stands between words. Each ASCII character must turn
 * into one byte. A code point past the table is a word by itself, or from U+E0000 on is ignored.
 * With `merges_numbers`, "3.14" and "7" both become "0".
 *
 * Appends a uint64 to `words` for each word, and sets ends[t] to the number of words up to the end of text t. */
Status hash_words(const Texts *folded, const Texts *texts, bool merges_numbers, Buffer *words, int64_t *ends);
