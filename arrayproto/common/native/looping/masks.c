/* Indexing by a mask. Each helper takes a vector, the mask, and the axes that the mask indexes. */
#include "nests.h"

#define GROUP 8
#define ALL_TRUE 0x0101010101010101

/* Where the next of the vector's elements is, and how far it is to the one after. */
typedef struct {
    char *next;
    npy_intp step;
} Cursor;

/* Do a statement for each `element` that a row of the mask selects, with the vector's at `next`. A
 * mask mostly has long runs, so it is read a word at a time. With `is_eager`, the statement also
 * runs for some other elements, which saves a branch that is hard to predict. */
#define FOR_EACH_SELECTED(is_eager, statement) \
    do { \
        Cursor *cursor = context; \
        char *next = cursor->next, *mask = data[0], *element = data[1]; \
        npy_intp step = cursor->step, left = counts[0], mask_step = strides[0], \
                 stride = strides[1]; \
        while (left) { \
            npy_uint64 group = 1; \
            npy_intp count = Py_MIN(left, GROUP); \
            if (count == GROUP && mask_step == 1) \
                memcpy(&group, mask, GROUP); \
            left -= count; \
            if (group == 0) { \
                element += GROUP * stride; \
            } else if (group == ALL_TRUE) { \
                for (int i = 0; i < GROUP; i++, element += stride, next += step) \
                    statement; \
            } else { \
                for (int i = 0; i < count; i++, element += stride) { \
                    if (is_eager || mask[i * mask_step]) \
                        statement; \
                    next += mask[i * mask_step] ? step : 0; \
                } \
            } \
            mask += count * mask_step; \
        } \
        cursor->next = next; \
    } while (0)

#define SWEEP(name) \
    static int name(void *context, char **data, const npy_intp *counts, const npy_intp *strides, \
                    void *extra)

SWEEP(note_offsets)
{
    FOR_EACH_SELECTED(true, *(Word *)next = element - (char *)extra);
    return 0;
}

SWEEP(read_selected)
{
    FOR_EACH_SIZE(extra, FOR_EACH_SELECTED(true, memcpy(next, element, SIZE)))
    return 0;
}

SWEEP(write_selected)
{
    FOR_EACH_SIZE(extra, FOR_EACH_SELECTED(false, memcpy(element, next, SIZE)))
    return 0;
}

SWEEP(count_selected)
{
    FOR_EACH_SELECTED(true, (void)element);
    return 0;
}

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

/* The result gets room for all elements and one more, and is then cut to those selected. */
static Word fill_from_mask(Run *run, View *result, Sweep *function, void *extra)
{
    result->axes[0].extent = elements_in(view_after(result)) + 1;
    if (!allocate(run, result, NULL))
        return DECLINED;
    Cursor cursor = {result->data, element_bytes(result)};
    Word fuel = sweep_mask(run, result, function, &cursor, extra);
    result->axes[0].extent = (cursor.next - result->data) / cursor.step;
    copy_view(&run->owners[result->owner >> OWNER_SHIFT].block->array, result);
    return fuel;
}

Word offsets_of_mask(Run *run, View *result)
{
    return fill_from_mask(run, result, note_offsets, view_after(view_after(result))->data);
}

Word select_elements(Run *run, View *result)
{
    result->owner = view_after(view_after(result))->owner;
    return fill_from_mask(run, result, read_selected, (void *)element_bytes(result));
}

/* The values and the mask must not be in the target's memory. One value serves all elements. */
Word place_elements(Run *run, View *values)
{
    Word count = values->axes[0].extent;
    Cursor counter = {values->data, 1},
           cursor = {values->data, count == 1 ? 0 : values->axes[0].stride};
    if (view_after(view_after(values))->owner & READ_ONLY ||
        (count != 1 && (sweep_mask(run, values, count_selected, &counter, NULL) < 0 ||
                        counter.next - values->data != count)))
        return DECLINED;
    return sweep_mask(run, values, write_selected, &cursor, (void *)element_bytes(values));
}
