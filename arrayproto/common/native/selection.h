/* Indexing by masks and by arrays of integers. A mask is turned into bits a group at a time, so
 * neither long runs nor scattered elements cost a branch each. */
#ifndef ARRAYPROTO_SELECTION_H
#define ARRAYPROTO_SELECTION_H

#include "native.h"

#define SIZE_WITHOUT_GIL (1 << 18) /* Other threads may run while this many elements are read. */

/* Where the next of the selected elements is kept, how far it is to the one after, and how many
 * more there is room for. Another thread may change a mask after it has been counted. */
typedef struct {
    char *next;
    npy_intp step, room;
} Cursor;

typedef struct {
    const char *mask;
    char *elements;
    npy_intp count, mask_step, step;
} MaskedRow;

/* Repeat a statement for each usual size of run, so that its `memcpy` becomes one move. */
#define FOR_EACH_RUN(nbytes, ...) \
    if (nbytes <= 16 && !(nbytes & (nbytes - 1))) { \
        FOR_EACH_SIZE(nbytes, __VA_ARGS__) \
    } else if (nbytes == 12) { \
        enum { SIZE = 12 }; \
        __VA_ARGS__; \
    } else if (nbytes == 24) { \
        enum { SIZE = 24 }; \
        __VA_ARGS__; \
    } else { \
        const npy_intp SIZE = nbytes; \
        __VA_ARGS__; \
    }

/* selection.c */

npy_intp count_selected(MaskedRow row);
void read_selected(MaskedRow row, Cursor *cursor, npy_intp run_bytes);
void write_selected(MaskedRow row, Cursor *cursor, npy_intp run_bytes);

/* Keep the distance of each element from `origin`, in 64 bits. */
void locate_selected(MaskedRow row, Cursor *cursor, const char *origin);

/* keys.c */

bool is_whole_slice(PyObject *item);

/* Tell whether an array's elements are evenly spaced in C's order, and by how many bytes. */
bool is_one_row(PyArrayObject *array, npy_intp *step);

/* Return the bytes that the axes from one on span, or 0 unless they are plainly in C's order. */
npy_intp dense_bytes_from(PyArrayObject *array, int axis);

/* Return a key with an array for each long list of integers, which NumPy is slow to convert. */
PyObject *without_lists(PyObject *key);

/* masks.c takes keys with a mask, and picks.c those with arrays of integers. They use the threads
 * of a backend, unless that is NULL. A store takes a number or a value for each element, runs no
 * Python code, and returns false if it has done nothing. */

PyObject *selected_from(PyArrayObject *values, PyObject *key, PyObject *backend);
PyObject *picked_from(PyArrayObject *table, PyObject *key, PyObject *backend);
bool store_selected(PyArrayObject *view, PyObject *key, PyObject *value, PyObject *backend);
bool store_picked(PyArrayObject *table, PyObject *key, PyObject *value, PyObject *backend);

#endif
