/* Splitting a text into words by any chain of regular expressions.
 *
 * pretokenize.c has the common patterns written out, and runs them only on the pieces that the cache lacks. For another
 * pattern, nobody has worked out where a text may be cut into pieces. So the whole text is split, and each word is a
 * piece.
 */

#pragma once

#include "characters.h"
#include "matcher.h"

/* What a step does with its matches. Python's `Behavior` has the same numbers. With "-" matched in "a--b":
 *
 *   ISOLATED  a - - b     REMOVED  a b     CONTIGUOUS  a -- b     WITH_PREVIOUS  a- - b     WITH_NEXT  a - -b
 */
typedef enum { ISOLATED, REMOVED, CONTIGUOUS, WITH_PREVIOUS, WITH_NEXT } Behavior;

/* Each step splits the words of the one before. */
typedef struct {
    uint64_t entry;  /* its first instruction */
    Sets first_sets; /* Every match starts at a character of these, unless this is 0. */
    uint64_t behavior;
    uint64_t inverts; /* The behavior applies to what lies between the matches. */
    uint64_t reads_bytes;
} SplitStep;

#define MOST_STEPS 16

/* Python's `SplitSteps` explains each field. With no steps, the others are empty too. */
typedef struct {
    Text steps, program, ascii_sets, byte_sets;
} SplitTable;

typedef struct {
    SplitStep steps[MOST_STEPS];
    size_t step_count;
    Buffer program;
    Sets ascii_sets[256];
    Sets byte_sets[256];
    _Atomic Sets *by_code; /* 0 until the reference has been asked. All threads share it. */
} Splitter;

Status splitter_init(Splitter *splitter, const SplitTable *table);
void splitter_free(Splitter *splitter);

typedef Status (*TakeWord)(void *context, Text word);

/* Hands over each word in turn, and none is empty. Gives UNPROVEN if an expression backtracks too much. */
Status split_words(const Splitter *splitter, const Reference *reference, Text text, TakeWord take_word, void *context);
