/* The boundary with other libraries. `frontend/boundary/sites.py` is the reference. */
#ifndef ARRAYPROTO_BOUNDARY_H
#define ARRAYPROTO_BOUNDARY_H

#include "native.h"

/* sites.c */

typedef struct {
    PyObject_HEAD
    PyObject *name;
    int role;
    bool is_guarded;      /* It is shown all the variables that the call's arguments come from. */
    unsigned int version; /* The class with this tag has such a method, which does not cross. */
    void *callee;         /* It is only compared, and so holds no reference. */
    int quiet_calls;      /* This many calls of it in a row have had no need to cross. */
} Site;

/* crossings.c */

extern Py_ssize_t crossings_under_way, conversions;

/* Return what stands for `target`, or with a name for that method, until it has been called. */
PyObject *new_crossing(Site *site, PyObject *target, PyObject *name);

/* Return something whose every attribute is `value`. */
PyObject *new_holder(PyObject *value);

PyObject *call_unseen(PyObject *function, PyObject *argument);
bool holds_ours(PyObject *value);

static inline bool is_scalar(PyObject *value)
{
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyUnicode_CheckExact(value) ||
           value == Py_None;
}

static inline bool has_ours(PyObject *value) { return !is_scalar(value) && holds_ours(value); }

/* verdicts.c */

int crosses(PyObject *callee); /* It returns -1 for an error. */

#endif
