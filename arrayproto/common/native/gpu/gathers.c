/* Indexing a vector on a GPU by a few positions, as a loop over a sparse matrix does. They are
 * checked on the host, where their page is usually kept already. */
#include "gpu.h"

#define MOST_POSITIONS 256

static PyArrayObject *dense_vector(PyObject *value, Array *model)
{
    Array *array = (Array *)value;
    PyArrayObject *view = Py_IS_TYPE(value, Py_TYPE(model)) ? geometry_of(array) : NULL;
    bool fits = view && array->backend == model->backend && has_plain_numbers(view) &&
                PyArray_NDIM(view) == 1 && PyArray_STRIDE(view, 0) == PyArray_ITEMSIZE(view);
    return fits ? view : NULL;
}

/* Negative positions count as outside, and so are left to Python. */
static bool are_within(const char *positions, PyArrayObject *index, npy_intp extent)
{
    for (npy_intp i = 0; i < size_of(index); i++) {
        npy_int64 position = PyArray_ITEMSIZE(index) == 4 ? ((const npy_int32 *)positions)[i]
                                                          : ((const npy_int64 *)positions)[i];
        if (position < 0 || position >= extent)
            return false;
    }
    return true;
}

/* Reading may run a signal handler, whose write would outdate the check of the positions. */
static long long writes_to(Array *array)
{
    Storage *storage = (Storage *)array->storage;
    return Py_IS_TYPE(storage, StorageType) ? PyLong_AsLongLong(storage->write_count) : 0;
}

static PyObject *gather(Array *table, Operands *index)
{
    npy_int64 positions[MOST_POSITIONS];
    PyArrayObject *view = index->views[0];
    Array *key = (Array *)index->values[0];
    long long writes = writes_to(key);
    int status = read_on_gpu(key, PyArray_BYTES(view), index->size * PyArray_ITEMSIZE(view),
                             positions);
    if (status != 1 || !are_within((char *)positions, view, size_of(geometry_of(table))))
        return status < 0 ? NULL : MISS;
    long long changes = changes_so_far();
    PyObject *nodes[2] = {node_for(table, geometry_of(table))}, *result = nodes[0];
    if (!is_result(result))
        return result;
    if (is_result(result = nodes[1] = argument_for(index, 0, NPY_INT64, NULL, 0))) {
        Elements elements = {.ndim = 1, .strides = {1}, index->shape};
        elements.dtype = PyArray_DESCR(geometry_of(table));
        bool has_changed = changes_so_far() != changes || writes_to(key) != writes;
        result = has_changed || !data_of((Node *)nodes[0])
                     ? MISS
                     : (PyObject *)node_of(linked.gather_op, PyTuple_Pack(2, nodes[0], nodes[1]),
                                           &elements, 0);
        if (is_result(result))
            Py_SETREF(result, pending_array(table, (Node *)result, &elements));
        Py_DECREF(nodes[1]);
    }
    Py_DECREF(nodes[0]);
    return result;
}

PyObject *record_short_gather(Array *table, PyObject *key)
{
    PyArrayObject *values = dense_vector((PyObject *)table, table);
    PyArrayObject *view = dense_vector(key, table);
    if (!values || !view || !PyArray_ISINTEGER(view) || PyArray_ITEMSIZE(view) < 4 ||
        size_of(view) > MOST_POSITIONS)
        return MISS;
    if (size_of(view) == 0)
        return new_like(table, empty_ndarray(PyArray_TYPE(values), 1, PyArray_DIMS(view), false));
    Operands index;
    int warns, status = take_operands(name_operands(&index, NULL, table, key, NULL));
    if (status != 1 || (status = begin_recording(table, &warns)) != 1)
        return status ? NULL : MISS;
    hold_operands(&index);
    PyObject *result = gather(table, &index);
    release_operands(&index);
    return end_recording(result);
}
