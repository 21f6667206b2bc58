/* An operation over whole arrays: into a new one, into a view, or reduced along some axes. */
#include "nests.h"

#define COPY_COST 2

/* Return the joined flags of the inputs that follow a view, or -1 if they do not broadcast. */
static inline Py_ALWAYS_INLINE Word add_inputs(Nest *nest, const Routine *routine, const View *view)
{
    Word flags = 0;
    for (int left = inputs_of(routine); left--;) {
        view = view_after(view);
        if (!add_operand(nest, view))
            return -1;
        flags |= view->owner;
    }
    return flags & WRAPPER_FLAGS;
}

/* Tell whether NumPy, taking one operation at a time, might choose another layout or find an error
 * in a part whose elements the whole does not need. */
static inline bool depends_on_steps(const Routine *routine, const Nest *nest, const View *view,
                                    bool is_permuted)
{
    Word size = size_of_nest(nest);
    if (!(routine->traits & COMPOSITE) || (size && !is_permuted))
        return false;
    for (int left = inputs_of(routine); left--;)
        if (elements_in(view = view_after(view)) != size)
            return true;
    return false;
}

static inline void take_extents(View *view, const Nest *nest)
{
    for (int loop = 0; loop < nest->ndim; loop++)
        view->axes[nest->order[loop]].extent = nest->extents[loop];
}

static Routine copying(const View *source, Word traits)
{
    traits |= TAKES_ROWS | 1 << 16 | COPY_COST << 24;
    return (Routine){copy_elements, NULL, (void *)element_bytes(source), traits};
}

static Word copy_into(Run *run, const View *source, const View *target)
{
    Nest nest;
    Routine copy = copying(source, 0);
    begin_nest(&nest, ndim_of(target));
    add_operand(&nest, source);
    add_operand(&nest, target);
    sort_loops(&nest);
    return run_nest(run, &copy, &nest);
}

/* Make a copy for our own use, which is never wrapped. */
Word copy_of(Run *run, const View *source, View *copy, Word traits)
{
    View views[2];
    Routine routine = copying(source, traits);
    views->owner = 0;
    views->type_code = source->type_code;
    copy_view(view_after(views), source);
    view_after(views)->owner = 0;
    Word fuel = sweep_new(run, &routine, views);
    copy_view(copy, views);
    return fuel;
}

/* The result has its flags and extents. With `is_like`, its strides show which layout to keep. */
Word new_empty(Run *run, View *result, Word is_like)
{
    Nest nest;
    begin_nest(&nest, ndim_of(result));
    if (is_like && add_operand(&nest, result))
        sort_loops(&nest);
    if (!allocate(run, result, nest.order) || is_large(run, result->owner, elements_in(result)))
        return DECLINED;
    return 0;
}

static inline Py_ALWAYS_INLINE Word new_with_axes(Run *run, const Routine *routine, View *result,
                                                  int ndim)
{
    Nest nest;
    begin_nest(&nest, ndim);
    Word flags = add_inputs(&nest, routine, result);
    if (flags < 0 || is_large(run, result->owner |= flags, size_of_nest(&nest)))
        return DECLINED;
    bool is_permuted = nest.ndim > 1 && !(routine->traits & C_ORDER) && sort_loops(&nest);
    take_extents(result, &nest);
    if (depends_on_steps(routine, &nest, result, is_permuted) || !allocate(run, result, nest.order))
        return DECLINED;
    set_operand(&nest, nest.count++, result);
    return run_nest(run, routine, &nest);
}

/* This has the C compiler make a copy for vectors, in which the loops over axes are gone. */
Word sweep_new(Run *run, const Routine *routine, View *result)
{
    return ndim_of(result) == 1 ? new_with_axes(run, routine, result, 1)
                                : new_with_axes(run, routine, result, ndim_of(result));
}

typedef struct {
    char *low, *high;
} Span;

static inline Span span_of(const Nest *nest, int operand, npy_intp itemsize)
{
    Span span = {nest->data[operand], nest->data[operand] + itemsize};
    for (int loop = 0; loop < nest->ndim; loop++) {
        npy_intp reach = (nest->extents[loop] - 1) * nest->strides[loop][operand];
        span.low += Py_MIN(reach, 0);
        span.high += Py_MAX(reach, 0);
    }
    return span;
}

typedef enum { APART, SAME_ELEMENTS, ENTANGLED } Overlap;

