/* Making a model from its tables. */

#include "model.h"

static Status copy_exactly(void *target, size_t size, Text source) {
    if (source.size != size) return BAD_ARGUMENT;
    memcpy(target, source.bytes, size);
    return OK;
}

static Status init_characters(Characters *characters, const Tables *tables) {
    TRY(copy_exactly(characters->ascii_normalized, 128, tables->ascii_normalized));
    TRY(copy_exactly(characters->ascii_kinds, 128, tables->ascii_kinds));
    for (size_t i = 0; i < 128; i++) {
        if (characters->ascii_kinds[i] >= KIND_UNPROVEN) return BAD_ARGUMENT;
    }
    characters->traits = calloc(CODE_POINTS, 1);
    return characters->traits == NULL ? NO_MEMORY : OK;
}

static Status init(Model *model, const Tables *tables) {
    if (tables->id_size != 2 && tables->id_size != 4) return BAD_ARGUMENT;
    if (tables->vocabulary.count >= (size_t)1 << ID_BITS) return BAD_ARGUMENT;
    model->id_size = tables->id_size;
    model->normalizes = tables->normalizes;
    model->normalizer_spaces = tables->normalizer_spaces;
    model->splitter_spaces = tables->splitter_spaces;
    if (tables->split_steps.steps.size == 0) model->splitting = tables->splitting;
    model->algorithm = tables->algorithm;
    TRY(copy_exactly(&model->cut_rules, sizeof(CutRules), tables->cut_rules));
    TRY(init_characters(&model->characters, tables));
    TRY(splitter_init(&model->splitter, &tables->split_steps));
    TRY(added_init(&model->raw_tokens, &tables->raw_tokens));
    TRY(added_init(&model->normalized_tokens, &tables->normalized_tokens));
    switch (tables->algorithm) {
    case WORDPIECE: return wordpiece_init(&model->wordpiece, tables);
    case UNIGRAM: return unigram_init(&model->unigram, tables);
    default: return bpe_init(&model->bpe, tables);
    }
}

Status model_new(const Tables *tables, Model **model) {
    *model = calloc(1, sizeof(Model));
    if (*model == NULL) return NO_MEMORY;
    Status status = init(*model, tables);
    if (status != OK) {
        model_free(*model);
        *model = NULL;
    }
    return status;
}

void model_free(Model *model) {
    free((void *)model->characters.traits);
    splitter_free(&model->splitter);
    added_free(&model->raw_tokens);
    added_free(&model->normalized_tokens);
    bpe_free(&model->bpe);
    wordpiece_free(&model->wordpiece);
    unigram_free(&model->unigram);
    free(model);
}
