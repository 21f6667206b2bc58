/* How loads lie against the writes that wait, as in core/batches.py and core/readers.py. */
#include "graph.h"

/* The first fields of a `Write`. An `Overwritten` has only the first three. */
enum { NUMBER, BUFFER, SPAN, STORE, VALUE, OFFSET };

static bool overlaps(PyObject *write, PyObject *buffer, const Reach *span)
{
    if (PyTuple_GET_ITEM(write, BUFFER) != buffer)
        return false;
    npy_intp words[4];
    for (int i = 0; i < 4; i++)
        words[i] = PyLong_AsSsize_t(PyTuple_GET_ITEM(PyTuple_GET_ITEM(write, SPAN), i));
    return may_meet(span, &(Reach){words[0], words[1], words[2], words[3]});
}

static bool are_equal(PyObject *a, PyObject *b)
{
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

static bool has_place_of(PyObject *write, Node *load)
{
    Node *store = (Node *)PyTuple_GET_ITEM(write, STORE);
    return are_equal(PyTuple_GET_ITEM(write, OFFSET), load->param) &&
           are_equal(store->shape, load->shape) && are_equal(store->strides, load->strides) &&
           are_equal(store->dtype, load->dtype);
}

/* Return what `versioned` does if a write of the batch overlaps the load, or else MISS. */
static PyObject *versioned_by(PyObject *batch, Node *load, const Reach *span)
{
    PyObject *writes = PyObject_GetAttr(batch, names.writes), *result = writes ? MISS : NULL;
    for (Py_ssize_t i = writes ? PyTuple_GET_SIZE(writes) - 1 : -1; i >= 0 && result == MISS; i--) {
        PyObject *write = PyTuple_GET_ITEM(writes, i);
        if (!overlaps(write, argument(load, 0)->buffer, span))
            continue;
        if (is_true(batch, names.is_open) == 1 && has_place_of(write, load)) {
            result = Py_NewRef(PyTuple_GET_ITEM(write, VALUE));
            break;
        }
        Py_SETREF(load->version, Py_NewRef(PyTuple_GET_ITEM(write, NUMBER)));
        Py_SETREF(load->after, Py_NewRef(load->version));
        result = PyObject_SetAttr(batch, names.is_open, Py_False) < 0 ? NULL : Py_NewRef(load);
    }
    Py_XDECREF(writes);
    return result;
}

/* Do as `batches.versioned` does, for a new view. No Python code runs. */
PyObject *versioned(Node *load)
{
    Reach span;
    if (!span_of_node(load, load->param, &span))
        return MISS;
    PyObject *result = MISS;
    for (Py_ssize_t i = PyList_GET_SIZE(linked.queue) - 1; i >= 0 && result == MISS; i--)
        result = versioned_by(PyList_GET_ITEM(linked.queue, i), load, &span);
    return result == MISS ? Py_NewRef(load) : result;
}

/* The arguments are a node and a list or tuple of writes, as for `readers.is_stale`. */
PyObject *try_is_stale(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Node *load = count == 2 ? (Node *)args[0] : NULL, *base;
    Reach span;
    if (!load || !Py_IS_TYPE(load, NodeType) || !(base = data_of(load)) ||
        !PyTuple_Check(args[1]) || !span_of_node(load, offset_of(load), &span))
        return MISS;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[1]); i++) {
        PyObject *write = PyTuple_GET_ITEM(args[1], i);
        if (overlaps(write, base->buffer, &span) &&
            PyObject_RichCompareBool(PyTuple_GET_ITEM(write, NUMBER), load->version, Py_GT) == 1)
            Py_RETURN_TRUE;
    }
    Py_RETURN_FALSE;
}

/* The arguments are a node and an offset, as for `batches.span_of`. */
PyObject *try_span(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Reach span;
    if (count != 2 || !Py_IS_TYPE(args[0], NodeType) ||
        !span_of_node((Node *)args[0], args[1], &span))
        return MISS;
    return tuple_of((npy_intp[]){span.low, span.high, span.period, span.itemsize}, 4);
}
