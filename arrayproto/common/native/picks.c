/* Indexing and assignment with arrays of integers, at once. A bad index misses, with no effect. */
#include "selection.h"
#include "storage.h"
#include "workers.h"

#define BLOCK 512
#define SECONDS_PER_PICK 1.5e-9
#define AHEAD 32 /* A write asks for the memory of the one this many places later. */

/* The index along one axis of the table. An integer is an array with a step of zero. */
typedef struct {
    const char *data;
    npy_intp step, extent, stride, integer;
} Index;

/* The key picks `size` runs of `run_bytes`. They are read into `values`. */
typedef struct {
    Region table, result;
    Index indices[MAX_AXES];
    int count, pieces;
    npy_intp size, run_bytes;
    char *values;
    atomic_bool has_bad_index;
} Pick;

static bool add_index(Pick *pick, PyObject *item, PyArrayObject **first)
{
    Index *index = &pick->indices[pick->count];
    PyArrayObject *array = (PyArrayObject *)item;
    *index = (Index){(char *)&index->integer, 0, pick->table.shape[pick->count],
                     pick->table.strides[pick->count]};
    pick->count++;
    if (!PyArray_CheckExact(item))
        return read_index(item, &index->integer);
    *first = *first ? *first : array;
    index->data = PyArray_BYTES(array);
    return PyArray_TYPE(array) == NPY_INTP && has_plain_numbers(array) &&
           is_one_row(array, &index->step) && have_same_shape(array, *first);
}

/* Take a key with arrays of one shape, or integers, for the first axes. The rest must be dense. */
static bool read_key(Pick *pick, PyArrayObject *table, PyObject *key)
{
    bool is_tuple = PyTuple_CheckExact(key);
    PyObject **items = is_tuple ? ((PyTupleObject *)key)->ob_item : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    PyArrayObject *first = NULL;
    int ndim = PyArray_NDIM(table);
    if (count > ndim || ndim > MAX_AXES || !has_plain_numbers(table) || !size_of(table))
        return false;
    while (count && is_whole_slice(items[count - 1]))
        count--;
    region_of(table, &pick->table);
    for (pick->count = 0; pick->count < count;)
        if (!add_index(pick, items[pick->count], &first))
            return false;
    if (first == NULL || PyArray_NDIM(first) + ndim - count > MAX_AXES)
        return false;
    region_of(first, &pick->result);
    for (int axis = pick->count; axis < ndim; axis++)
        pick->result.shape[pick->result.ndim++] = PyArray_DIM(table, axis);
    pick->run_bytes = dense_bytes_from(table, pick->count);
    atomic_init(&pick->has_bad_index, false);
    return (pick->size = size_of(first)) > 0 && pick->run_bytes;
}

/* Find the bytes from the table's start to some picks. Return false if an index is out of range. */
static bool locate(Pick *pick, npy_intp start, npy_intp count, npy_intp *offsets)
{
    bool is_bad = false;
    memset(offsets, 0, count * sizeof *offsets);
    for (int axis = 0; axis < pick->count; axis++) {
        Index index = pick->indices[axis];
        for (npy_intp i = 0; i < count; i++) {
            npy_intp given = *(const npy_intp *)(index.data + (start + i) * index.step);
            npy_uintp position = given + (given < 0 ? index.extent : 0);
            is_bad |= position >= (npy_uintp)index.extent;
            offsets[i] = (npy_intp)(offsets[i] + position * index.stride);
        }
    }
    if (is_bad)
        atomic_store(&pick->has_bad_index, true);
    return !is_bad;
}

/* With no values to fill, this only checks the indices. */
static void read_piece(void *context, int piece, char *scratch)
{
    Pick *pick = context;
    npy_intp offsets[BLOCK], stop = pick->size * (piece + 1) / pick->pieces;
    for (npy_intp start = pick->size * piece / pick->pieces; start < stop; start += BLOCK) {
        npy_intp count = Py_MIN(stop - start, BLOCK), nbytes = pick->run_bytes;
        if (!locate(pick, start, count, offsets) || pick->values == NULL)
            continue;
        char *to = pick->values + start * nbytes, *table = pick->table.data;
        FOR_EACH_RUN(nbytes, for (npy_intp i = 0; i < count; i++)
                                 memcpy(to + i * SIZE, table + offsets[i], SIZE))
    }
}

