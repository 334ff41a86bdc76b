/* The extension module. Each function reads its arguments, releases the GIL, and calls the engine. _native.pyi says
 * what they take and give. */

#include "arguments.h"

#include "../arrays.h"
#include "../encoder.h"
#include "../jsonl.h"
#include "../minhash.h"
#include "../order.h"
#include "../search.h"
#include "../sums.h"
#include "../trainer.h"
#include "../words.h"
#include "gather_call.h"

#define MODEL "shardstore.native.Model"
#define ENCODER "shardstore.native.Encoder"
#define WORD_COUNTS "shardstore.native.WordCounts"
#define TRAINER "shardstore.native.Trainer"

static const Scanner *best_scanner;

static const Scanner *choose_scanner(int portable) {
    return portable ? &PORTABLE_SCANNER : best_scanner;
}

/* Runs `call` without the GIL, unless reading the arguments has failed, and then gives their buffers back. */
#define RUN(status, arguments, call)                                                                                   \
    do {                                                                                                               \
        (status) = ASKING_FAILED;                                                                                      \
        if (!(arguments).failed) {                                                                                     \
            PyThreadState *thread_ = PyEval_SaveThread();                                                              \
            (status) = (call);                                                                                         \
            PyEval_RestoreThread(thread_);                                                                             \
        }                                                                                                              \
        give_back(&(arguments));                                                                                       \
    } while (0)

static PyObject *raise_for(Status status) {
    if (PyErr_Occurred()) return NULL;
    if (status == NO_MEMORY) return PyErr_NoMemory();
    PyErr_SetString(PyExc_ValueError, "An offset, an id or a table is past the engine's limits.");
    return NULL;
}

/* Models and encoders */

static void destroy_model(PyObject *capsule) {
    model_free(PyCapsule_GetPointer(capsule, MODEL));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

static PyObject *new_model(PyObject *Py_UNUSED(module), PyObject *object) {
    Arguments arguments = {0};
    Tables tables = read_tables(&arguments, object);
    Model *model = NULL;
    Status status;
    RUN(status, arguments, model_new(&tables, &model));
    if (status != OK) return raise_for(status);
    PyObject *capsule = PyCapsule_New(model, MODEL, destroy_model);
    if (capsule == NULL) model_free(model);
    if (capsule != NULL) PyCapsule_SetContext(capsule, Py_NewRef(object)); /* The model may point into the tables. */
    return capsule;
}

static PyObject *merge_table(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const Model *model = PyCapsule_GetPointer(capsule, MODEL);
    if (model == NULL) return NULL;
    Text table = model->bpe.merges.table;
    return PyMemoryView_FromMemory(table.size > 0 ? (char *)table.bytes : "", (Py_ssize_t)table.size, PyBUF_READ);
}

typedef struct {
    Encoder *encoder;
    PyObject *model; /* The encoder points into it, so it must stay alive. */
    bool is_busy;
} Handle;

static void free_handle(Handle *handle) {
    encoder_free(handle->encoder);
    Py_DECREF(handle->model);
    free(handle);
}

static void destroy_encoder(PyObject *capsule) {
    free_handle(PyCapsule_GetPointer(capsule, ENCODER));
}

static PyObject *new_encoder(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *model_capsule;
    unsigned cache_bits;
    int portable;
    if (!PyArg_ParseTuple(args, "OIp", &model_capsule, &cache_bits, &portable)) return NULL;
    const Model *model = PyCapsule_GetPointer(model_capsule, MODEL);
    if (model == NULL) return NULL;
    Handle *handle = calloc(1, sizeof(Handle));
    if (handle == NULL) return PyErr_NoMemory();
    Status status = encoder_new(model, choose_scanner(portable), cache_bits, &handle->encoder);
    if (status != OK) {
        free(handle);
        return raise_for(status);
    }
    handle->model = Py_NewRef(model_capsule);
    PyObject *capsule = PyCapsule_New(handle, ENCODER, destroy_encoder);
    if (capsule == NULL) free_handle(handle);
    return capsule;
}

/* Questions to the reference. They come from the middle of a call, so each takes the GIL back for its while. */

static Status ask_to_describe(void *oracle, uint32_t code, uint8_t *traits) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyObject_CallMethod(oracle, "describe", "I", code);
    if (answer != NULL) *traits = (uint8_t)PyLong_AsLong(answer);
    Status status = PyErr_Occurred() ? ASKING_FAILED : OK;
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return status;
}

