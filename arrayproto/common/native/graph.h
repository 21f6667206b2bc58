/* The slots of Python's classes that the core reads and writes, in the order in which Python lays
 * them out. `mirror` checks that when each class is made. */
#ifndef ARRAYPROTO_GRAPH_H
#define ARRAYPROTO_GRAPH_H

#include "native.h"

#define Node_SLOTS(X, T) \
    X(T, after) X(T, args) X(T, buffer) X(T, computed) X(T, depth) X(T, dtype) X(T, op) \
    X(T, origin) X(T, owner) X(T, param) X(T, shape) X(T, since) X(T, strides) X(T, version) \
    X(T, warns)
#define Meter_SLOTS(X, T) X(T, opened) X(T, reading)
#define Storage_SLOTS(X, T) \
    X(T, _self) X(T, backend) X(T, buffer) X(T, cause) X(T, origin) X(T, source) X(T, value) \
    X(T, version) X(T, watchers) X(T, write_count)
#define Track_SLOTS(X, T) \
    X(T, grad) X(T, is_borrowed) X(T, is_leaf) X(T, is_scalar) X(T, number) X(T, parent) \
    X(T, root) X(T, value) X(T, variable) X(T, version) X(T, view)
#define TapeNode_SLOTS(X, T) \
    X(T, inputs) X(T, is_reusable) X(T, name) X(T, number) X(T, origins) X(T, pullback) \
    X(T, saved) X(T, specs)
#define Snapshot_SLOTS(X, T) X(T, array) X(T, source)
#define Primitive_SLOTS(X, T) X(T, _arity) X(T, _forward) X(T, _name) X(T, _pullback) X(T, _rules)
#define Gradient_SLOTS(X, T) X(T, _is_own) X(T, _spec) X(T, value)
#define BackwardPass_SLOTS(X, T) X(T, origin) X(T, retains) X(T, totals) X(T, waiting)
#define MIRRORED(X) \
    X(Node) X(Meter) X(Storage) X(Track) X(TapeNode) X(Snapshot) X(Primitive) X(Gradient) \
    X(BackwardPass)

#define AS_SLOT(T, name) PyObject *name;
#define AS_STRUCT(T) \
    typedef struct { \
        PyObject_HEAD T##_SLOTS(AS_SLOT, T) \
    } T; \
    extern PyTypeObject *T##Type;
MIRRORED(AS_STRUCT)

PyObject *mirror(PyObject *module, PyObject *kind);

#define DEEPEST 500 /* A graph with longer paths is left to Python, which does not recurse. */

/* nodes.c */

/* The fields of a `Layout` in jit/ir/nodes.py. */
typedef struct {
    PyObject *shape, *strides, *dtype;
} Layout;

/* The first byte of a view in its buffer, and the one after its last. */
typedef struct {
    npy_intp low, high, period, itemsize;
} Reach;

static inline npy_intp gcd(npy_intp a, npy_intp b) { return b ? gcd(b, a % b) : Py_ABS(a); }

/* Do as `batches.may_meet` does. */
static inline bool may_meet(const Reach *a, const Reach *b)
{
    if (a->low >= b->high || b->low >= a->high)
        return false;
    npy_intp period = gcd(a->period, b->period);
    npy_intp distance = period ? ((b->low - a->low) % period + period) % period : 0;
    return distance < a->itemsize || distance > period - b->itemsize;
}

extern PyObject *zero, *no_arguments;

int prepare_nodes(void);
PyObject *tuple_of(const npy_intp *values, int count);
bool has_values(PyObject *tuple, const npy_intp *values, int count);
Node *new_node(PyObject *op, PyObject *args, const Layout *layout, PyObject *param, int warns);
int add_to_meter(PyObject **field, double share);
bool span_of_node(Node *node, PyObject *offset, Reach *span);

static inline Py_ssize_t arity(const Node *node) { return PyTuple_GET_SIZE(node->args); }
static inline Node *argument(const Node *node, Py_ssize_t i)
{
    return (Node *)PyTuple_GET_ITEM(node->args, i);
}

/* Return the node that has the buffer of one for which `Node.is_data` holds, or else NULL. */
static inline Node *data_of(Node *node)
{
    Node *base = node->op == linked.view_op && arity(node) ? argument(node, 0) : node;
    return base->buffer == Py_None ? NULL : base;
}

static inline PyObject *offset_of(const Node *load) { return arity(load) ? load->param : zero; }

/* record.c */

/* Record an assignment to a region of an array's view. Return 1, 0 for a miss, or -1. */
int record_assignment(Array *array, const Region *target, PyObject *value);

/* versions.c */

PyObject *versioned(Node *load);

#endif
