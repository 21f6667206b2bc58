/* The tape holds elementwise operations on arrays of middle size that have not run yet.
 *
 * A result has its memory from the start, and only lacks its values. Anything that touches the
 * elements of any array runs the whole tape first, so nothing else can tell that it exists. By then
 * the temporaries of an expression have died, and are never stored. Only exact operations are
 * deferred, so the bits do not depend on how the tape runs. */
#ifndef ARRAYPROTO_TAPE_H
#define ARRAYPROTO_TAPE_H

#include "native.h"

#define MAX_OPERATIONS 48
#define MAX_INPUTS 32

/* An argument is a number from one of three ranges. */
enum { FIRST_INPUT = MAX_OPERATIONS, FIRST_SCALAR = FIRST_INPUT + MAX_INPUTS };

typedef struct {
    PyUFuncObject *ufunc;
    Loop loop;
    int args[2];
    int warns;     /* These floating-point errors were set to warn when it was recorded. */
    Cell scalar;   /* The argument `FIRST_SCALAR`, of which there is at most one. */
    Array *result; /* It is NULL once the program has let go of it. No reference is held. */
} Operation;

/* All operations have one shape. Each input has strides for that shape, in bytes. */
typedef struct {
    int length, input_count, results_alive, ndim;
    npy_intp shape[MAX_AXES];
    Operation operations[MAX_OPERATIONS];
    PyArrayObject *inputs[MAX_INPUTS];
    npy_intp strides[MAX_INPUTS][MAX_AXES];
    PyObject *backend;
} Tape;

extern Tape tape;

static inline int type_of(const Operation *operation)
{
    return operation->loop.types[operation->ufunc->nin];
}

/* tape.c */

/* Return a result that lacks its values, or MISS. `right` is NULL for a unary ufunc. */
PyObject *defer(PyObject *ufunc, Array *prototype, PyObject *left, PyObject *right);
void drop_result(Array *array);
void run_tape(void);
int raise_late_error(void);

/* Give every result its values. An error from reporting a warning waits for `raise_late_error`,
 * which the main thread also calls as soon as Python goes on. */
static inline void flush_tape(void)
{
    if (tape.length)
        run_tape();
}

/* replay.c */

/* Compute the live results. Return a new reference to a request for machine code, or NULL. */
PyObject *replay(int *errors);

#endif