static Status ask_for_sets(void *oracle, uint32_t code, uint64_t *sets) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyObject_CallMethod(oracle, "find_sets", "I", code);
    if (answer != NULL) *sets = PyLong_AsUnsignedLongLong(answer);
    Status status = PyErr_Occurred() ? ASKING_FAILED : OK;
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return status;
}

static Status append_answer(PyObject *answer, Buffer *out) {
    char *bytes;
    Py_ssize_t size;
    if (answer == Py_None) return UNPROVEN;
    if (answer == NULL || PyBytes_AsStringAndSize(answer, &bytes, &size) != 0) return ASKING_FAILED;
    return append(out, bytes, (size_t)size);
}

static Status ask_to_normalize(void *oracle, Text text, Buffer *out) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyObject_CallMethod(oracle, "normalize", "y#", text.bytes, (Py_ssize_t)text.size);
    Status status = append_answer(answer, out);
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return status;
}

/* Encoding */

static PyObject *copy_to_bytes(Text text) {
    PyObject *copy = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)text.size);
    if (copy == NULL || text.size == 0) return copy;
    char *target = PyBytes_AsString(copy);
    /* Getting the GIL back may mean waiting, which is worth it only for a large copy. */
    PyThreadState *thread = text.size > 1 << 16 ? PyEval_SaveThread() : NULL;
    memcpy(target, text.bytes, text.size);
    if (thread != NULL) PyEval_RestoreThread(thread);
    return copy;
}

static PyObject *encode_with(Encoder *encoder, PyObject *oracle, PyObject *texts_object, PyObject *lengths_object) {
    Arguments arguments = {0};
    Texts texts = read_texts(&arguments, texts_object);
    size_t size;
    int64_t *lengths = (int64_t *)read_writable(&arguments, lengths_object, sizeof(int64_t), &size);
    bool fits = size == texts.count * sizeof(int64_t);
    Reference reference = {oracle, ask_to_describe, ask_to_normalize, ask_for_sets};
    size_t characters = 0;
    Status status;
    RUN(status, arguments, fits ? encode_texts(encoder, &reference, &texts, lengths, &characters) : BAD_ARGUMENT);
    if (status != OK) return raise_for(status);
    return Py_BuildValue("Nn", copy_to_bytes(text_of(&encoder->ids)), (Py_ssize_t)characters);
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *oracle, *texts, *lengths;
    if (!PyArg_ParseTuple(args, "OOOO", &capsule, &oracle, &texts, &lengths)) return NULL;
    Handle *handle = PyCapsule_GetPointer(capsule, ENCODER);
    if (handle == NULL) return NULL;
    if (handle->is_busy) return PyErr_Format(PyExc_RuntimeError, "An encoder serves one call at a time.");
    handle->is_busy = true;
    PyObject *result = encode_with(handle->encoder, oracle, texts, lengths);
    encoder_shrink(handle->encoder);
    handle->is_busy = false;
    return result;
}

/* Training. A table of words or a trainer serves one thread at a time. */

static void destroy_word_counts(PyObject *capsule) {
    WordCounts *counts = PyCapsule_GetPointer(capsule, WORD_COUNTS);
    word_counts_free(counts);
    free(counts);
}

static PyObject *new_word_counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    WordCounts *counts = calloc(1, sizeof(WordCounts));
    if (counts == NULL) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(counts, WORD_COUNTS, destroy_word_counts);
    if (capsule == NULL) free(counts);
    return capsule;
}

