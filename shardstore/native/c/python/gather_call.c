/* From the tuples that _native.pyi describes to the types of gather.h. */

#include "gather_call.h"

#include "../gather.h"

/* What one call keeps while it goes through its readers. */
typedef struct {
    Buffer held;         /* of Py_buffer: all that the pieces point into. Another thread may drop a file meanwhile. */
    PyObject *missing;   /* a list that gets (reader, shard) for each file that isn't at hand */
    Py_ssize_t reader;   /* the number of the present one */
    PyObject *files[3];  /* its lists of files, by FileKind */
} Call;

/* Borrows an object's bytes until `let_go`. On failure, Python's exception is pending, and `bytes` is NULL. */
static Text hold(Call *call, PyObject *object, int flags) {
    if (reserve(&call->held, sizeof(Py_buffer)) != OK) {
        PyErr_NoMemory();
        return (Text){0};
    }
    Py_buffer *view = (Py_buffer *)(call->held.bytes + call->held.size);
    if (PyObject_GetBuffer(object, view, flags) != 0) return (Text){0};
    call->held.size += sizeof *view;
    return (Text){view->buf, (size_t)view->len};
}

static void let_go(Call *call) {
    Py_buffer *views = (Py_buffer *)call->held.bytes;
    for (size_t i = 0; i < call->held.size / sizeof *views; i++) PyBuffer_Release(&views[i]);
    release(&call->held);
}

static Text mapped_file(void *context, FileKind kind, size_t shard) {
    Call *call = context;
    PyObject *file = PyErr_Occurred() ? NULL : PyList_GetItem(call->files[kind], (Py_ssize_t)shard);
    if (file == NULL) return (Text){0};
    if (file != Py_None) return hold(call, file, PyBUF_SIMPLE);
    PyObject *pair = Py_BuildValue("nn", call->reader, (Py_ssize_t)shard);
    if (pair != NULL) PyList_Append(call->missing, pair);
    Py_XDECREF(pair);
    return (Text){0};
}

static const int64_t *read_int64(Arguments *arguments, PyObject *object, size_t *count) {
    Text buffer = read_buffer(arguments, object, sizeof(int64_t));
    *count = buffer.size / sizeof(int64_t);
    return (const int64_t *)buffer.bytes;
}

static bool read_shards(Call *call, Arguments *arguments, PyObject *tuple, Shards *shards) {
    PyObject *edges, *layouts, *checked[2], **files = call->files;
    unsigned id_size;
    if (!PyArg_ParseTuple(tuple, "OOIOOOOO", &edges, &layouts, &id_size, &files[IDS], &files[MASK], &files[SUMS],
                          &checked[IDS], &checked[MASK])) {
        return false;
    }
    *shards = (Shards){.id_size = id_size, .file = mapped_file, .context = call};
    for (int kind = IDS; kind <= MASK; kind++) {
        Text bits = hold(call, checked[kind], PyBUF_WRITABLE);
        if (PyErr_Occurred()) return false;
        shards->checked[kind] = (uint8_t *)bits.bytes;
        shards->checked_sizes[kind] = bits.size;
    }
    size_t edge_count, layout_size;
    shards->edges = read_int64(arguments, edges, &edge_count);
    shards->layouts = (const ShardLayout *)read_int64(arguments, layouts, &layout_size);
    shards->shard_count = layout_size * sizeof(int64_t) / sizeof(ShardLayout);
    return !arguments->failed && edge_count == shards->shard_count + 1;
}

/* The number of runs whose row is below `row`. The rows ascend. */
static size_t runs_before(const int64_t *rows, size_t count, int64_t row) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (rows[middle] < row) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Takes the runs of the batch's rows. */
static bool read_runs(Arguments *arguments, PyObject *tuple, const Batch *batch, Runs *runs) {
    PyObject *rows, *starts, *stops, *skips_first;
    if (!PyArg_ParseTuple(tuple, "OOOO", &rows, &starts, &stops, &skips_first)) return false;
    size_t count, start_count, stop_count;
    Text skips = read_buffer(arguments, skips_first, 1);
    runs->rows = read_int64(arguments, rows, &count);
    runs->starts = read_int64(arguments, starts, &start_count);
    runs->stops = read_int64(arguments, stops, &stop_count);
    if (arguments->failed || start_count != count || stop_count != count || skips.size != count) return false;

    size_t first = runs_before(runs->rows, count, batch->first_row);
    runs->count = runs_before(runs->rows + first, count - first, batch->first_row + (int64_t)batch->row_count);
    runs->rows += first;
    runs->starts += first;
    runs->stops += first;
    runs->skips_first = skips.bytes + first;
    return true;
}

