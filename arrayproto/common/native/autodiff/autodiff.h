/* The tape of gradients. Each function does as the one in autodiff/ that its comment names. */
#ifndef ARRAYPROTO_AUTODIFF_H
#define ARRAYPROTO_AUTODIFF_H

#include "../graph.h"

/* The fields of `Variable`, of `ArraySpec`, and of `_Rule` in autodiff/primitives.py. */
enum { NODE, POSITION };
enum { SHAPE, DTYPE };
enum { ARGUMENT, DERIVATIVE, SOURCES };

static inline Py_ssize_t index_in(PyObject *tuple, Py_ssize_t position)
{
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, position));
}

static inline TapeNode *node_in(PyObject *variable)
{
    return (TapeNode *)PyTuple_GET_ITEM(variable, NODE);
}

static inline bool is_tracked(PyObject *value)
{
    return (PyObject *)Py_TYPE(value) == linked.tracked_type;
}

/* Return the geometry of one of our untracked arrays, and NULL for anything else. */
static inline PyArrayObject *geometry_if_ours(PyObject *value)
{
    return is_ours(value) ? geometry_of((Array *)value) : NULL;
}

static inline bool is_recording(void) { return is_set(linked.is_recording); }

/* tracks.c. These return new references. */

PyObject *value_of(PyObject *operand);
PyObject *variable_of(PyObject *operand);
PyObject *packed(PyObject *value, PyObject *position);
PyObject *unpacked(PyObject *saved, TapeNode *node);

/* Return the tracked array for the one result of a node, or for a constant if that is NULL. */
PyObject *tracked_result(PyObject *value, TapeNode *node);

/* Return a node with one result. `inputs` is a list. */
TapeNode *new_tape_node(PyObject *name, PyObject *pullback, PyObject *inputs, PyObject *result);

/* primitives.c returns the terms of a node, or MISS unless it is a primitive's with one result. */

PyObject *pull_primitive(TapeNode *node, PyObject *gradients, PyObject *wanted);

#endif
