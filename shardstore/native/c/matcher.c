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
    }
    return count == 0 || program[count - 1].operation == ACCEPT;
}

static size_t give_up(Matcher *matcher) {
    matcher->effort_left = -1;
    return NO_MATCH;
}

static inline bool note_choice(Matcher *matcher, Choice choice) {
    if (matcher->choice_count == MOST_CHOICES) return false;
    matcher->choices[matcher->choice_count++] = choice;
    return true;
}

/* The start of the character that ends at `at`, but not below `lowest`. */
static inline size_t previous_start(const Matcher *matcher, size_t at, size_t lowest) {
    do {
        at--;
    } while (at > lowest && !matcher->reads_bytes && is_continuation(matcher->text.bytes[at]));
    return at;
}

/* Takes up to `most` characters that are in the sets, and returns how many it took. */
static inline size_t take(const Matcher *matcher, Sets sets, size_t most, size_t *at) {
    size_t end = *at, count = 0;
    for (; count < most; count++) {
        Classified next = classify_at(matcher, end);
        if (!(next.sets & sets)) break;
        end += next.size;
    }
    *at = end;
    return count;
}

static size_t run(Matcher *matcher, size_t number, size_t at, size_t depth) {
    if (depth > DEEPEST) return give_up(matcher);
    size_t earlier_choices = matcher->choice_count; /* Those are the caller's. */
    while (--matcher->effort_left >= 0) {
        const Instruction *instruction = &matcher->program[number++];
        bool holds = true;
        switch ((Operation)instruction->operation) {
        case TAKE:
        case TAKE_FOR_GOOD: {
            size_t start = at;
            holds = take(matcher, instruction->sets, instruction->least, &at) == instruction->least;
            size_t lowest = at;
            if (holds) take(matcher, instruction->sets, instruction->most - instruction->least, &at);
            matcher->effort_left -= (int64_t)(at - start);
            bool may_give_back = at > lowest && instruction->operation == TAKE;
            if (may_give_back && !note_choice(matcher, (Choice){number, at, lowest})) return give_up(matcher);
            break;
        }
        case FORK:
            if (instruction->sets != 0 && !(classify_at(matcher, at).sets & instruction->sets)) {
                number = instruction->target;
            } else if (!note_choice(matcher, (Choice){instruction->target, at, at})) {
                return give_up(matcher);
            }
            break;
        case JUMP: number = instruction->target; break;
        case AHEAD:
        case NOT_AHEAD:
        case ATOMIC: {
            size_t end = run(matcher, number, at, depth + 1);
            holds = (end != NO_MATCH) != (instruction->operation == NOT_AHEAD);
            if (instruction->operation == ATOMIC) at = end;
            number = instruction->target;
            break;
        }
        case BEHIND:
        case NOT_BEHIND: {
            bool is_behind = at > 0 && (classify_at(matcher, previous_start(matcher, at, 0)).sets & instruction->sets);
            holds = is_behind == (instruction->operation == BEHIND);
            break;
        }
        case ACCEPT: matcher->choice_count = earlier_choices; return at;
        }
        if (holds) continue;

        if (matcher->choice_count == earlier_choices) return NO_MATCH;
        Choice *latest = &matcher->choices[matcher->choice_count - 1];
        if (latest->at > latest->lowest) latest->at = previous_start(matcher, latest->at, latest->lowest);
        if (latest->at == latest->lowest) matcher->choice_count--;
        number = latest->instruction;
        at = latest->at;
    }
    return NO_MATCH;
}

size_t match_at(Matcher *matcher, size_t entry, size_t at) {
    matcher->choice_count = 0;
    return run(matcher, entry, at, 0);
}