static Status find_pieces_of(Call *call, PyObject *reader, const Batch *batch, Buffer *pieces) {
    PyObject *shards_tuple, *runs_tuple, *stream, *muted;
    long long pad_id;
    if (!PyArg_ParseTuple(reader, "OOLOO", &shards_tuple, &runs_tuple, &pad_id, &stream, &muted)) return BAD_ARGUMENT;
    Arguments arguments;
    arguments.count = 0; /* Zeroing all its views would show in a mixture of hundreds. */
    arguments.failed = false;
    Shards shards;
    Runs runs = {.pad_id = pad_id};
    Status status = read_runs(&arguments, runs_tuple, batch, &runs) ? OK : BAD_ARGUMENT;
    if (status == OK && runs.count > 0) {
        bool is_read = read_shards(call, &arguments, shards_tuple, &shards);
        status = is_read ? find_pieces(&shards, &runs, batch, pieces) : BAD_ARGUMENT;
    }
    give_back(&arguments);
    return PyErr_Occurred() ? BAD_ARGUMENT : status;
}

static Status find_all_pieces(Call *call, PyObject *readers, const Batch *batch, Buffer *pieces) {
    Status result = OK;
    for (call->reader = 0; call->reader < PyTuple_Size(readers); call->reader++) {
        Status status = find_pieces_of(call, PyTuple_GetItem(readers, call->reader), batch, pieces);
        if (status != OK && status != UNPROVEN) return status;
        if (status == UNPROVEN) result = UNPROVEN;
    }
    return result;
}

static bool read_outputs(Arguments *arguments, PyObject *outputs, Batch *batch) {
    if (PyTuple_Size(outputs) != FIELD_COUNT || batch->seq_len == 0 || batch->seq_len > LONGEST_TEXT) return false;
    for (int field = 0; field < FIELD_COUNT; field++) {
        PyObject *array = PyTuple_GetItem(outputs, field);
        if (array == Py_None) continue;
        size_t size;
        batch->fields[field] = (int64_t *)read_writable(arguments, array, sizeof(int64_t), &size);
        if (size / sizeof(int64_t) / batch->seq_len < batch->row_count) return false;
    }
    return !arguments->failed;
}

Status gather_from_arguments(PyObject *args, bool has_avx2) {
    PyObject *readers, *outputs;
    Py_ssize_t first_row, stop_row, seq_len;
    long long ignore_index;
    int steps;
    Call call = {0};
    bool is_parsed = PyArg_ParseTuple(args, "O!nnO!(nL)iO!", &PyTuple_Type, &readers, &first_row, &stop_row,
                                      &PyTuple_Type, &outputs, &seq_len, &ignore_index, &steps, &PyList_Type,
                                      &call.missing);
    if (!is_parsed || first_row < 0 || stop_row < first_row) return BAD_ARGUMENT;
    Batch batch = {.first_row = first_row, .seq_len = (size_t)seq_len, .ignore_index = ignore_index};
    batch.row_count = (size_t)(stop_row - first_row);

    Arguments arguments = {0};
    Buffer pieces = {0};
    Status status = read_outputs(&arguments, outputs, &batch) ? OK : BAD_ARGUMENT;
    if (status == OK) status = find_all_pieces(&call, readers, &batch, &pieces);
    if (status == OK) {
        PyThreadState *thread = PyEval_SaveThread();
        status = use_pieces(&pieces, &batch, has_avx2 ? steps : steps | WITHOUT_AVX2);
        PyEval_RestoreThread(thread);
    }
    release(&pieces);
    let_go(&call);
    give_back(&arguments);
    return status;
}
