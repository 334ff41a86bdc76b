/* The matcher follows the program, and notes each choice that it makes. When an instruction fails, it takes back the
 * latest choice. Here `\s+(?!\S)` is matched on two spaces and a letter:
 *
 *   0 TAKE \s       takes both spaces, and notes that one would do
 *   1 NOT_AHEAD     fails, because 2 and 3 match the letter. So the TAKE gives a space back, and now they don't match.
 *   2   TAKE \S
 *   3   ACCEPT
 *   4 ACCEPT        after the first space
 */

#include "matcher.h"

#define DEEPEST 64 /* of look-aheads and atomic groups within one another */

bool is_sound_program(const Instruction *program, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (program[i].operation > ACCEPT || program[i].target >= count) return false;
        if (program[i].operation == FORK && program[i].target <= i) return false;
    }
    return count == 0 || program[count - 1].operation == ACCEPT;
}

static size_t give_up(Matcher *matcher) {
    matcher->effort_left = -1;
    return NO_MATCH;
}

/* The start of the character that ends at `at`, but not below `lowest`. */
static inline size_t previous_start(const Matcher *matcher, size_t at, size_t lowest) {
    do {
        at--;
    } while (at > lowest && !matcher->reads_bytes && is_continuation(matcher->text.bytes[at]));
    return at;
}

typedef struct {
    size_t end, count;
} Taken;

/* Takes up to `most` characters that are in the sets. Nearly all are single bytes, which have a loop of their own. */
static inline Taken take(const Matcher *matcher, Sets sets, size_t most, size_t at) {
    const uint8_t *bytes = matcher->text.bytes;
    const Sets *by_byte = matcher->by_byte;
    size_t count = 0;
    while (true) {
        size_t start = at, stop = at + smaller(most - count, matcher->text.size - at);
        while (at < stop && (by_byte[bytes[at]] & sets)) at++;
        count += at - start;
        if (at == stop || bytes[at] < 0x80 || matcher->reads_bytes) return (Taken){at, count};
        Classified next = classify_at(matcher, at);
        if (!(next.sets & sets)) return (Taken){at, count};
        at += next.size;
        count++;
    }
}

/* Passes over the alternatives that can't start with the next character. */
static inline const Instruction *skip_forks(const Matcher *matcher, const Instruction *instruction, size_t at) {
    Sets next = classify_at(matcher, at).sets;
    while (instruction->operation == FORK && instruction->sets != 0 && !(instruction->sets & next)) {
        instruction = &matcher->program[instruction->target];
    }
    return instruction;
}

static size_t run(Matcher *matcher, const Instruction *instruction, size_t at, Choice *choices, size_t depth);

/* Runs one of the rarer instructions, and returns where the match then stands, or NO_MATCH. */
static size_t look_around(Matcher *matcher, const Instruction *instruction, size_t at, Choice *choices, size_t depth) {
    Operation operation = (Operation)instruction->operation;
    if (operation == BEHIND || operation == NOT_BEHIND) {
        bool is_behind = at > 0 && (classify_at(matcher, previous_start(matcher, at, 0)).sets & instruction->sets);
        return is_behind == (operation == BEHIND) ? at : NO_MATCH;
    }
    size_t end = depth < DEEPEST ? run(matcher, instruction + 1, at, choices, depth + 1) : give_up(matcher);
    if (operation == ATOMIC) return end;
    return (end != NO_MATCH) == (operation == AHEAD) ? at : NO_MATCH;
}

/* `choices` is where this call may note its own. */
static size_t run(Matcher *matcher, const Instruction *instruction, size_t at, Choice *choices, size_t depth) {
    Choice *unused = choices;
    while (--matcher->effort_left >= 0) {
        if (instruction->operation == FORK) instruction = skip_forks(matcher, instruction, at);
        if (unused == matcher->choices + MOST_CHOICES) return give_up(matcher);
        if (instruction->operation == FORK) {
            *unused++ = (Choice){&matcher->program[instruction->target], at, at};
            if ((++instruction)->operation > TAKE_FOR_GOOD || unused == matcher->choices + MOST_CHOICES) continue;
        }

        if (instruction->operation <= TAKE_FOR_GOOD) {
            Taken taken = take(matcher, instruction->sets, instruction->most, at);
            matcher->effort_left -= (int64_t)taken.count;
            /* Always written, and kept only if there is something to give back: a branch would be mispredicted. */
            size_t lowest = at + instruction->least;
            if (taken.end - at != taken.count) lowest = take(matcher, instruction->sets, instruction->least, at).end;
            *unused = (Choice){instruction + 1, taken.end, lowest};
            unused += (taken.count > instruction->least) & (instruction->operation == TAKE);
            at = taken.count >= instruction->least ? taken.end : NO_MATCH;
            instruction++;
        } else if (instruction->operation == JUMP) {
            instruction = &matcher->program[instruction->target];
        } else if (instruction->operation != ACCEPT) {
            at = look_around(matcher, instruction, at, unused, depth);
            instruction = &matcher->program[instruction->target];
        }

        if (at == NO_MATCH) {
            if (unused == choices) return NO_MATCH;
            Choice *latest = unused - 1;
            if (latest->at > latest->lowest) latest->at = previous_start(matcher, latest->at, latest->lowest);
            unused -= latest->at == latest->lowest;
            instruction = latest->instruction;
            at = latest->at;
        }
        if (instruction->operation == ACCEPT) return at;
    }
    return NO_MATCH;
}

size_t match_at(Matcher *matcher, size_t entry, size_t at) {
    return run(matcher, &matcher->program[entry], at, matcher->choices, 0);
}
