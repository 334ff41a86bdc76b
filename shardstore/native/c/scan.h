/* The three loops that look at every byte. Each has a portable form and an AVX2 form, with the same results. */

#pragma once

#include "common.h"

/* Each byte of a text gets the kind of its character (see characters.h), with this bit set on all but its first. */
#define CONTINUES 0x80
#define KIND_MASK 0x0F
#define KINDS 16

/* Where a text may be cut, so that the pieces can be encoded apart. Bit b of row a stands for the kinds (a, b).
 *
 * With GPT-2's rules, "so  it's" is cut into "so", " ", " it" and "'s":
 *   between:      (letter, space) cuts after "so", and (letter, apostrophe) after "it";
 *   before_pair:  (space, letter) cuts before the second space, which belongs to the word.
 */
typedef struct {
    uint16_t between[KINDS];
    uint16_t before_pair[KINDS]; /* only where the first of the pair is a single byte */
} CutRules;

/* `find_cuts` may write this many positions more than it counts. */
#define SPARE_CUTS 8

typedef struct {
    /* Writes table[byte] for the leading bytes of `text`, up to one that is not ASCII or whose entry is 0. Returns
     * how many it translated. `out` must hold `text.size` bytes. */
    size_t (*translate_ascii)(const uint8_t table[128], Text text, uint8_t *out);

    /* Copies the leading bytes of `text`, up to a quote, a backslash or a control character. Returns how many it
     * copied. `out` must hold `text.size` bytes. */
    size_t (*copy_json_run)(Text text, uint8_t *out);

    /* Lists the cuts from position `start`, which is at least 1, to just before `stop`. Returns how many there are.
     * `kinds` must be padded. */
    size_t (*find_cuts)(const CutRules *rules, const uint8_t *kinds, size_t start, size_t stop, uint32_t *cuts);
} Scanner;

extern const Scanner PORTABLE_SCANNER;

/* The AVX2 scanner if this processor can run it, or else the portable one. */
const Scanner *fastest_scanner(void);
