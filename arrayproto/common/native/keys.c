/* What masks and arrays of integers have in common as keys. */
#include "selection.h"

#define LONG_LIST 32

bool is_whole_slice(PyObject *item)
{
    PySliceObject *slice = (PySliceObject *)item;
    return PySlice_Check(item) && slice->start == Py_None && slice->stop == Py_None &&
           slice->step == Py_None;
}

bool is_one_row(PyArrayObject *array, npy_intp *step)
{
    *step = PyArray_NDIM(array) == 1 ? PyArray_STRIDE(array, 0) : PyArray_ITEMSIZE(array);
    return PyArray_NDIM(array) == 1 || (PyArray_NDIM(array) && PyArray_IS_C_CONTIGUOUS(array));
}

npy_intp dense_bytes_from(PyArrayObject *array, int first)
{
    npy_intp nbytes = PyArray_ITEMSIZE(array);
    for (int axis = PyArray_NDIM(array) - 1; axis >= first; nbytes *= PyArray_DIM(array, axis--))
        if (PyArray_STRIDE(array, axis) != nbytes)
            return 0;
    return nbytes;
}

static bool is_long_list(PyObject *item)
{
    return PyList_CheckExact(item) && Py_SIZE(item) >= LONG_LIST &&
           PyLong_CheckExact(PyList_GET_ITEM(item, 0));
}

static PyObject *as_index(PyObject *item)
{
    if (!is_long_list(item))
        return Py_NewRef(item);
    npy_intp length = Py_SIZE(item);
    PyObject *array = PyArray_SimpleNew(1, &length, NPY_INTP);
    for (npy_intp i = 0; array && i < length; i++)
        if (Py_SIZE(item) != length || !PyLong_CheckExact(PyList_GET_ITEM(item, i)) ||
            !read_index(PyList_GET_ITEM(item, i), PyArray_GETPTR1((PyArrayObject *)array, i))) {
            Py_DECREF(array);
            return Py_NewRef(item);
        }
    return array;
}

PyObject *without_lists(PyObject *key)
{
    bool has_list = false;
    for (Py_ssize_t i = 0; PyTuple_CheckExact(key) && i < PyTuple_GET_SIZE(key); i++)
        has_list |= is_long_list(PyTuple_GET_ITEM(key, i));
    if (!has_list)
        return as_index(key);
    PyObject *items = PyTuple_New(PyTuple_GET_SIZE(key));
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(key); i++) {
        PyObject *item = as_index(PyTuple_GET_ITEM(key, i));
        if (item)
            PyTuple_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    return items;
}

PyObject *try_key(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    return count == 1 ? without_lists(args[0]) : MISS;
}
