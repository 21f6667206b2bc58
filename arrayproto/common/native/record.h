/* The steps of recording an operation in the graph. */
#ifndef ARRAYPROTO_RECORD_H
#define ARRAYPROTO_RECORD_H

#include "graph.h"
#include "operands.h"

/* A view in the graph's terms. Its offset counts bytes, and its strides count elements. */
typedef struct {
    int ndim;
    npy_intp offset, strides[MAX_AXES];
    const npy_intp *shape;
    PyArray_Descr *dtype;
} Elements;

/* Describe a region of a view. Return false unless its elements lie evenly in their origin. */
bool elements_in(PyArrayObject *view, const Region *region, Elements *elements);

/* Lay a result out as `layout.elementwise_layout` does. */
void lay_out(const Operands *given, int type, Elements *result);

/* Take the lock, and do as `Recording.__init__` does. Return 1, after which `end_recording` must
 * follow, 0 or -1. */
int begin_recording(Array *prototype, int *warns);
PyObject *end_recording(PyObject *result);

/* This takes over the reference to `args`. The elements' offset is the node's `param`. */
Node *node_of(PyObject *op, PyObject *args, const Elements *elements, int warns);
PyObject *scalar_node(const Cell *number, int type);

/* Return a node for the current values in a view of an array's storage, or MISS. */
PyObject *node_for(Array *array, PyArrayObject *view);

/* Return a node for an operand as some type, or MISS. A number must be converted already. */
PyObject *argument_for(const Operands *given, int i, int type, const Cell *number, int warns);

/* Return an array whose contents are a new node. */
PyObject *pending_array(Array *prototype, Node *node, const Elements *elements);

/* Do as `Storage._count_as_opened` does. */
int count_as_opened(Storage *storage);

/* Record an operation that is no ufunc, once its operands are held. `types` has the type of each
 * and that of the result. Return the result, or MISS. */
PyObject *record_operation(PyObject *op, const Operands *given, const char *types);

#endif
