#ifndef ARRAYPROTO_OPERANDS_H
#define ARRAYPROTO_OPERANDS_H

#include "native.h"

/* One or two operands. Each is a number, or an array with the prototype's type and backend. */
typedef struct {
    PyObject *ufunc, *values[2];
    Array *prototype;
    bool is_outer; /* The axes of the first come before those of the second. */

    /* `take_operands` fills in the rest. */
    int count, kinds[2], ndim;
    PyArrayObject *views[2]; /* A number has none. */
    npy_intp size, shape[MAX_AXES], strides[2][MAX_AXES];
    bool is_in_c_order; /* NumPy would give the result C's order. */
} Operands;

static inline Operands *name_operands(Operands *given, PyObject *ufunc, Array *prototype,
                                      PyObject *left, PyObject *right)
{
    given->ufunc = ufunc;
    given->prototype = prototype;
    given->values[0] = left;
    given->values[1] = right;
    given->is_outer = false;
    return given;
}

/* Return false unless they broadcast to an array with axes and elements. */
bool take_operands(Operands *given);

/* Find the loop, and convert a number for it. Return 1, 0 or -1. */
int bind_loop(const Operands *given, Loop *loop, Cell *number);

/* Tell whether a kernel can store a result of the operands' shape in a region of a view. */
bool can_take(PyArrayObject *view, const Region *target, const Operands *given);

/* These are in record.c and tape.c. They return the result, or MISS. */
PyObject *record(const Operands *given, Array *out);
PyObject *put_on_tape(const Operands *given);
PyObject *update_on_tape(const Operands *given, Array *out);

#endif
