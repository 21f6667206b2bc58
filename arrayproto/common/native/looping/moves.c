/* Operations that only move elements, and so need no kernel. Their `extra` is an element's size.
 * Indexing by arrays first finds the offset of each element, so a bad index has no effect. */
#include "looping.h"

/* Repeat a statement for each size of element, so that its `memcpy` becomes one move. */
#define FOR_EACH_SIZE(itemsize, statement) \
    switch ((npy_intp)(itemsize)) { \
    case 1: { enum { SIZE = 1 }; statement; break; } \
    case 2: { enum { SIZE = 2 }; statement; break; } \
    case 4: { enum { SIZE = 4 }; statement; break; } \
    case 8: { enum { SIZE = 8 }; statement; break; } \
    default: { enum { SIZE = 16 }; statement; } \
    }

#define SHORTEST_MEMCPY 8

int copy_elements(void *context, char **data, const npy_intp *counts, const npy_intp *strides,
                  void *extra)
{
    npy_intp count = counts[0], from_step = strides[0], to_step = strides[1], size = (npy_intp)extra;
    for (npy_intp row = 0; row < counts[1]; row++) {
        const char *from = data[0] + (row ? row * strides[MOST_OPERANDS] : 0);
        char *to = data[1] + (row ? row * strides[MOST_OPERANDS + 1] : 0);
        bool is_long = to_step == size && count >= SHORTEST_MEMCPY;
        if (is_long && from_step == size)
            memmove(to, from, count * size);
        else if (is_long && from_step == 0 && (size == 1 || !memcmp(from, from + 1, size - 1)))
            memset(to, *from, count * size);
        else
            FOR_EACH_SIZE(size, for (npy_intp i = 0; i < count; i++)
                                    memmove(to + i * to_step, from + i * from_step, SIZE))
    }
    return 0;
}

#define OFFSET(i) (*(const Word *)(offsets + (i) * offset_step))

/* The inputs are the offsets, and the elements that those count from. */
int gather_elements(void *context, char **data, const npy_intp *counts, const npy_intp *strides,
                    void *extra)
{
    char *offsets = data[0], *from = data[1], *to = data[2];
    npy_intp count = counts[0], offset_step = strides[0], from_step = strides[1], step = strides[2];
    FOR_EACH_SIZE(extra, for (npy_intp i = 0; i < count; i++)
                             memcpy(to + i * step, from + i * from_step + OFFSET(i), SIZE))
    return 0;
}

/* The inputs are the offsets and the values. */
int scatter_elements(void *context, char **data, const npy_intp *counts, const npy_intp *strides,
                     void *extra)
{
    char *offsets = data[0], *from = data[1], *to = data[2];
    npy_intp count = counts[0], offset_step = strides[0], from_step = strides[1], step = strides[2];
    FOR_EACH_SIZE(extra, for (npy_intp i = 0; i < count; i++)
                             memcpy(to + i * step + OFFSET(i), from + i * from_step, SIZE))
    return 0;
}

/* The context has the extent and the stride of an axis, and `extra` is the dtype of the indices. */
int offsets_of_indices(void *context, char **data, const npy_intp *counts, const npy_intp *strides,
                       void *extra)
{
    Word extent = ((Word *)context)[0], stride = ((Word *)context)[1];
    char *from = data[0], *to = data[1];
    npy_intp count = counts[0], from_step = strides[0], to_step = strides[1];
    switch ((npy_intp)extra) {
#define CONVERT(type, ctype, is_signed) \
    case type: \
        for (npy_intp i = 0; i < count; i++) { \
            Word index = (Word)(*(const ctype *)(from + i * from_step)); \
            index += is_signed && index < 0 ? extent : 0; \
            if ((npy_uint64)index >= (npy_uint64)extent) \
                return -1; \
            *(Word *)(to + i * to_step) = index * stride; \
        } \
        return 0;
        CONVERT(NPY_BYTE, npy_byte, true)
        CONVERT(NPY_UBYTE, npy_ubyte, false)
        CONVERT(NPY_SHORT, npy_short, true)
        CONVERT(NPY_USHORT, npy_ushort, false)
        CONVERT(NPY_INT, npy_int, true)
        CONVERT(NPY_UINT, npy_uint, false)
        CONVERT(NPY_LONG, npy_long, true)
        CONVERT(NPY_ULONG, npy_ulong, false)
        CONVERT(NPY_LONGLONG, npy_longlong, true)
        CONVERT(NPY_ULONGLONG, npy_ulonglong, false)
    }
    return -1;
}

/* The context says where the next offset goes, and `extra` is the address that they count from. */
static int note_selected(void *context, char **data, const npy_intp *counts,
                         const npy_intp *strides, void *extra)
{
    Word **next = context, *to = *next, offset = data[1] - (char *)extra, step = strides[1];
    const char *mask = data[0];
    for (npy_intp left = counts[0], mask_step = strides[0]; left--; mask += mask_step) {
        *to = offset;
        to += *mask != 0;
        offset += step;
    }
    *next = to;
    return 0;
}

/* The result is followed by a mask, and by the axes that it indexes. */
Word offsets_of_mask(Run *run, View *result)
{
    const View *mask = view_after(result), *indexed = view_after(mask);
    for (int axis = 0; axis < ndim_of(mask); axis++)
        if (mask->axes[axis].extent != indexed->axes[axis].extent)
            return DECLINED;
    result->axes[0].extent = elements_in(mask) + 1; /* Each offset is written before it is tested. */
    if (is_large(run, mask->owner | indexed->owner, elements_in(mask)) ||
        !allocate(run, result, NULL))
        return DECLINED;
    Nest nest;
    Word *next = (Word *)result->data;
    Routine routine = {note_selected, &next, indexed->data, IN_SEQUENCE | 2 << 16 | 8 << 24};
    begin_nest(&nest, ndim_of(mask));
    add_operand(&nest, mask);
    add_operand(&nest, indexed);
    Word fuel = run_nest(run, &routine, &nest);
    result->axes[0].extent = next - (Word *)result->data;
    return fuel;
}
