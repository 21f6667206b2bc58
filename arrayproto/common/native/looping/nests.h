/* Routines, and the loops in which they run over the elements of arrays. */
#ifndef ARRAYPROTO_NESTS_H
#define ARRAYPROTO_NESTS_H

#include "looping.h"

#define WORK_PER_FUEL 16
#define FUEL_PER_CALL 12
#define MOST_OPERANDS 32

/* This is the signature of NumPy's inner loops, whose last operand is the output. */
typedef int Sweep(void *context, char **data, const npy_intp *counts, const npy_intp *strides,
                  void *extra);

/* This is `Trait`. The number of inputs is in the third byte, and an element's cost above that. */
enum {
    TAKES_ROWS = 1,       /* It runs two loops. The outer strides are `MOST_OPERANDS` on. */
    SIGNALS = 2,          /* It can cause a floating-point error. */
    IN_SEQUENCE = 4,      /* It must see the elements in C's order, on the calling thread. */
    MAY_RAISE = 8,        /* It can set a Python exception. */
    PAIRWISE = 16,        /* It is a sum whose bits depend on the order. */
    COMPOSITE = 32,       /* It stands for several of NumPy's operations. */
    C_ORDER = 64,         /* Its result has that layout, whatever the inputs have. */
    HAS_READ = 128,       /* Earlier parts of the statement may have read its target. */
    NEEDS_ELEMENTS = 256, /* It is a reduction that has no result for none. */
    HEEDS_STRIDES = 512,  /* It rounds in another way if its result has a stride of zero. */
};

typedef struct {
    Sweep *function;
    void *context, *extra;
    Word traits;
} Routine;

static inline int inputs_of(const Routine *routine) { return routine->traits >> 16 & 0xFF; }
static inline Word cost_of(const Routine *routine) { return routine->traits >> 24; }

/* The loops over some operands, the innermost first. */
typedef struct {
    int ndim, count;
    int order[MAX_AXES]; /* Until they are merged, this is the axis that each loop runs along. */
    npy_intp extents[MAX_AXES], strides[MAX_AXES][MOST_OPERANDS];
    char *data[MOST_OPERANDS];
} Nest;

static inline void begin_nest(Nest *nest, int ndim)
{
    nest->ndim = ndim;
    nest->count = 0;
    nest->extents[0] = 1;
    for (int loop = 0; loop < ndim; loop++) {
        nest->extents[loop] = 1;
        nest->order[loop] = ndim - 1 - loop;
    }
}

static inline void set_operand(Nest *nest, int operand, const View *view)
{
    nest->data[operand] = view->data;
    for (int loop = 0, missing = nest->ndim - ndim_of(view); loop < nest->ndim; loop++) {
        int axis = nest->order[loop] - missing;
        bool moves = axis >= 0 && view->axes[axis].extent != 1;
        nest->strides[loop][operand] = moves ? view->axes[axis].stride : 0;
    }
}

/* Tell whether an operand broadcasts with those before it. The loops must not be sorted yet. */
static inline bool add_operand(Nest *nest, const View *view)
{
    int operand = nest->count++;
    nest->data[operand] = view->data;
    for (int loop = 0, axis = ndim_of(view) - 1; loop < nest->ndim; loop++, axis--) {
        Word extent = axis < 0 ? 1 : view->axes[axis].extent;
        nest->strides[loop][operand] = extent == 1 ? 0 : view->axes[axis].stride;
        if (extent != 1 && nest->extents[loop] != extent) {
            if (nest->extents[loop] != 1)
                return false;
            nest->extents[loop] = extent;
        }
    }
    return true;
}

/* nests.c */

bool sort_loops(Nest *nest);
void merge_loops(Nest *nest);
Word run_any_nest(Run *run, const Routine *routine, Nest *nest);

static inline Word size_of_nest(const Nest *nest) { return product_of(nest->extents, nest->ndim); }

/* Most statements in loops are on short vectors, where all else takes longer than the work. */
static inline Word run_nest(Run *run, const Routine *routine, Nest *nest)
{
    Word work = nest->extents[0] * cost_of(routine);
    if (nest->ndim > 1 || work >= run->share_work || routine->traits & MAY_RAISE ||
        (routine->traits & (SIGNALS | TAKES_ROWS)) == SIGNALS)
        return run_any_nest(run, routine, nest);
    npy_intp counts[] = {nest->extents[0], 1};
    if (counts[0] && routine->function(routine->context, nest->data, counts, nest->strides[0],
                                       routine->extra) < 0)
        return DECLINED;
    return routine->traits & SIGNALS && has_error(run) ? DECLINED
                                                       : FUEL_PER_CALL + work / WORK_PER_FUEL;
}

/* Tell whether some work belongs to the graph, which fuses across statements and can use a GPU. */
static inline bool is_large(Run *run, Word flags, Word size)
{
    return run->met_large |= flags & WRAPPED && size >= run->large_size;
}

/* moves.c and masks.c */

Sweep copy_elements, gather_elements, scatter_elements, offsets_of_indices;
Word take_elements(Run *run, View *result);
Word offsets_of_mask(Run *run, View *result);
Word select_elements(Run *run, View *result);
Word place_elements(Run *run, View *values);

/* sweeps.c */

Word sweep_new(Run *run, const Routine *routine, View *result);
Word sweep_into(Run *run, const Routine *routine, View *target);
Word sweep_reduce(Run *run, const Routine *routine, View *result, Word axes, char *identity);
Word new_empty(Run *run, View *result, Word is_like);
Word copy_of(Run *run, const View *source, View *copy, Word traits);

#endif