/* The picks go in their order on one thread, so the last write wins. */
static void write_all(Pick *pick, const char *values, npy_intp step)
{
    npy_intp offsets[BLOCK], nbytes = pick->run_bytes;
    char *table = pick->table.data;
    for (npy_intp start = 0; start < pick->size; start += BLOCK) {
        npy_intp count = Py_MIN(pick->size - start, BLOCK);
        if (!locate(pick, start, count, offsets)) /* Another thread has changed an index. */
            continue;
        FOR_EACH_RUN(nbytes, for (npy_intp i = 0; i < count; i++) {
            prefetch(table + offsets[Py_MIN(i + AHEAD, count - 1)]);
            memcpy(table + offsets[i], values + (start + i) * step, SIZE);
        })
    }
}

static bool read_all(Pick *pick, PyObject *backend, char *values, bool may_release_gil)
{
    pick->values = values;
    pick->pieces = pick->size < BLOCK ? 1 : threads_for_size(backend, (double)pick->size);
    share_briefly(read_piece, pick, pick->pieces, (double)pick->size * SECONDS_PER_PICK,
                  may_release_gil && pick->size >= SIZE_WITHOUT_GIL);
    return !atomic_load(&pick->has_bad_index);
}

PyObject *picked_from(PyArrayObject *table, PyObject *key, PyObject *backend)
{
    Pick pick;
    if (!read_key(&pick, table, key))
        return MISS;
    PyObject *result =
        empty_ndarray(PyArray_TYPE(table), pick.result.ndim, pick.result.shape, false);
    if (result && !read_all(&pick, backend, PyArray_BYTES((PyArrayObject *)result), true))
        Py_SETREF(result, MISS);
    return result;
}

static bool overlaps_key(const Pick *pick, npy_intp itemsize, PyObject *key)
{
    bool overlaps = PyArray_CheckExact(key) &&
                    may_overlap(&pick->table, itemsize, (PyArrayObject *)key);
    for (Py_ssize_t i = 0; PyTuple_CheckExact(key) && i < PyTuple_GET_SIZE(key); i++)
        overlaps |= overlaps_key(pick, itemsize, PyTuple_GET_ITEM(key, i));
    return overlaps;
}

bool store_picked(PyArrayObject *table, PyObject *key, PyObject *value, PyObject *backend)
{
    Pick pick;
    Cell cell;
    PyArrayObject *source = PyArray_CheckExact(value) ? (PyArrayObject *)value : NULL;
    npy_intp itemsize = PyArray_ITEMSIZE(table);
    int kind = kind_of_number(value);
    if (!read_key(&pick, table, key) || !is_freely_writeable(table) ||
        !has_rows_in_order(&pick.table, table) || overlaps_key(&pick, itemsize, key))
        return false;
    if (pick.count == 1 && pick.run_bytes == itemsize && pick.size > 8 * BLOCK)
        return false; /* NumPy has a loop of its own for this, which is as quick. */
    bool is_taken =
        source ? has_plain_numbers(source) && PyArray_TYPE(source) == PyArray_TYPE(table) &&
                     PyArray_IS_C_CONTIGUOUS(source) && PyArray_NDIM(source) == pick.result.ndim &&
                     PyArray_CompareLists(PyArray_DIMS(source), pick.result.shape,
                                          pick.result.ndim) &&
                     !may_overlap(&pick.table, itemsize, source)
               : kind >= 0 && pick.run_bytes == itemsize &&
                     convert_number(value, kind, PyArray_TYPE(table), &cell);
    if (!is_taken || !read_all(&pick, backend, NULL, false))
        return false;
    write_all(&pick, source ? PyArray_BYTES(source) : cell.bytes, source ? pick.run_bytes : 0);
    return true;
}

/* The arguments are an ndarray that is ready to be written, a key, a value and a backend. */
PyObject *try_assignment(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    PyArrayObject *target = count == 4 && PyArray_CheckExact(args[0]) ? (void *)args[0] : NULL;
    bool is_stored = target && (store_picked(target, args[1], args[2], args[3]) ||
                                store_selected(target, args[1], args[2], args[3]));
    return is_stored ? Py_NewRef(Py_None) : MISS;
}