/* Look closer at an input whose span meets the output's. Two columns of a matrix are apart. */
static Overlap overlap_of(const Nest *nest, int input, npy_intp input_bytes, npy_intp output_bytes)
{
    int output = nest->count - 1;
    npy_intp distance = nest->data[input] - nest->data[output], period = 0;
    bool is_same = distance == 0 && input_bytes == output_bytes;
    for (int loop = 0; loop < nest->ndim; loop++)
        is_same &= nest->strides[loop][input] == nest->strides[loop][output];
    if (is_same)
        return SAME_ELEMENTS;
    for (int loop = 0; loop < nest->ndim; loop++)
        for (int side = 0; side < 2; side++) {
            npy_intp other = Py_ABS(nest->strides[loop][side ? input : output]);
            while (other && other != period) { /* This finds their greatest common divisor. */
                npy_intp rest = period % other;
                period = other;
                other = rest;
            }
        }
    npy_intp phase = period ? distance % period : 0;
    phase += phase < 0 ? period : 0;
    return phase >= output_bytes && phase + input_bytes <= period ? APART : ENTANGLED;
}

/* NumPy assigns one vector to another with no copy, whatever their strides. Tell whether the order
 * in which it goes could show, because an element is at two different places in them. */
static bool crosses_over(const Nest *nest)
{
    npy_intp from_step = nest->strides[0][0], to_step = nest->strides[0][1];
    for (npy_intp i = 0; from_step && from_step != to_step && i < nest->extents[0]; i++) {
        npy_intp distance = nest->data[1] + i * to_step - nest->data[0], j = distance / from_step;
        if (j * from_step == distance && j != i && 0 <= j && j < nest->extents[0])
            return (from_step < 0) == (to_step < 0);
    }
    return false;
}

/* A result is staged in other memory if it would spoil an input. A target is backed up if the
 * interpreter may have to repeat the statement, and has to find what that reads as it was. */
enum { DIRECT, BACKED_UP, STAGED };

/* Return one of those or `DECLINED`, after copying the small inputs that are in the way. */
static inline Py_ALWAYS_INLINE int protect_inputs(Run *run, const Routine *routine, Nest *nest,
                                                  const View *target)
{
    npy_intp itemsize = element_bytes(target);
    Span written = span_of(nest, nest->count - 1, itemsize);
    bool is_read = run->may_raise || routine->traits & HAS_READ;
    const View *input = target;
    for (int operand = 0; operand < inputs_of(routine); operand++) {
        npy_intp input_bytes = element_bytes(input = view_after(input));
        Span read = span_of(nest, operand, input_bytes);
        if (read.high <= written.low || written.high <= read.low)
            continue;
        Overlap overlap = overlap_of(nest, operand, input_bytes, itemsize);
        is_read |= overlap != APART;
        if (overlap != ENTANGLED)
            continue;
        if (routine->function == copy_elements && nest->ndim == 1 && crosses_over(nest))
            return DECLINED;
        View copy;
        if (!(routine->traits & TAKES_ROWS) || 4 * elements_in(input) > size_of_nest(nest))
            return routine->traits & TAKES_ROWS ? STAGED : DECLINED;
        if (copy_of(run, input, &copy, 0) < 0)
            return DECLINED;
        set_operand(nest, operand, &copy);
    }
    return is_read && routine->traits & SIGNALS && run->exceptions ? BACKED_UP : DIRECT;
}

static Word run_protected(Run *run, const Routine *routine, Nest *nest, const View *target, int way)
{
    View spare;
    copy_view(&spare, target);
    if (way == DECLINED || !allocate(run, &spare, nest->order))
        return DECLINED;
    Word copying = way == BACKED_UP ? copy_into(run, target, &spare) : 0;
    if (way == STAGED)
        set_operand(nest, nest->count - 1, &spare);
    Word fuel = run_nest(run, routine, nest);
    if (way == (fuel < 0 ? BACKED_UP : STAGED))
        copying = copy_into(run, &spare, target);
    return fuel < 0 ? DECLINED : fuel + copying;
}

