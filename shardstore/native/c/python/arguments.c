/* Reading buffers, and the attributes of Python's `Texts` and `Tables`. */

#include "arguments.h"

void give_back(Arguments *arguments) {
    while (arguments->count > 0) PyBuffer_Release(&arguments->views[--arguments->count]);
}

static void refuse(Arguments *arguments, const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    arguments->failed = true;
}

static Text borrow(Arguments *arguments, PyObject *object, size_t item_size, int flags) {
    static const uint64_t NOTHING = 0;
    Text empty = {(const uint8_t *)&NOTHING, 0};
    if (!arguments->failed && arguments->count == MOST_BORROWED) refuse(arguments, "There are too many buffers.");
    if (arguments->failed) return empty;
    Py_buffer *view = &arguments->views[arguments->count];
    if (PyObject_GetBuffer(object, view, flags) != 0) {
        arguments->failed = true;
        return empty;
    }
    arguments->count++;
    if (view->len == 0) return empty;
    if ((uintptr_t)view->buf % item_size != 0 || (size_t)view->len % item_size != 0) {
        refuse(arguments, "A buffer doesn't hold whole, aligned items.");
        return empty;
    }
    return (Text){view->buf, (size_t)view->len};
}

Text read_buffer(Arguments *arguments, PyObject *object, size_t item_size) {
    return borrow(arguments, object, item_size, PyBUF_SIMPLE);
}

uint8_t *read_writable(Arguments *arguments, PyObject *object, size_t item_size, size_t *size) {
    Text buffer = borrow(arguments, object, item_size, PyBUF_WRITABLE);
    *size = buffer.size;
    return (uint8_t *)buffer.bytes;
}

static Numbers as_numbers(Text buffer) {
    return (Numbers){(const uint32_t *)buffer.bytes, buffer.size / sizeof(uint32_t)};
}

Numbers read_numbers(Arguments *arguments, PyObject *object) {
    return as_numbers(read_buffer(arguments, object, sizeof(uint32_t)));
}

/* A new reference, or NULL. */
static PyObject *attribute(Arguments *arguments, PyObject *object, const char *name) {
    if (arguments->failed) return NULL;
    PyObject *value = PyObject_GetAttrString(object, name);
    arguments->failed = value == NULL;
    return value;
}

static Text buffer_in(Arguments *arguments, PyObject *object, const char *name, size_t item_size) {
    PyObject *value = attribute(arguments, object, name);
    Text buffer = read_buffer(arguments, value, item_size);
    Py_XDECREF(value);
    return buffer;
}

static Numbers numbers_in(Arguments *arguments, PyObject *object, const char *name) {
    return as_numbers(buffer_in(arguments, object, name, sizeof(uint32_t)));
}

/* An int, a bool or a member of an enum. */
static size_t size_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    if (value == NULL) return 0;
    size_t number = PyLong_AsSize_t(value);
    Py_DECREF(value);
    arguments->failed = PyErr_Occurred() != NULL;
    return number;
}

static double double_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    if (value == NULL) return 0;
    double number = PyFloat_AsDouble(value);
    Py_DECREF(value);
    arguments->failed = PyErr_Occurred() != NULL;
    return number;
}

Texts read_texts(Arguments *arguments, PyObject *object) {
    Text data = buffer_in(arguments, object, "data", 1);
    Text starts = buffer_in(arguments, object, "starts", sizeof(int64_t));
    Text stops = buffer_in(arguments, object, "stops", sizeof(int64_t));
    if (!arguments->failed && starts.size != stops.size) refuse(arguments, "There must be a stop for each start.");
    return (Texts){data, (const int64_t *)starts.bytes, (const int64_t *)stops.bytes, starts.size / sizeof(int64_t)};
}

static Texts texts_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    Texts texts = read_texts(arguments, value);
    Py_XDECREF(value);
    return texts;
}

static AddedTable added_table_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    AddedTable table;
    table.spellings = texts_in(arguments, value, "spellings");
    table.ids = numbers_in(arguments, value, "ids");
    table.flags = numbers_in(arguments, value, "flags");
    Py_XDECREF(value);
    return table;
}

