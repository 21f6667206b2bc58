/* Making the graph's nodes, as jit/ir/nodes.py does. */
#include "graph.h"
#include <structmember.h>

#define AS_TYPE(T) PyTypeObject *T##Type;
MIRRORED(AS_TYPE)

PyObject *zero, *no_arguments;

int prepare_nodes(void)
{
    return (zero = PyLong_FromLong(0)) && (no_arguments = PyTuple_New(0)) ? 0 : -1;
}

static bool has_slot(PyObject *kind, const char *name, size_t offset)
{
    PyObject *slot = PyObject_GetAttrString(kind, name);
    bool is_there = slot && Py_IS_TYPE(slot, &PyMemberDescr_Type) &&
                    ((PyMemberDescrObject *)slot)->d_member->offset == (Py_ssize_t)offset;
    Py_XDECREF(slot);
    return is_there;
}

PyObject *mirror(PyObject *module, PyObject *kind)
{
#define CHECK_SLOT(T, name) &&has_slot(kind, #name, offsetof(T, name))
#define CHECK_CLASS(T) \
    if (PyType_Check(kind) && !strcmp(((PyTypeObject *)kind)->tp_name, #T) \
                                  T##_SLOTS(CHECK_SLOT, T)) { \
        T##Type = (PyTypeObject *)Py_NewRef(kind); \
        Py_RETURN_NONE; \
    }
    MIRRORED(CHECK_CLASS)
    return PyErr_Format(PyExc_ImportError,
                        "the compiled core is out of date with %R; build it again", kind);
}

bool has_values(PyObject *tuple, const npy_intp *values, int count)
{
    bool are_equal = tuple && PyTuple_CheckExact(tuple) && PyTuple_GET_SIZE(tuple) == count;
    for (int i = 0; are_equal && i < count; i++) {
        npy_intp value;
        are_equal = read_index(PyTuple_GET_ITEM(tuple, i), &value) && value == values[i];
    }
    return are_equal;
}

/* A program has few shapes and strides at a time, so the latest tuples are used again. */
PyObject *tuple_of(const npy_intp *values, int count)
{
    static struct Recent {
        PyObject *tuple;
        npy_intp values[MAX_AXES];
    } recent[64];
    npy_uint64 hash = 0;
    for (int i = 0; i < count; i++)
        hash = (hash + (npy_uint64)values[i]) * 0x9E3779B97F4A7C15u;
    struct Recent *place = &recent[hash >> 58];
    bool is_known = place->tuple && PyTuple_GET_SIZE(place->tuple) == count;
    for (int i = 0; is_known && i < count; i++)
        is_known = place->values[i] == values[i];
    if (is_known)
        return Py_NewRef(place->tuple);
    PyObject *tuple = PyArray_IntTupleFromIntp(count, values);
    for (int i = 0; i < count; i++)
        place->values[i] = values[i];
    Py_XSETREF(place->tuple, Py_XNewRef(tuple));
    return tuple;
}

int add_to_meter(PyObject **field, double share)
{
    if (Py_REFCNT(*field) == 1) {
        ((PyFloatObject *)*field)->ob_fval += share;
        return 0;
    }
    PyObject *sum = PyFloat_FromDouble(PyFloat_AS_DOUBLE(*field) + share);
    if (sum)
        Py_SETREF(*field, sum);
    return sum ? 0 : -1;
}

static PyObject *later_of(PyObject *a, PyObject *b)
{
    return a == b || PyLong_AsLongLong(a) >= PyLong_AsLongLong(b) ? a : b;
}

static int fill_node(Node *node, PyObject *op, PyObject *args, const Layout *layout,
                     PyObject *param, PyObject *warns)
{
    Meter *meter = (Meter *)linked.meter;
    if (add_to_meter(&meter->reading, PyFloat_AS_DOUBLE(linked.node_share)) < 0)
        return -1;
    PyObject *since = meter->reading, *version = zero, *after = zero;
    long depth = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++) {
        Node *arg = (Node *)PyTuple_GET_ITEM(args, i);
        long below = PyLong_AsLong(arg->depth);
        depth = Py_MAX(depth, below + 1);
        since = PyFloat_AS_DOUBLE(arg->since) < PyFloat_AS_DOUBLE(since) ? arg->since : since;
        if (arg->version != zero) {
            version = later_of(version, arg->version);
            after = later_of(after, arg->after);
        }
    }
    node->op = Py_NewRef(op);
    node->args = Py_NewRef(args);
    node->shape = Py_NewRef(layout->shape);
    node->strides = Py_NewRef(layout->strides);
    node->dtype = Py_NewRef(layout->dtype);
    node->param = Py_NewRef(param);
    node->warns = Py_NewRef(warns);
    node->buffer = Py_NewRef(Py_None);
    node->origin = Py_NewRef(Py_None);
    node->owner = Py_NewRef(Py_None);
    node->computed = Py_NewRef(Py_False);
    node->version = Py_NewRef(version);
    node->after = Py_NewRef(after);
    node->since = Py_NewRef(since);
    return (node->depth = PyLong_FromLong(depth)) ? 0 : -1;
}

/* This takes over the reference to `args`, and passes a NULL among its arguments on. */
Node *new_node(PyObject *op, PyObject *args, const Layout *layout, PyObject *param, int warns)
{
    PyObject *mask =
        args && layout->shape && layout->strides && param ? PyLong_FromLong(warns) : NULL;
    Node *node = mask ? (Node *)NodeType->tp_alloc(NodeType, 0) : NULL;
    if (node && fill_node(node, op, args, layout, param, mask) < 0)
        Py_CLEAR(node);
    Py_XDECREF(mask);
    Py_XDECREF(args);
    return node;
}

/* The arguments are those of `Node.__init__`. */
PyObject *try_node(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count < 6 || count > 8 || count_of(keys) || is_profiled() ||
        !Py_IS_TYPE(args[0], NodeType) || ((Node *)args[0])->op || !PyTuple_CheckExact(args[2]))
        return MISS;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[2]); i++)
        if (!Py_IS_TYPE(PyTuple_GET_ITEM(args[2], i), NodeType))
            return PyErr_Format(PyExc_TypeError, "the arguments of a node are nodes");
    int status = fill_node((Node *)args[0], args[1], args[2], &(Layout){args[3], args[4], args[5]},
                           count > 6 ? args[6] : zero, count > 7 ? args[7] : zero);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

/* Do as `batches.span_of` does. Return false if the layout is not made of plain tuples. */
bool span_of_node(Node *node, PyObject *offset, Reach *span)
{
    npy_intp itemsize = PyDataType_ELSIZE((PyArray_Descr *)node->dtype), extent, stride;
    if (!PyTuple_Check(node->shape) || !PyTuple_Check(node->strides) ||
        Py_SIZE(node->shape) != Py_SIZE(node->strides) || !read_index(offset, &span->low))
        return false;
    *span = (Reach){span->low, span->low + itemsize, 0, itemsize};
    for (Py_ssize_t axis = 0; axis < Py_SIZE(node->shape); axis++) {
        if (!read_index(PyTuple_GET_ITEM(node->shape, axis), &extent) ||
            !read_index(PyTuple_GET_ITEM(node->strides, axis), &stride))
            return false;
        *(stride < 0 ? &span->low : &span->high) += (extent - 1) * stride * itemsize;
        span->period = gcd(span->period, extent > 1 ? stride * itemsize : 0);
    }
    return true;
}
