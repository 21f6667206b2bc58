/* Indexing by a mask. Each helper takes a vector, the mask, and the axes that the mask indexes. */
#include "../selection.h"
#include "nests.h"

#define SWEEP(name, statement) \
    static int name(void *cursor, char **data, const npy_intp *counts, const npy_intp *strides, \
                    void *extra) \
    { \
        MaskedRow row = {data[0], data[1], counts[0], strides[0], strides[1]}; \
        statement; \
        return 0; \
    }

SWEEP(locate_row, locate_selected(row, cursor, extra))
SWEEP(read_row, read_selected(row, cursor, (npy_intp)extra))
SWEEP(write_row, write_selected(row, cursor, (npy_intp)extra))
SWEEP(count_row, ((Cursor *)cursor)->next += count_selected(row))

static Word sweep_mask(Run *run, const View *vector, Sweep *function, Cursor *cursor, void *extra)
{
    const View *mask = view_after(vector), *indexed = view_after(mask);
    for (int axis = 0; axis < ndim_of(mask); axis++)
        if (mask->axes[axis].extent != indexed->axes[axis].extent)
            return DECLINED;
    if (is_large(run, mask->owner | indexed->owner, elements_in(mask)))
        return DECLINED;
    Nest nest;
    Routine routine = {function, cursor, extra, IN_SEQUENCE | 2 << 16 | 4 << 24};
    begin_nest(&nest, ndim_of(mask));
    add_operand(&nest, mask);
    add_operand(&nest, indexed);
    return run_nest(run, &routine, &nest);
}

/* The result gets room for all elements, and is then cut to those selected. */
static Word fill_from_mask(Run *run, View *result, Sweep *function, void *extra)
{
    result->axes[0].extent = Py_MAX(elements_in(view_after(result)), 1);
    if (!allocate(run, result, NULL))
        return DECLINED;
    Cursor cursor = {result->data, element_bytes(result), result->axes[0].extent};
    Word fuel = sweep_mask(run, result, function, &cursor, extra);
    result->axes[0].extent = (cursor.next - result->data) / cursor.step;
    copy_view(&run->owners[result->owner >> OWNER_SHIFT].block->array, result);
    return fuel;
}

Word offsets_of_mask(Run *run, View *result)
{
    return fill_from_mask(run, result, locate_row, view_after(view_after(result))->data);
}

Word select_elements(Run *run, View *result)
{
    result->owner = view_after(view_after(result))->owner;
    return fill_from_mask(run, result, read_row, (void *)element_bytes(result));
}

/* The values and the mask must not be in the target's memory. One value serves all elements. */
Word place_elements(Run *run, View *values)
{
    Word count = values->axes[0].extent;
    Cursor counter = {values->data, 1},
           cursor = count == 1 ? (Cursor){values->data, 0, NPY_MAX_INTP}
                               : (Cursor){values->data, values->axes[0].stride, count};
    if (view_after(view_after(values))->owner & READ_ONLY ||
        (count != 1 && (sweep_mask(run, values, count_row, &counter, NULL) < 0 ||
                        counter.next - values->data != count)))
        return DECLINED;
    return sweep_mask(run, values, write_row, &cursor, (void *)element_bytes(values));
}