static SpaceRule space_rule_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    SpaceRule rule;
    rule.collapse = size_in(arguments, value, "collapse");
    rule.strip_left = size_in(arguments, value, "strip_left");
    rule.strip_right = size_in(arguments, value, "strip_right");
    rule.prefix = (Prefix)size_in(arguments, value, "prefix");
    Py_XDECREF(value);
    return rule;
}

static Splitting splitting_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    Splitting splitting;
    splitting.pattern = (Pattern)size_in(arguments, value, "pattern");
    splitting.longest_number = size_in(arguments, value, "longest_number");
    splitting.isolates_numbers = size_in(arguments, value, "isolates_numbers");
    splitting.has_contractions = size_in(arguments, value, "has_contractions");
    splitting.joins_final_spaces = size_in(arguments, value, "joins_final_spaces");
    Py_XDECREF(value);
    return splitting;
}

static SplitTable split_table_in(Arguments *arguments, PyObject *object, const char *name) {
    PyObject *value = attribute(arguments, object, name);
    SplitTable table;
    table.steps = buffer_in(arguments, value, "steps", sizeof(uint64_t));
    table.program = buffer_in(arguments, value, "program", sizeof(uint64_t));
    table.ascii_sets = buffer_in(arguments, value, "ascii_sets", sizeof(uint64_t));
    table.byte_sets = buffer_in(arguments, value, "byte_sets", sizeof(uint64_t));
    Py_XDECREF(value);
    return table;
}

static void read_word_model(Arguments *arguments, PyObject *object, Tables *tables) {
    PyObject *model = attribute(arguments, object, "model");
    tables->algorithm = (Algorithm)size_in(arguments, model, "algorithm");
    tables->vocabulary = texts_in(arguments, model, "vocabulary");
    tables->fallback_ids = numbers_in(arguments, model, "fallback_ids");
    tables->unknown_id = (uint32_t)size_in(arguments, model, "unknown_id");

    tables->merges = texts_in(arguments, model, "merges");
    tables->token_ranks = numbers_in(arguments, model, "token_ranks");
    tables->merge_table = buffer_in(arguments, model, "merge_table", sizeof(uint64_t));
    tables->prefers_whole_words = size_in(arguments, model, "prefers_whole_words");
    tables->drops_unknown_bytes = size_in(arguments, model, "drops_unknown_bytes");

    tables->continuation_prefix = buffer_in(arguments, model, "continuation_prefix", 1);
    tables->longest_word = size_in(arguments, model, "longest_word");

    Text scores = buffer_in(arguments, model, "scores", sizeof(double));
    tables->scores = (const double *)scores.bytes;
    tables->score_count = scores.size / sizeof(double);
    tables->unknown_score = double_in(arguments, model, "unknown_score");
    tables->sums_in_float32 = size_in(arguments, model, "sums_in_float32");
    Py_XDECREF(model);
}

Tables read_tables(Arguments *arguments, PyObject *object) {
    Tables tables;
    tables.id_size = size_in(arguments, object, "id_size");
    tables.raw_tokens = added_table_in(arguments, object, "raw_tokens");
    tables.normalizes = size_in(arguments, object, "normalizes");
    tables.ascii_normalized = buffer_in(arguments, object, "ascii_normalized", 1);
    tables.normalizer_spaces = space_rule_in(arguments, object, "normalizer_spaces");
    tables.normalized_tokens = added_table_in(arguments, object, "normalized_tokens");
    tables.splitter_spaces = space_rule_in(arguments, object, "splitter_spaces");
    tables.ascii_kinds = buffer_in(arguments, object, "ascii_kinds", 1);
    tables.cut_rules = buffer_in(arguments, object, "cut_rules", 1);
    tables.splitting = splitting_in(arguments, object, "splitting");
    tables.split_steps = split_table_in(arguments, object, "split_steps");
    read_word_model(arguments, object, &tables);
    return tables;
}
