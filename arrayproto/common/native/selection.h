/* The elements that a mask selects, in one row. The mask is turned into bits a group at a time, so
 * neither long runs nor scattered elements cost a branch each. */
#ifndef ARRAYPROTO_SELECTION_H
#define ARRAYPROTO_SELECTION_H

#include "native.h"

/* Where the next of the selected elements is kept, and how far it is to the one after. */
typedef struct {
    char *next;
    npy_intp step;
} Cursor;

typedef struct {
    const char *mask;
    char *elements;
    npy_intp count, mask_step, step;
} MaskedRow;

npy_intp count_selected(MaskedRow row);
void read_selected(MaskedRow row, Cursor *cursor, npy_intp itemsize);
void write_selected(MaskedRow row, Cursor *cursor, npy_intp itemsize);

/* Keep the distance of each element from `origin`, in 64 bits. */
void locate_selected(MaskedRow row, Cursor *cursor, const char *origin);

/* Tell whether an array's elements are evenly spaced in C's order, and by how many bytes. */
bool is_one_row(PyArrayObject *array, npy_intp *step);

/* Return false unless a key is a mask with the shape of some numbers, and both are one row. */
bool as_masked_row(PyArrayObject *values, PyObject *key, MaskedRow *row);

/* Return `values[mask]`, or `MISS` unless both are one row with the same shape. */
PyObject *selected_from(PyArrayObject *values, PyObject *mask);

/* These two assign a number, or a value for each element. They return false if they have done
 * nothing, and neither runs Python code. The second is in picks.c. */
bool store_selected(PyArrayObject *view, PyObject *key, PyObject *value);
bool store_picked(PyArrayObject *table, PyObject *key, PyObject *value, PyObject *backend);

/* Return `table[key]` for a key with arrays of integers, or `MISS`. This is in picks.c too. */
PyObject *picked_from(PyArrayObject *table, PyObject *key, PyObject *backend);

#endif
