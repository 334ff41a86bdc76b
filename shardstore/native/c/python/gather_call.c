/* From the tuples that _native.pyi describes to the types of gather.h. */

#include "gather_call.h"

#include "../gather.h"

/* `lists` has a Python list for each kind of file. The list keeps the memory alive. */
static Text mapped_file(void *lists, FileKind kind, size_t shard) {
    PyObject *item = PyList_GetItem(((PyObject **)lists)[kind], (Py_ssize_t)shard);
    Py_buffer view;
    if (item == NULL || item == Py_None || PyObject_GetBuffer(item, &view, PyBUF_SIMPLE) != 0) return (Text){0};
    Text file = {view.buf, (size_t)view.len};
    PyBuffer_Release(&view);
    return file;
}

static const int64_t *read_int64(Arguments *arguments, PyObject *object, size_t *count) {
    Text buffer = read_buffer(arguments, object, sizeof(int64_t));
    *count = buffer.size / sizeof(int64_t);
    return (const int64_t *)buffer.bytes;
}

static bool read_shards(Arguments *arguments, PyObject *tuple, PyObject **lists, Shards *shards) {
    PyObject *edges, *layouts, *checked[2];
    unsigned id_size;
    if (!PyArg_ParseTuple(tuple, "OOI(OOO)(OO)", &edges, &layouts, &id_size, &lists[IDS], &lists[MASK], &lists[SUMS],
                          &checked[IDS], &checked[MASK])) {
        return false;
    }
    size_t edge_count, layout_size;
    *shards = (Shards){.id_size = id_size, .file = mapped_file, .context = lists};
    shards->edges = read_int64(arguments, edges, &edge_count);
    shards->layouts = (const ShardLayout *)read_int64(arguments, layouts, &layout_size);
    shards->shard_count = layout_size * sizeof(int64_t) / sizeof(ShardLayout);
    for (int kind = IDS; kind <= MASK; kind++) {
        shards->checked[kind] = read_writable(arguments, checked[kind], 1, &shards->checked_sizes[kind]);
    }
    return edge_count == shards->shard_count + 1;
}

/* Takes the runs from `first` to `stop`. */
static bool read_runs(Arguments *arguments, PyObject *tuple, size_t first, size_t stop, Runs *runs) {
    PyObject *rows, *starts, *stops, *skips_first;
    if (!PyArg_ParseTuple(tuple, "OOOO", &rows, &starts, &stops, &skips_first)) return false;
    size_t counts[3];
    Text skips = read_buffer(arguments, skips_first, 1);
    Runs all = {read_int64(arguments, rows, &counts[0]), read_int64(arguments, starts, &counts[1]),
                read_int64(arguments, stops, &counts[2]), skips.bytes, 0};
    if (first > stop || stop > smaller(smaller(counts[0], counts[1]), smaller(counts[2], skips.size))) return false;
    *runs = (Runs){all.rows + first, all.starts + first, all.stops + first, all.skips_first + first, stop - first};
    return true;
}

static bool read_fields(Arguments *arguments, PyObject *list, Batch *batch) {
    if (PyList_Size(list) != FIELD_COUNT || batch->seq_len == 0 || batch->seq_len > LONGEST_TEXT) return false;
    batch->row_count = SIZE_MAX;
    for (int field = 0; field < FIELD_COUNT; field++) {
        PyObject *array = PyList_GetItem(list, field);
        if (array == Py_None) continue;
        size_t size;
        batch->fields[field] = (int64_t *)read_writable(arguments, array, sizeof(int64_t), &size);
        batch->row_count = smaller(batch->row_count, size / sizeof(int64_t) / batch->seq_len);
    }
    return true;
}

Status gather_from_arguments(PyObject *args, bool has_avx2) {
    PyObject *shards_tuple, *runs_tuple, *fields, *lists[3];
    Py_ssize_t first, stop, seq_len;
    long long first_row, pad_id, ignore_index;
    int steps;
    if (!PyArg_ParseTuple(args, "OOnnLO(nLL)i", &shards_tuple, &runs_tuple, &first, &stop, &first_row, &fields,
                          &seq_len, &pad_id, &ignore_index, &steps)) {
        return BAD_ARGUMENT;
    }
    Arguments arguments = {0};
    Shards shards;
    Runs runs;
    Batch batch = {.first_row = first_row, .seq_len = (size_t)seq_len, .pad_id = pad_id, .ignore_index = ignore_index};
    bool is_good = read_shards(&arguments, shards_tuple, lists, &shards) && !arguments.failed &&
                   read_runs(&arguments, runs_tuple, (size_t)first, (size_t)stop, &runs) && !arguments.failed &&
                   read_fields(&arguments, fields, &batch) && !arguments.failed;
    Status status = is_good ? gather(&shards, &runs, &batch, has_avx2 ? steps : steps | WITHOUT_AVX2) : BAD_ARGUMENT;
    give_back(&arguments);
    return PyErr_Occurred() ? BAD_ARGUMENT : status;
}
