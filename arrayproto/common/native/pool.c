/* `HostPool.take` and `give_back` of runtime/cpu/pool.py, for blocks that it keeps. */
#include "native.h"

/* What the hooks hold. The blocks are in a dict, by their identity, the oldest first. */
enum { ALIGNMENT, SMALLEST_POOLED, MOST_BLOCKS };

static npy_intp constant(PyObject *data, int field)
{
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(data, field));
}

PyObject *try_take(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    npy_intp nbytes;
    if (count != 2 || !read_index(args[1], &nbytes) || nbytes > NPY_MAX_INTP / 2 ||
        (nbytes += constant(data, ALIGNMENT)) < constant(data, SMALLEST_POOLED))
        return MISS;
    PyObject *idle = PyObject_GetAttr(args[0], names._idle), *key, *block, *found = NULL,
             *result = MISS;
    if (idle == NULL)
        return NULL;
    for (Py_ssize_t at = 0; PyDict_Next(idle, &at, &key, &block);) {
        npy_intp spare = size_of((PyArrayObject *)block) - nbytes;
        if (0 <= spare && spare <= nbytes / 8)
            found = key, result = block;
    }
    if (found) {
        Py_INCREF(result);
        if (PyDict_DelItem(idle, found) < 0)
            Py_CLEAR(result);
    }
    Py_DECREF(idle);
    return result;
}

/* It misses if any block would have to be freed. */
PyObject *try_give_back(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 2 || !PyArray_CheckExact(args[1]))
        return MISS;
    npy_intp nbytes = size_of((PyArrayObject *)args[1]), cap;
    if (nbytes < constant(data, SMALLEST_POOLED))
        Py_RETURN_NONE;
    PyObject *idle = PyObject_GetAttr(args[0], names._idle), *key, *block;
    PyObject *allowed = idle ? setting(names.pool_bytes) : NULL, *result = allowed ? MISS : NULL;
    for (Py_ssize_t at = 0; allowed && PyDict_Next(idle, &at, &key, &block);)
        nbytes += size_of((PyArrayObject *)block);
    if (allowed && read_index(allowed, &cap) && nbytes <= cap &&
        PyDict_GET_SIZE(idle) < constant(data, MOST_BLOCKS)) {
        key = PyLong_FromVoidPtr(args[1]);
        result = key && PyDict_SetItem(idle, key, args[1]) == 0 ? Py_NewRef(Py_None) : NULL;
        Py_XDECREF(key);
    }
    Py_XDECREF(allowed);
    Py_XDECREF(idle);
    return result;
}