static PyObject *count_words_of(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *counts_capsule, *encoder_capsule, *oracle, *texts_object, *flags_object;
    if (!PyArg_ParseTuple(args, "OOOOO", &counts_capsule, &encoder_capsule, &oracle, &texts_object, &flags_object)) {
        return NULL;
    }
    WordCounts *counts = PyCapsule_GetPointer(counts_capsule, WORD_COUNTS);
    Handle *handle = counts == NULL ? NULL : PyCapsule_GetPointer(encoder_capsule, ENCODER);
    if (handle == NULL) return NULL;
    Arguments arguments = {0};
    Texts texts = read_texts(&arguments, texts_object);
    size_t size;
    uint8_t *is_unproven = read_writable(&arguments, flags_object, 1, &size);
    bool fits = size == texts.count;
    Reference reference = {oracle, ask_to_describe, ask_to_normalize, ask_for_sets};
    Status status;
    RUN(status, arguments, fits ? count_words(counts, handle->encoder, &reference, &texts, is_unproven) : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *add_counted_words(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *words_object, *times_object;
    if (!PyArg_ParseTuple(args, "OOO", &capsule, &words_object, &times_object)) return NULL;
    WordCounts *counts = PyCapsule_GetPointer(capsule, WORD_COUNTS);
    if (counts == NULL) return NULL;
    Arguments arguments = {0};
    Texts words = read_texts(&arguments, words_object);
    Text times = read_buffer(&arguments, times_object, sizeof(uint64_t));
    bool fits = times.size == words.count * sizeof(uint64_t);
    Status status;
    RUN(status, arguments, fits ? add_words(counts, &words, (const uint64_t *)times.bytes) : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *move_word_counts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *other_capsule;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &other_capsule)) return NULL;
    WordCounts *counts = PyCapsule_GetPointer(capsule, WORD_COUNTS);
    WordCounts *other = counts == NULL ? NULL : PyCapsule_GetPointer(other_capsule, WORD_COUNTS);
    if (other == NULL) return NULL;
    Arguments arguments = {0};
    Status status;
    RUN(status, arguments, counts != other ? move_counts(counts, other) : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static void destroy_trainer(PyObject *capsule) {
    trainer_free(PyCapsule_GetPointer(capsule, TRAINER));
}

static PyObject *new_trainer(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *counts_capsule, *ids_object;
    unsigned long long least_count;
    if (!PyArg_ParseTuple(args, "OOK", &counts_capsule, &ids_object, &least_count)) return NULL;
    WordCounts *counts = PyCapsule_GetPointer(counts_capsule, WORD_COUNTS);
    if (counts == NULL) return NULL;
    Arguments arguments = {0};
    Text byte_ids = read_buffer(&arguments, ids_object, 1);
    Trainer *trainer = NULL;
    Status status;
    RUN(status, arguments, trainer_new(counts, byte_ids, least_count, &trainer));
    if (status != OK) return raise_for(status);
    PyObject *capsule = PyCapsule_New(trainer, TRAINER, destroy_trainer);
    if (capsule == NULL) trainer_free(trainer);
    return capsule;
}

static PyObject *train(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    unsigned most;
    if (!PyArg_ParseTuple(args, "OI", &capsule, &most)) return NULL;
    Trainer *trainer = PyCapsule_GetPointer(capsule, TRAINER);
    if (trainer == NULL) return NULL;
    Arguments arguments = {0};
    Buffer merges = {0};
    Status status;
    RUN(status, arguments, train_further(trainer, most, &merges));
    PyObject *result = status == OK ? copy_to_bytes(text_of(&merges)) : raise_for(status);
    release(&merges);
    return result;
}

/* Reading inputs */

static PyObject *read_jsonl(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *lines_object, *path_object, *out_object;
    int portable;
    if (!PyArg_ParseTuple(args, "OOOp", &lines_object, &path_object, &out_object, &portable)) return NULL;
    Arguments arguments = {0};
    Text lines = read_buffer(&arguments, lines_object, 1);
    Texts path = read_texts(&arguments, path_object);
    size_t size;
    uint8_t *out = read_writable(&arguments, out_object, 1, &size);
    const Scanner *scanner = choose_scanner(portable);
    Buffer fields = {0};
    Status status;
    RUN(status, arguments, size >= lines.size ? read_json_lines(scanner, lines, &path, out, &fields) : BAD_ARGUMENT);

    PyObject *result = status == OK ? copy_to_bytes(text_of(&fields)) : raise_for(status);
    release(&fields);
    return result;
}

static Status check_each(const Texts *texts, uint8_t *verdicts, size_t size) {
    if (size != texts->count) return BAD_ARGUMENT;
    for (size_t i = 0; i < texts->count; i++) {
        Text text;
        TRY(text_at(texts, i, &text));
        verdicts[i] = (uint8_t)check_text(text);
    }
    return OK;
}

static PyObject *check_texts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *texts_object, *verdicts_object;
    if (!PyArg_ParseTuple(args, "OO", &texts_object, &verdicts_object)) return NULL;
    Arguments arguments = {0};
    Texts texts = read_texts(&arguments, texts_object);
    size_t size;
    uint8_t *verdicts = read_writable(&arguments, verdicts_object, 1, &size);
    Status status;
    RUN(status, arguments, check_each(&texts, verdicts, size));
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

/* Arrays */

static PyObject *join(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *ranges_object, *before_object, *after_object, *out_object;
    if (!PyArg_ParseTuple(args, "OOOO", &ranges_object, &before_object, &after_object, &out_object)) return NULL;
    Arguments arguments = {0};
    Texts ranges = read_texts(&arguments, ranges_object);
    Text before = read_buffer(&arguments, before_object, 1);
    Text after = read_buffer(&arguments, after_object, 1);
    size_t size;
    uint8_t *out = read_writable(&arguments, out_object, 1, &size);
    Status status;
    RUN(status, arguments, join_ranges(&ranges, before, after, out, size));
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *sum(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *table_object, *ids_object;
    unsigned id_size;
    if (!PyArg_ParseTuple(args, "OOI", &table_object, &ids_object, &id_size)) return NULL;
    Arguments arguments = {0};
    Numbers table = read_numbers(&arguments, table_object);
    Text ids = read_buffer(&arguments, ids_object, 1);
    uint64_t total = 0;
    Status status;
    RUN(status, arguments, sum_by_id(table, ids, id_size, &total));
    return status == OK ? PyLong_FromUnsignedLongLong(total) : raise_for(status);
}

static PyObject *places_among(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tokens_object, *wanted_object, *places_object;
    if (!PyArg_ParseTuple(args, "OOO", &tokens_object, &wanted_object, &places_object)) return NULL;
    Arguments arguments = {0};
    Texts tokens = read_texts(&arguments, tokens_object);
    Texts wanted = read_texts(&arguments, wanted_object);
    size_t size;
    uint32_t *places = (uint32_t *)read_writable(&arguments, places_object, sizeof(uint32_t), &size);
    bool fits = size == wanted.count * sizeof(uint32_t);
    Status status;
    RUN(status, arguments, fits ? find_places(&tokens, &wanted, places) : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *count_lines(PyObject *Py_UNUSED(module), PyObject *object) {
    Arguments arguments = {0};
    Text text = read_buffer(&arguments, object, 1);
    size_t count = 0;
    Status status;
    RUN(status, arguments, (count = count_byte(text, '\n'), OK));
    return status == OK ? PyLong_FromSize_t(count) : raise_for(status);
}

static PyObject *find(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *spellings_object, *sequences_object, *needle_object, *found_object;
    unsigned id_size;
    if (!PyArg_ParseTuple(args, "OOIOO", &spellings_object, &sequences_object, &id_size, &needle_object,
                          &found_object)) {
        return NULL;
    }
    Arguments arguments = {0};
    Texts spellings = read_texts(&arguments, spellings_object);
    Texts sequences = read_texts(&arguments, sequences_object);
    Text needle = read_buffer(&arguments, needle_object, 1);
    size_t size;
    uint8_t *found = read_writable(&arguments, found_object, 1, &size);
    bool fits = size == sequences.count;
    Status status;
    RUN(status, arguments, fits ? find_spelled(&spellings, &sequences, id_size, needle, found) : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *spell_out(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *spellings_object, *sequences_object, *ends_object;
    unsigned id_size;
    if (!PyArg_ParseTuple(args, "OOIO", &spellings_object, &sequences_object, &id_size, &ends_object)) return NULL;
    Arguments arguments = {0};
    Texts spellings = read_texts(&arguments, spellings_object);
    Texts sequences = read_texts(&arguments, sequences_object);
    size_t size;
    int64_t *ends = (int64_t *)read_writable(&arguments, ends_object, sizeof(int64_t), &size);
    bool fits = size == sequences.count * sizeof(int64_t);
    Buffer spelled = {0};
    Status status;
    RUN(status, arguments, fits ? spell_sequences(&spellings, &sequences, id_size, &spelled, ends) : BAD_ARGUMENT);
    PyObject *result = status == OK ? copy_to_bytes(text_of(&spelled)) : raise_for(status);
    release(&spelled);
    return result;
}

static PyObject *hash_words_of(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *folded_object, *texts_object, *ends_object;
    int merges_numbers;
    if (!PyArg_ParseTuple(args, "OOpO", &folded_object, &texts_object, &merges_numbers, &ends_object)) return NULL;
    Arguments arguments = {0};
    Texts folded = read_texts(&arguments, folded_object);
    Texts texts = read_texts(&arguments, texts_object);
    size_t size;
    int64_t *ends = (int64_t *)read_writable(&arguments, ends_object, sizeof(int64_t), &size);
    bool fits = size == texts.count * sizeof(int64_t);
    Buffer words = {0};
    Status status;
    RUN(status, arguments, fits ? hash_words(&folded, &texts, merges_numbers, &words, ends) : BAD_ARGUMENT);
    PyObject *result = status == OK ? copy_to_bytes(text_of(&words)) : raise_for(status);
    release(&words);
    return result;
}

static PyObject *sign(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *documents_object, *factors_object, *signatures_object;
    if (!PyArg_ParseTuple(args, "OOO", &documents_object, &factors_object, &signatures_object)) return NULL;
    Arguments arguments = {0};
    Texts documents = read_texts(&arguments, documents_object);
    Numbers factors = read_numbers(&arguments, factors_object);
    size_t size;
    uint32_t *signatures = (uint32_t *)read_writable(&arguments, signatures_object, sizeof(uint32_t), &size);
    bool fits = size == documents.count * SIGNATURE_SIZE * sizeof(uint32_t);
    bool has_avx2 = best_scanner != &PORTABLE_SCANNER;
    Status status;
    RUN(status, arguments, fits ? sign_documents(&documents, factors, has_avx2, signatures) : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static Status sum_each_block(Text file, uint32_t *sums, size_t count) {
    if (count != (file.size + CHECKED_BLOCK - 1) / CHECKED_BLOCK) return BAD_ARGUMENT;
    for (size_t block = 0; block < count; block++) sums[block] = sum_of_block(file, block);
    return OK;
}

static PyObject *sum_blocks(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object, *sums_object;
    if (!PyArg_ParseTuple(args, "OO", &data_object, &sums_object)) return NULL;
    Arguments arguments = {0};
    Text data = read_buffer(&arguments, data_object, 1);
    size_t size;
    uint32_t *sums = (uint32_t *)read_writable(&arguments, sums_object, sizeof(uint32_t), &size);
    Status status;
    RUN(status, arguments, sum_each_block(data, sums, size / sizeof(uint32_t)));
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *permute_all(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *positions_object, *sizes_object, *keys_object, *out_object;
    if (!PyArg_ParseTuple(args, "OOOO", &positions_object, &sizes_object, &keys_object, &out_object)) return NULL;
    Arguments arguments = {0};
    Text positions = read_buffer(&arguments, positions_object, sizeof(int64_t));
    Text sizes = read_buffer(&arguments, sizes_object, sizeof(int64_t));
    Text keys = read_buffer(&arguments, keys_object, sizeof(uint64_t));
    size_t size;
    int64_t *out = (int64_t *)read_writable(&arguments, out_object, sizeof(int64_t), &size);
    bool fits = positions.size == size && sizes.size == size && keys.size == size;
    Status status;
    RUN(status, arguments,
        fits ? permute((const int64_t *)positions.bytes, (const int64_t *)sizes.bytes, (const uint64_t *)keys.bytes,
                       size / sizeof(int64_t), out)
             : BAD_ARGUMENT);
    return status == OK ? Py_NewRef(Py_None) : raise_for(status);
}

static PyObject *gather_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Status status = gather_from_arguments(args, best_scanner != &PORTABLE_SCANNER);
    return status == OK || status == UNPROVEN ? PyBool_FromLong(status == OK) : raise_for(status);
}

static PyMethodDef FUNCTIONS[] = {
    {"new_model", new_model, METH_O, NULL},
    {"merge_table", merge_table, METH_O, NULL},
    {"new_encoder", new_encoder, METH_VARARGS, NULL},
    {"encode", encode, METH_VARARGS, NULL},
    {"read_jsonl", read_jsonl, METH_VARARGS, NULL},
    {"check_texts", check_texts, METH_VARARGS, NULL},
    {"join_ranges", join, METH_VARARGS, NULL},
    {"sum_by_id", sum, METH_VARARGS, NULL},
    {"count_lines", count_lines, METH_O, NULL},
    {"find_places", places_among, METH_VARARGS, NULL},
    {"gather", gather_rows, METH_VARARGS, NULL},
    {"permute", permute_all, METH_VARARGS, NULL},
    {"sum_blocks", sum_blocks, METH_VARARGS, NULL},
    {"find_spelled", find, METH_VARARGS, NULL},
    {"spell", spell_out, METH_VARARGS, NULL},
    {"hash_words", hash_words_of, METH_VARARGS, NULL},
    {"sign_documents", sign, METH_VARARGS, NULL},
    {"new_word_counts", new_word_counts, METH_NOARGS, NULL},
    {"count_words", count_words_of, METH_VARARGS, NULL},
    {"add_words", add_counted_words, METH_VARARGS, NULL},
    {"move_counts", move_word_counts, METH_VARARGS, NULL},
    {"new_trainer", new_trainer, METH_VARARGS, NULL},
    {"train_further", train, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef DEFINITION = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__native(void) {
    best_scanner = fastest_scanner();
    PyObject *module = PyModule_Create(&DEFINITION);
    if (module == NULL) return NULL;
    if (PyModule_AddObjectRef(module, "HAS_AVX2", best_scanner == &PORTABLE_SCANNER ? Py_False : Py_True) != 0) {
        Py_CLEAR(module);
    }
    return module;
}
