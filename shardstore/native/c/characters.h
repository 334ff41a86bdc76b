/* What the engine knows about each character.
 *
 * Libraries and their versions disagree about Unicode, so the engine has no tables of its own. The first time that it
 * meets a character, it asks Python, which asks the reference: the library that defines the tokenizer's ids.
 */

#pragma once

#include <stdatomic.h>

#include "scan.h"
#include "utf8.h"

/* How a pre-tokenizer sees a character. Python's `Kind` has the same numbers. */
typedef enum {
    KIND_NONE,   /* past the end of the text, or not asked yet */
    KIND_LETTER, /* a lower-case letter, or any letter where the pattern ignores case */
    KIND_UPPER,
    KIND_CASELESS,
    KIND_MARK,
    KIND_DIGIT,
    KIND_SYMBOL,
    KIND_APOSTROPHE,
    KIND_SLASH,
    KIND_SPACE,
    KIND_NEWLINE,
    KIND_OTHER_SPACE,
    KIND_CONTROL,
    KIND_UNPROVEN = 15,
} Kind;

/* A character's traits are its kind, and these bits about the normalizer. Python's `Trait` has the same numbers. */
#define CHANGES 0x10        /* It changes this character, even where that stands alone. */
#define JOINS_PREVIOUS 0x20 /* It may treat this character and the one before as a unit. */
#define JOINS_NEXT 0x40

typedef struct {
    void *context;
    Status (*describe)(void *context, uint32_t code, uint8_t *traits);
    /* Appends the normalized text to `out`, or gives UNPROVEN. */
    Status (*normalize)(void *context, Text text, Buffer *out);
    /* Gives a bit for each set of the split patterns that has the character. See matcher.h. */
    Status (*find_sets)(void *context, uint32_t code, uint64_t *sets);
} Reference;

typedef struct {
    _Atomic uint8_t *traits; /* by code point. All threads share it, and two that ask at once get the same answer. */
    uint8_t ascii_kinds[128];
    uint8_t ascii_normalized[128]; /* 0 for a character that joins another, or doesn't become one byte */
} Characters;

static inline Status traits_of(const Characters *known, const Reference *reference, uint32_t code, uint8_t *traits) {
    *traits = atomic_load_explicit(&known->traits[code], memory_order_relaxed);
    if (__builtin_expect(*traits != 0, true)) return OK;
    uint8_t answer = 0;
    TRY(reference->describe(reference->context, code, &answer));
    atomic_store_explicit(&known->traits[code], answer, memory_order_relaxed);
    *traits = answer;
    return OK;
}
