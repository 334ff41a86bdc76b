/* A backtracking matcher for the regular expressions that tokenizer/engines/splitting/program.py compiles.
 *
 * It knows nothing of Unicode. Each thing in an expression that matches one character, such as `a` or `\p{L}`, is a
 * numbered *set*, and the reference has said which sets each character is in.
 */

#pragma once

#include <stdatomic.h>

#include "utf8.h"

/* One bit for each set. An instruction takes a character that is in any of its sets. */
typedef uint64_t Sets;

/* Python's `Operation` has the same numbers. */
typedef enum {
    TAKE,          /* from `least` to `most` characters, as many as possible, and gives them back one by one */
    TAKE_FOR_GOOD, /* the same, but gives none back */
    FORK,          /* goes on, and to `target` if that fails. It goes there at once if no set has the next character. */
    JUMP,
    AHEAD,         /* These three run the next instructions up to an ACCEPT, and then go to `target`. */
    NOT_AHEAD,
    ATOMIC,
    BEHIND,        /* These two look at the character before, and then go to `target`. */
    NOT_BEHIND,
    ACCEPT,
} Operation;

typedef struct {
    uint64_t operation;
    Sets sets; /* 0 for a FORK that doesn't look at the next character */
    uint64_t least, most;
    uint64_t target;
} Instruction;

/* Where to go on if what follows fails. After a TAKE, every character's start down to `lowest` is tried in turn. */
typedef struct {
    const Instruction *instruction;
    size_t at, lowest;
} Choice;

#define MOST_CHOICES 1024
#define NO_MATCH SIZE_MAX

typedef struct {
    const Instruction *program;
    const Sets *by_byte;         /* All 256. Without `reads_bytes`, those past ASCII are 0. */
    const _Atomic Sets *by_code; /* for the other characters */
    bool reads_bytes;            /* Each byte counts as a character. */
    Text text;
    int64_t effort_left; /* Once this is negative, the matcher has given up, and its results mean nothing. */
    Choice choices[MOST_CHOICES];
} Matcher;

/* Whether a program can be run without leaving it. */
bool is_sound_program(const Instruction *program, size_t count);

/* Runs the program from its instruction `entry`, on the text from `at`. Returns where the match ends, or NO_MATCH. */
size_t match_at(Matcher *matcher, size_t entry, size_t at);

typedef struct {
    Sets sets;
    size_t size; /* in bytes */
} Classified;

/* The character at `at`. At the end of the text, it is in no set. */
static inline Classified classify_at(const Matcher *matcher, size_t at) {
    if (at >= matcher->text.size) return (Classified){0, 1};
    uint8_t byte = matcher->text.bytes[at];
    if (__builtin_expect(byte < 0x80, true) || matcher->reads_bytes) return (Classified){matcher->by_byte[byte], 1};
    Character character = character_at(matcher->text, at);
    return (Classified){atomic_load_explicit(&matcher->by_code[character.code], memory_order_relaxed), character.size};
}
