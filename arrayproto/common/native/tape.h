/* The tape holds elementwise operations on arrays of middle size that have not run yet.
 *
 * A result has its memory from the start, and only lacks its values. Anything that touches the
 * elements of any array runs the whole tape first, so nothing else can tell that it exists. By then
 * the temporaries of an expression have died, and are never stored. An operation is deferred only
 * if its bits do not depend on how the tape runs. A store may be the last entry. */
#ifndef ARRAYPROTO_TAPE_H
#define ARRAYPROTO_TAPE_H

#include "operands.h"

#define MAX_OPERATIONS 48
#define MAX_INPUTS 32

/* An argument is a number from one of three ranges. */
enum { FIRST_INPUT = MAX_OPERATIONS, FIRST_SCALAR = FIRST_INPUT + MAX_INPUTS };

typedef struct {
    PyObject *op; /* It is a ufunc, or the graph's name for a cast or for `where`. */
    PyUFuncGenericFunction function;
    void *data;
    int arity, args[MAX_ARITY];
    char types[MAX_ARITY + 1]; /* They are those of the arguments, and then of the result. */
    bool is_exact;             /* A kernel gives the same bits. */
    int warns;                 /* These floating-point errors were set to warn when recorded. */
    Cell scalars[MAX_ARITY];   /* They are the values of the arguments that are `FIRST_SCALAR`. */
    Array *result; /* It is NULL once the program has let go of it. No reference is held. */
} Operation;

/* It writes the result of the last operation, or the only input if there is no operation. */
typedef struct {
    PyArrayObject *array; /* It keeps the memory alive, and is NULL if there is no store. */
    Region region;
    bool is_in_place; /* Some input has the very same elements. */
} Store;

/* All operations have one shape. Each input has strides for that shape, in bytes. */
typedef struct {
    int length, input_count, results_alive, ndim;
    npy_intp shape[MAX_AXES];
    Operation operations[MAX_OPERATIONS];
    PyArrayObject *inputs[MAX_INPUTS];
    npy_intp strides[MAX_INPUTS][MAX_AXES];
    Store store;
    PyObject *backend; /* It is NULL while the tape is empty. */
} Tape;

extern Tape tape;

static inline int type_of(const Operation *operation)
{
    return operation->types[operation->arity];
}

/* operations.c fills in an operation, or returns false if the tape cannot have it. */

bool describe_cast(Operation *operation, int from, int to);

/* These return a result that lacks its values, or `out`, or MISS. */
PyObject *ufunc_on_tape(const Operands *given, Array *out);
Deferral defer_copy, defer_astype, defer_where;

/* Assign a number under a mask that is on the tape. Return 1, 0 for a miss, or -1. */
int store_where_by_tape(Array *array, PyObject *mask, PyObject *value);

/* tape.c */

/* Record an operation that has been described, with its arrays cast as it needs them. */
PyObject *put_on_tape(Operation *operation, const Operands *given, Array *out);

/* Return the view if the tape has no part in its values, without running that. Or return NULL. */
PyArrayObject *view_apart_from_tape(Array *array);

/* Assign an array to a region of another's view. Return 1, 0 for a miss, or -1. */
int store_by_tape(Array *array, const Region *target, PyObject *value);
void drop_result(Array *array);
void run_tape(void);
int raise_late_error(void);

/* Give every result its values. An error from reporting a warning waits for `raise_late_error`,
 * which the main thread also calls as soon as Python goes on. */
static inline void flush_tape(void)
{
    while (tape.length) /* Python code can run at its end. */
        run_tape();
}

/* replay.c */

typedef struct {
    int errors[MAX_OPERATIONS]; /* The floating-point errors of each operation. */
    bool are_errors_pooled;     /* Each has those of all, since they could not be told apart. */
    PyObject *request; /* A new reference to a signature that is worth compiling, or NULL. */
} Outcome;

/* The time that tapes have taken, apart from the briefest. */
extern double seconds_on_tape;

/* Compute the live results, and do the store. */
void replay(Outcome *outcome);

#endif
