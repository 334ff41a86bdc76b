/* From Python's objects to the engine's types. */

#pragma once

#define Py_LIMITED_API 0x030B0000 /* One build serves Python 3.11 and later. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../tables.h"

#define MOST_BORROWED 40

/* The buffers that one call has borrowed. They can't move or shrink until `give_back`, so the GIL can be released.
 *
 * After the first failure, `failed` is set, Python's exception is pending, and the readers below give empty values.
 * So a function can read all its arguments, and then check once.
 */
typedef struct {
    Py_buffer views[MOST_BORROWED];
    size_t count;
    bool failed;
} Arguments;

void give_back(Arguments *arguments);

/* Any contiguous buffer whose items, of `item_size` bytes, are aligned. */
Text read_buffer(Arguments *arguments, PyObject *object, size_t item_size);
uint8_t *read_writable(Arguments *arguments, PyObject *object, size_t item_size, size_t *size);
Numbers read_numbers(Arguments *arguments, PyObject *object);

/* An object with `data`, and with `starts` and `stops` as int64. */
Texts read_texts(Arguments *arguments, PyObject *object);
Tables read_tables(Arguments *arguments, PyObject *object);
