/* The only tests of a storage's state. A stale view reads as zeros and faults when it is written,
 * so every access to an array's elements has to pass one of these two functions. */
#ifndef ARRAYPROTO_STORAGE_H
#define ARRAYPROTO_STORAGE_H

#include "tape.h"

/* What was last found out about a storage. Looking at its attributes each time would cost more
 * than NumPy takes for a whole element. No reference is held, since their counts carry meaning. */
typedef struct {
    PyObject *storage, *origin;
    PyObject *open_buffer; /* It is set while writes need no preparation. */
    int is_private;        /* It is 1 if no other code can reach the memory, and -1 if some can. */
    uint64_t number;       /* It counts up from 1 as permits are issued, and is 0 in a free slot. */
} Permit;

#define PERMITS 16
extern Permit permits[PERMITS];

PyObject *observe(PyObject *module, PyObject *type);
Permit *issue_permit(PyObject *storage);
int open_storage(PyObject *storage);
void revoke_permit(PyObject *object);
void close_for_writing(PyObject *storage);

/* Return NULL unless the storage is up to date in main memory. */
static inline Permit *permit_for(PyObject *storage)
{
    for (Permit *permit = permits; permit < permits + PERMITS; permit++)
        if (permit->storage == storage)
            return permit;
    return issue_permit(storage);
}

/* Return the view if it holds the current values, or else NULL. This never raises an error. */
static inline PyArrayObject *readable(Array *array)
{
    flush_tape();
    PyArrayObject *view = geometry_of(array);
    if (view == NULL || array->storage == Py_None)
        return view;
    Permit *permit = permit_for(array->storage);
    return permit && permit->origin == PyArray_BASE(view) ? view : NULL;
}

/* Tell whether an array that is up to date can be written with no preparation. */
static inline bool is_open(Array *array)
{
    return array->storage == Py_None || permit_for(array->storage)->open_buffer;
}

/* Return 1 if the view may be written, 0 if Python has to do it, and -1 for an error. The answer
 * holds until Python code runs or the GIL is released, or else for as long as the lock is held. */
static inline int writable(Array *array)
{
    if (readable(array) == NULL)
        return 0;
    return is_open(array) ? 1 : open_storage(array->storage);
}

/* Return 1 if an array is up to date in a storage that only we can reach, or else 0 or -1. */
int has_private_storage(Array *array);

/* Tell whether that, or its like for an array with no storage, is known without asking Python. */
static inline bool stays_private(Array *array)
{
    if (array->storage == Py_None)
        return owner_of_memory(array) && owner_of_memory(array)->is_private;
    Permit *permit = permit_for(array->storage);
    return permit && permit->is_private == 1 &&
           permit->origin == PyArray_BASE((PyArrayObject *)array->view);
}

/* Bracket a write that NumPy carries out, since it may release the GIL. Only a 1 needs the end. */
int begin_write(Array *array, bool *is_locked);
int end_write(bool is_locked);

#endif
