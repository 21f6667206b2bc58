/* Indexing by a mask. */
#include "selection.h"

#define GROUP 64
#define SPARSE 64 /* Under one element in so many is selected. */
#define SIZE_WITHOUT_GIL (1 << 18)

typedef npy_uint64 Bits;

static inline int count_of_bits(Bits bits)
{
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

static inline int lowest_bit(Bits bits)
{
#ifdef __GNUC__
    return __builtin_ctzll(bits);
#else
    return count_of_bits(~bits & (bits - 1));
#endif
}

/* Return a bit for each of the group's elements. Any byte but zero is true, as in NumPy. */
static inline Py_ALWAYS_INLINE Bits group_at(const MaskedRow *row, npy_intp start)
{
    const char *mask = row->mask + start * row->mask_step;
    int count = (int)Py_MIN(row->count - start, GROUP), done = 0;
    Bits bits = 0;
#ifdef HAS_SSE2
    for (; row->mask_step == 1 && done < GROUP && done + 16 <= count; done += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(mask + done));
        bits |= (Bits)(_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())) ^ 0xFFFF)
                << done;
    }
#endif
    for (; done < count; done++)
        bits |= (Bits)(mask[done * row->mask_step] != 0) << done;
    return bits;
}

/* Do a statement for `count` selected elements from `element` on, whose place is from `next` on.
 * That is one, or a whole group if `are_adjacent` says that it lies in one piece on both sides. */
#define FOR_EACH_SELECTED(are_adjacent, statement) \
    do { \
        char *next = cursor->next; \
        npy_intp next_step = cursor->step; \
        for (npy_intp start = 0; start < row.count; start += GROUP) { \
            Bits bits = group_at(&row, start); \
            char *first = row.elements + start * row.step, *element = first; \
            if (!~bits && (are_adjacent)) { \
                enum { count = GROUP }; \
                statement; \
                next += GROUP * next_step; \
                continue; \
            } \
            for (; bits; bits &= bits - 1, next += next_step) { \
                enum { count = 1 }; \
                element = first + lowest_bit(bits) * row.step; \
                statement; \
            } \
        } \
        cursor->next = next; \
    } while (0)

#define ARE_ADJACENT (row.step == SIZE && next_step == SIZE)

npy_intp count_selected(MaskedRow row)
{
    npy_intp total = 0;
    for (npy_intp start = 0; start < row.count; start += GROUP)
        total += count_of_bits(group_at(&row, start));
    return total;
}

void read_selected(MaskedRow row, Cursor *cursor, npy_intp itemsize)
{
    FOR_EACH_SIZE(itemsize, FOR_EACH_SELECTED(ARE_ADJACENT, memcpy(next, element, count * SIZE)))
}

void write_selected(MaskedRow row, Cursor *cursor, npy_intp itemsize)
{
    FOR_EACH_SIZE(itemsize, FOR_EACH_SELECTED(ARE_ADJACENT, memcpy(element, next, count * SIZE)))
}

void locate_selected(MaskedRow row, Cursor *cursor, const char *origin)
{
    FOR_EACH_SELECTED(false, *(npy_int64 *)next = element - origin);
}

/* Far apart, each element misses the cache. With all their places known, those misses overlap. */
static bool read_sparse(MaskedRow row, char *result, npy_intp count, npy_intp itemsize)
{
    npy_int64 *offsets = row.count / SPARSE > count ? malloc((count + 1) * sizeof *offsets) : NULL;
    if (offsets == NULL)
        return false;
    locate_selected(row, &(Cursor){(char *)offsets, sizeof *offsets}, row.elements);
    FOR_EACH_SIZE(itemsize, for (npy_intp i = 0; i < count; i++)
                                memcpy(result + i * SIZE, row.elements + offsets[i], SIZE))
    free(offsets);
    return true;
}

bool is_one_row(PyArrayObject *array, npy_intp *step)
{
    *step = PyArray_NDIM(array) == 1 ? PyArray_STRIDE(array, 0) : PyArray_ITEMSIZE(array);
    return PyArray_NDIM(array) == 1 || (PyArray_NDIM(array) && PyArray_IS_C_CONTIGUOUS(array));
}

bool as_masked_row(PyArrayObject *values, PyObject *key, MaskedRow *row)
{
    PyArrayObject *mask = (PyArrayObject *)key;
    if (!PyArray_CheckExact(key) || PyArray_TYPE(mask) != NPY_BOOL || !has_plain_numbers(values) ||
        !PyArray_SAMESHAPE(values, mask) || PyArray_NDIM(mask) > MAX_AXES)
        return false;
    *row = (MaskedRow){PyArray_BYTES(mask), PyArray_BYTES(values), size_of(values)};
    return is_one_row(values, &row->step) && is_one_row(mask, &row->mask_step);
}

PyObject *selected_from(PyArrayObject *values, PyObject *key)
{
    MaskedRow row;
    if (!as_masked_row(values, key, &row))
        return MISS;
    npy_intp count = count_selected(row), itemsize = PyArray_ITEMSIZE(values);
    PyObject *result = PyArray_SimpleNew(1, &count, PyArray_TYPE(values));
    if (result) {
        PyThreadState *state = row.count >= SIZE_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
        char *start = PyArray_BYTES((PyArrayObject *)result);
        if (!state || !read_sparse(row, start, count, itemsize))
            read_selected(row, &(Cursor){start, itemsize}, itemsize);
        if (state)
            PyEval_RestoreThread(state);
    }
    return result;
}

bool store_selected(PyArrayObject *view, PyObject *key, PyObject *value)
{
    Cell cell;
    MaskedRow row;
    Region region;
    Cursor cursor = {cell.bytes, 0};
    PyArrayObject *source = (PyArrayObject *)value;
    int kind = kind_of_number(value);
    if (!as_masked_row(view, key, &row) || !is_freely_writeable(view) ||
        !has_rows_in_order(region_of(view, &region), view) ||
        may_overlap(&region, PyArray_ITEMSIZE(view), (PyArrayObject *)key))
        return false;
    if (PyArray_CheckExact(value) && PyArray_NDIM(source) == 1 && has_plain_numbers(source) &&
        PyArray_TYPE(source) == PyArray_TYPE(view) &&
        PyArray_DIM(source, 0) == count_selected(row) &&
        !may_overlap(&region, PyArray_ITEMSIZE(view), source))
        cursor = (Cursor){PyArray_BYTES(source), PyArray_STRIDE(source, 0)};
    else if (kind < 0 || !convert_number(value, kind, PyArray_TYPE(view), &cell))
        return false;
    write_selected(row, &cursor, PyArray_ITEMSIZE(view));
    return true;
}

PyObject *try_selection(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_plain = count == 2 && PyArray_CheckExact(args[0]);
    return is_plain ? selected_from((PyArrayObject *)args[0], args[1]) : MISS;
}
