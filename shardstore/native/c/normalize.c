/* The engine has no normalizer of its own. It cuts a text into clusters, which no normalizer looks across, and
 * replaces each with what the reference makes of it. Most clusters are one character; a letter and its accents are
 * one too. Under BERT's normalizer, "Cafe" + U+0301 is "C", "a", "f" and "e" + U+0301, which become "cafe".
 */

#include "normalize.h"

#define LONGEST_CLUSTER 65536

typedef struct {
    size_t size; /* 0 at the end of the text */
    uint8_t traits;
} Described;

static inline Status describe_at(const Normalizer *normalizer, Text text, size_t at, Described *described) {
    *described = (Described){0};
    if (at == text.size) return OK;
    Character character = character_at(text, at);
    described->size = character.size;
    return traits_of(normalizer->characters, normalizer->reference, character.code, &described->traits);
}

static inline bool are_joined(Described first, Described second) {
    return second.size > 0 && ((first.traits & JOINS_NEXT) || (second.traits & JOINS_PREVIOUS));
}

static Status append_replacement(const Normalizer *normalizer, Text cluster, Buffer *out) {
    const Reference *reference = normalizer->reference;
    if (cluster.size > LONGEST_CLUSTER) return UNPROVEN;
    if (cluster.size > LONGEST_CACHED) return reference->normalize(reference->context, cluster, out);

    uint8_t padded[LONGEST_CACHED + 16];
    memset(padded, 0, 16);
    memcpy(padded, cluster.bytes, cluster.size);
    cluster.bytes = padded;
    Key key = key_of(cluster);
    Text answer;
    if (cache_find(normalizer->answers, key, cluster, &answer)) {
        TRY(reserve(out, answer.size));
        append_cached(out, answer);
        return OK;
    }

    size_t start = out->size;
    TRY(reference->normalize(reference->context, cluster, out));
    cache_store(normalizer->answers, key, cluster, slice(text_of(out), start, out->size));
    return OK;
}

/* Normalizes at least one cluster from `*position` on, and stops where a run of ASCII begins. */
static Status append_clusters(const Normalizer *normalizer, Text text, size_t *position, Buffer *out) {
    size_t at = *position;
    size_t unchanged_from = at;
    Described next;
    TRY(describe_at(normalizer, text, at, &next));
    do {
        size_t start = at;
        Described last;
        do {
            last = next;
            at += last.size;
            TRY(describe_at(normalizer, text, at, &next));
        } while (are_joined(last, next));

        bool is_one_character = at - start == last.size;
        if (!is_one_character || (last.traits & CHANGES)) {
            TRY(append(out, text.bytes + unchanged_from, start - unchanged_from));
            TRY(append_replacement(normalizer, slice(text, start, at), out));
            unchanged_from = at;
        }
    } while (at < text.size && !is_ascii_ahead(text, at));
    *position = at;
    return append(out, text.bytes + unchanged_from, at - unchanged_from);
}

Status normalize_characters(const Normalizer *normalizer, Text text, Buffer *out) {
    const uint8_t *table = normalizer->characters->ascii_normalized;
    TRY(empty_and_reserve(out, text.size));
    size_t at = 0;
    while (at < text.size) {
        TRY(reserve(out, text.size - at));
        size_t run = normalizer->scanner->translate_ascii(table, slice(text, at, text.size), out->bytes + out->size);
        if (run > 0 && at + run < text.size) run--; /* An accent may follow the run's last letter. */
        at += run;
        out->size += run;
        if (at < text.size) TRY(append_clusters(normalizer, text, &at, out));
    }
    return OK;
}

static bool needs_prefix(Prefix prefix, Text text, bool at_start) {
    if (text.size == 0) return false;
    bool is_missing = text.bytes[0] != ' ';
    switch (prefix) {
    case PREFIX_ALWAYS: return true;
    case PREFIX_IF_MISSING: return is_missing;
    case PREFIX_IF_MISSING_AT_START: return is_missing && at_start;
    default: return false;
    }
}

/* Returns how many bytes it wrote. */
static size_t copy_collapsing_spaces(Text text, uint8_t *out) {
    size_t size = 0;
    bool follows_space = false;
    for (size_t at = 0; at < text.size; at++) {
        bool is_space = text.bytes[at] == ' ';
        out[size] = text.bytes[at];
        size += !(is_space & follows_space);
        follows_space = is_space;
    }
    return size;
}

Status normalize_spaces(const SpaceRule *rule, Text text, bool at_start, Buffer *out) {
    while (rule->strip_left && text.size > 0 && text.bytes[0] == ' ') text = slice(text, 1, text.size);
    while (rule->strip_right && text.size > 0 && text.bytes[text.size - 1] == ' ') text.size--;
    TRY(reserve(out, text.size + 1));
    if (needs_prefix(rule->prefix, text, at_start)) out->bytes[out->size++] = ' ';
    if (!rule->collapse) return append(out, text.bytes, text.size);
    out->size += copy_collapsing_spaces(text, out->bytes + out->size);
    return OK;
}
