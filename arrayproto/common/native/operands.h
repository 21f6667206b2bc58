#ifndef ARRAYPROTO_OPERANDS_H
#define ARRAYPROTO_OPERANDS_H

#include "native.h"

#define MAX_ARITY 3

/* Up to three operands. Each is a number, or an array with the prototype's type and backend. */
typedef struct {
    PyObject *ufunc, *values[MAX_ARITY];
    Array *prototype;
    bool is_outer; /* The axes of the first come before those of the second. */

    /* `take_operands` fills in the rest. */
    int count, kinds[MAX_ARITY], ndim;
    PyArrayObject *views[MAX_ARITY]; /* A number has none. */
    npy_intp size, shape[MAX_AXES], strides[MAX_ARITY][MAX_AXES];
    bool is_in_c_order; /* NumPy would give the result C's order. */
} Operands;

static inline Operands *name_operands(Operands *given, PyObject *ufunc, Array *prototype,
                                      PyObject *left, PyObject *right)
{
    given->ufunc = ufunc;
    given->prototype = prototype;
    given->values[0] = left;
    given->values[1] = right;
    given->values[2] = NULL;
    given->is_outer = false;
    return given;
}

/* Return false unless they broadcast to an array with elements, and as a rule with axes. */
bool take_operands(Operands *given);

/* Find the loop, and convert a number for it. Return 1, 0 or -1. */
int bind_loop(const Operands *given, Loop *loop, Cell *number);

/* Tell whether a kernel can store a result of the operands' shape in a region of a view. */
bool can_take(PyArrayObject *view, const Region *target, const Operands *given);

/* Hold the views, since an array gets another when its values come into being. */
void hold_operands(Operands *given);
void release_operands(const Operands *given);

/* This is in record.c. It returns the result, or MISS. */
PyObject *record(const Operands *given, Array *out);

#endif
