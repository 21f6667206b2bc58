/* Operations that only move elements, and so need no kernel. Their `extra` is an element's size.
 * Indexing by arrays first finds the offset of each element, so a bad index has no effect. */
#include "nests.h"

#define SHORTEST_MEMCPY 8
#define BATCH 256

/* This takes elements of eight bytes, as `np.flip` and `[::-1]` mostly give. */
static void copy_reversed(char *to, const char *from, npy_intp count)
{
    npy_intp done = 0;
#ifdef HAS_SSE2
    for (; done + 4 <= count; done += 4)
        for (int half = 0; half < 4; half += 2) {
            __m128i pair = _mm_loadu_si128((const __m128i *)(from - 8 * (done + half + 1)));
            _mm_storeu_si128((__m128i *)(to + 8 * (done + half)), _mm_shuffle_epi32(pair, 0x4E));
        }
#endif
    for (; done < count; done++)
        memcpy(to + 8 * done, from - 8 * done, 8);
}

int copy_elements(void *context, char **data, const npy_intp *counts, const npy_intp *strides,
                  void *extra)
{
    npy_intp count = counts[0], from_step = strides[0], to_step = strides[1],
             size = (npy_intp)extra;
    for (npy_intp row = 0; row < counts[1]; row++) {
        const char *from = data[0] + (row ? row * strides[MOST_OPERANDS] : 0);
        char *to = data[1] + (row ? row * strides[MOST_OPERANDS + 1] : 0);
        bool is_long = to_step == size && count >= SHORTEST_MEMCPY;
        if (is_long && from_step == size)
            memmove(to, from, count * size);
        else if (is_long && from_step == 0 && (size == 1 || !memcmp(from, from + 1, size - 1)))
            memset(to, *from, count * size);
        else if (is_long && from_step == -8 && size == 8)
            copy_reversed(to, from, count);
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

/* Index a vector by a vector, which is the commonest case. They follow the result in that order. */
Word take_elements(Run *run, View *result)
{
    const View *source = view_after(result), *indices = view_after(source);
    Word offsets[BATCH], axis[] = {source->axes[0].extent, source->axes[0].stride};
    Word length = result->axes[0].extent = indices->axes[0].extent, size = element_bytes(source);
    if (is_large(run, result->owner = source->owner, length) || !allocate(run, result, NULL))
        return DECLINED;
    for (npy_intp done = 0, count; done < length; done += count) {
        npy_intp strides[] = {indices->axes[0].stride, sizeof(Word), 0, size};
        char *data[] = {indices->data + done * strides[0], (char *)offsets, source->data,
                        result->data + done * size};
        count = Py_MIN(length - done, BATCH);
        if (offsets_of_indices(axis, data, &count, strides,
                               (void *)(npy_intp)element_type(indices)) < 0)
            return DECLINED;
        gather_elements(NULL, data + 1, &count, strides + 1, (void *)size);
    }
    return FUEL_PER_CALL + length / 2;
}
