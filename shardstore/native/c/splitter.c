/* A step searches its text from left to right, and so sees it as a row of stretches: the matches, and what lies between
 * them. Its behavior says which neighbours join into one word. Each word goes on to the next step at once.
 */

#include "splitter.h"

#define IS_KNOWN ((Sets)1 << 63) /* No set has this bit. */
#define EFFORT_PER_BYTE 200      /* The usual patterns need about five. */
#define LEAST_EFFORT 100000

Status splitter_init(Splitter *splitter, const SplitTable *table) {
    size_t step_count = table->steps.size / sizeof(SplitStep), program_size = table->program.size / sizeof(Instruction);
    if (step_count == 0) return OK;
    if (step_count > MOST_STEPS || table->ascii_sets.size != 128 * sizeof(Sets)) return BAD_ARGUMENT;
    if (table->byte_sets.size != sizeof splitter->byte_sets) return BAD_ARGUMENT;
    splitter->step_count = step_count;
    memcpy(splitter->steps, table->steps.bytes, step_count * sizeof(SplitStep));
    memcpy(splitter->ascii_sets, table->ascii_sets.bytes, table->ascii_sets.size);
    memcpy(splitter->byte_sets, table->byte_sets.bytes, sizeof splitter->byte_sets);
    TRY(append(&splitter->program, table->program.bytes, table->program.size));

    if (!is_sound_program((const Instruction *)splitter->program.bytes, program_size)) return BAD_ARGUMENT;
    for (size_t i = 0; i < step_count; i++) {
        if (splitter->steps[i].entry >= program_size) return BAD_ARGUMENT;
    }
    splitter->by_code = calloc(CODE_POINTS, sizeof(Sets));
    return splitter->by_code == NULL ? NO_MEMORY : OK;
}

void splitter_free(Splitter *splitter) {
    release(&splitter->program);
    free((void *)splitter->by_code);
}

/* Asks the reference about each new character, so that the matcher needn't. */
static Status learn_characters(const Splitter *splitter, const Reference *reference, Text text) {
    for (size_t at = 0; at < text.size;) {
        if (is_ascii_ahead(text, at)) {
            at += 8;
            continue;
        }
        Character character = character_at(text, at);
        at += character.size;
        _Atomic Sets *known = &splitter->by_code[character.code];
        if (character.size == 1 || atomic_load_explicit(known, memory_order_relaxed) != 0) continue;
        Sets sets;
        TRY(reference->find_sets(reference->context, character.code, &sets));
        atomic_store_explicit(known, sets | IS_KNOWN, memory_order_relaxed);
    }
    return OK;
}

/* All that stays the same while one text goes through the steps. */
typedef struct {
    const Splitter *splitter;
    TakeWord take_word;
    void *context;
    Matcher matcher;
} Job;

/* The word that a step is putting together. */
typedef struct {
    Text text;
    bool ends_in_match;
} OpenWord;

static Status split(Job *job, const SplitStep *step, Text text);

static inline Status pass_on(Job *job, const SplitStep *step, OpenWord word) {
    if (word.text.size == 0 || (step->behavior == REMOVED && word.ends_in_match)) return OK;
    bool is_last_step = step + 1 == job->splitter->steps + job->splitter->step_count;
    return is_last_step ? job->take_word(job->context, word.text) : split(job, step + 1, word.text);
}

static inline bool joins(uint64_t behavior, bool left_is_match, bool right_is_match) {
    if (behavior == CONTIGUOUS) return left_is_match == right_is_match;
    if (behavior == WITH_PREVIOUS) return !left_is_match && right_is_match;
    return behavior == WITH_NEXT && left_is_match && !right_is_match;
}

static inline Status add_stretch(Job *job, const SplitStep *step, OpenWord *word, Text stretch, bool is_match) {
    is_match ^= step->inverts != 0;
    if (word->text.size > 0 && joins(step->behavior, word->ends_in_match, is_match)) {
        stretch = (Text){word->text.bytes, word->text.size + stretch.size};
    } else {
        TRY(pass_on(job, step, *word));
    }
    *word = (OpenWord){stretch, is_match};
    return OK;
}

/* The later steps use the same matcher in between. */
static inline void aim_matcher(Job *job, const SplitStep *step, Text text) {
    job->matcher.text = text;
    job->matcher.reads_bytes = step->reads_bytes;
    job->matcher.by_byte = step->reads_bytes ? job->splitter->byte_sets : job->splitter->ascii_sets;
}

static Status split(Job *job, const SplitStep *step, Text text) {
    Matcher *matcher = &job->matcher;
    OpenWord word = {0};
    size_t unmatched = 0; /* where the stretch since the last match starts */
    aim_matcher(job, step, text);
    for (size_t at = 0; at < text.size;) {
        Classified next = classify_at(matcher, at);
        bool may_match = step->first_sets == 0 || (next.sets & step->first_sets);
        size_t end = may_match ? match_at(matcher, step->entry, at) : NO_MATCH;
        if (matcher->effort_left < 0) return UNPROVEN;
        if (end != NO_MATCH) { /* An empty match still ends the word before it. */
            if (at > unmatched) TRY(add_stretch(job, step, &word, slice(text, unmatched, at), false));
            TRY(add_stretch(job, step, &word, slice(text, at, end), true));
            aim_matcher(job, step, text);
            unmatched = end;
        }
        at = end == NO_MATCH || end == at ? at + next.size : end;
    }
    if (text.size > unmatched) TRY(add_stretch(job, step, &word, slice(text, unmatched, text.size), false));
    return pass_on(job, step, word);
}

Status split_words(const Splitter *splitter, const Reference *reference, Text text, TakeWord take_word, void *context) {
    TRY(learn_characters(splitter, reference, text));
    Job job; /* Zeroing all the matcher's choices would show on short texts. */
    job.splitter = splitter;
    job.take_word = take_word;
    job.context = context;
    job.matcher.program = (const Instruction *)splitter->program.bytes;
    job.matcher.by_code = splitter->by_code;
    job.matcher.effort_left = LEAST_EFFORT + EFFORT_PER_BYTE * (int64_t)text.size;
    return split(&job, splitter->steps, text);
}