static inline Py_ALWAYS_INLINE Word into_axes(Run *run, const Routine *routine, View *target,
                                              int ndim)
{
    Nest nest;
    begin_nest(&nest, ndim);
    Word flags = add_inputs(&nest, routine, target);
    if (flags < 0 || target->owner & READ_ONLY || !add_operand(&nest, target))
        return DECLINED;
    bool scatters = routine->traits & IN_SEQUENCE;
    for (int loop = 0; loop < nest.ndim; loop++) {
        npy_intp extent = target->axes[nest.order[loop]].extent;
        bool repeats = extent > 1 && !nest.strides[loop][nest.count - 1] && size_of_nest(&nest);
        if (extent != nest.extents[loop] || (repeats && !scatters))
            return DECLINED;
    }
    Word size = size_of_nest(&nest);
    if (is_large(run, flags | target->owner, size) ||
        depends_on_steps(routine, &nest, target, false))
        return DECLINED;
    if (scatters || size == 0)
        return run_nest(run, routine, &nest);
    if (nest.ndim > 1)
        sort_loops(&nest);
    int way = protect_inputs(run, routine, &nest, target);
    return way == DIRECT ? run_nest(run, routine, &nest)
                         : run_protected(run, routine, &nest, target, way);
}

Word sweep_into(Run *run, const Routine *routine, View *target)
{
    return ndim_of(target) == 1 ? into_axes(run, routine, target, 1)
                                : into_axes(run, routine, target, ndim_of(target));
}

/* `axes` has a bit for each of the `ndim` axes that is reduced, and that number from its second
 * byte up. A result with no axes is left in `identity`. */
Word sweep_reduce(Run *run, const Routine *routine, View *result, Word axes, char *identity)
{
    Nest nest;
    int ndim = (int)(axes >> 8), is_numpys = !(routine->traits & TAKES_ROWS);
    View total = {0, identity, with_ndim(result->type_code, 0)}, start = total;
    begin_nest(&nest, ndim);
    if (is_numpys) /* Such a loop takes the total as its first input too. */
        add_operand(&nest, &total);
    Word flags = add_inputs(&nest, routine, result), count = 1;
    if (flags < 0 || is_large(run, flags, size_of_nest(&nest)))
        return DECLINED;
    bool is_permuted = ndim > 1 && sort_loops(&nest);
    if (depends_on_steps(routine, &nest, result, is_permuted))
        return DECLINED;

    int order[MAX_AXES], kept[MAX_AXES], kept_count = 0, keeps_axes = ndim_of(result) == ndim;
    total.type_code = with_ndim(total.type_code, ndim);
    take_extents(&total, &nest);
    for (int axis = 0; axis < ndim; axis++) {
        if (axes >> axis & 1) {
            count *= total.axes[axis].extent;
            total.axes[axis].extent = 1;
        }
        kept[axis] = keeps_axes || !(axes >> axis & 1) ? kept_count++ : -1;
        if (kept[axis] >= 0)
            result->axes[kept[axis]].extent = total.axes[axis].extent;
    }
    if (count == 0 && routine->traits & NEEDS_ELEMENTS)
        return DECLINED;
    if (kept_count) {
        for (int loop = 0, placed = 0; loop < ndim; loop++)
            if (kept[nest.order[loop]] >= 0)
                order[placed++] = kept[nest.order[loop]];
        result->owner = flags;
        if (!allocate(run, result, order) || is_large(run, flags, elements_in(result)))
            return DECLINED;
        copy_into(run, &start, result);
        total.data = result->data;
        for (int axis = 0; axis < ndim; axis++)
            total.axes[axis].stride = kept[axis] < 0 ? 0 : result->axes[kept[axis]].stride;
    }
    if (is_numpys)
        set_operand(&nest, 0, &total);
    set_operand(&nest, nest.count++, &total);
    if (routine->traits & PAIRWISE && size_of_nest(&nest)) {
        merge_loops(&nest);
        bool sums_rows = nest.extents[0] > 1 && !nest.strides[0][nest.count - 1];
        bool is_split = nest.extents[0] > ONE_BUFFER && PyArray_RUNTIME_VERSION < NUMPY_2_3;
        if (sums_rows && (!is_numpys || is_split))
            return DECLINED;
        /* A sum is pairwise only along one row, so its terms are brought into one. */
        View *terms = view_after(result);
        if (sums_rows && nest.ndim > 1 && !nest.strides[1][nest.count - 1]) {
            Word owner = terms->owner;
            if (copy_of(run, terms, terms, 0) < 0)
                return DECLINED;
            terms->owner = owner;
            return sweep_reduce(run, routine, result, axes, identity);
        }
    }
    return run_nest(run, routine, &nest);
}
