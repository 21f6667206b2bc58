/* Limits, settings and the state of warnings, which Python may change at any time. */
#include "native.h"

double limit_named(PyObject *name)
{
    PyObject *value = PyDict_GetItemWithError(PyModule_GetDict(linked.limits), name);
    if (value && PyFloat_Check(value))
        return PyFloat_AS_DOUBLE(value);
    return value && PyLong_Check(value) ? PyLong_AsDouble(value) : 0;
}

/* Return one of `backend.sizes`, or 0 if it cannot be read. */
npy_intp size_named(Array *array, PyObject *name)
{
    PyObject *sizes = PyObject_GetAttr(array->backend, names.sizes), *size = NULL;
    if (sizes == linked.limits)
        size = Py_XNewRef(PyDict_GetItemWithError(PyModule_GetDict(sizes), name));
    else if (sizes)
        size = PyObject_GetAttr(sizes, name);
    npy_intp limit = size ? PyLong_AsSsize_t(size) : -1;
    Py_XDECREF(sizes);
    Py_XDECREF(size);
    if (limit < 0)
        PyErr_Clear();
    return limit < 0 ? 0 : limit;
}

/* Do as `settings.setting` does. No Python code runs. */
PyObject *setting(PyObject *name)
{
    PyObject *blocks, *history = NULL;
    if (PyContextVar_Get(linked.setting_blocks, NULL, &blocks) < 0)
        return NULL;
    for (Py_ssize_t i = 0; history == NULL && i < PyTuple_GET_SIZE(blocks); i++)
        history = PyDict_GetItem(PyTuple_GET_ITEM(blocks, i), name);
    if (history == NULL)
        history = PyDict_GetItem(linked.settings, name);
    PyObject *latest = PyList_GET_ITEM(history, PyList_GET_SIZE(history) - 1);
    PyObject *value = Py_NewRef(PyTuple_GET_ITEM(latest, 0));
    Py_DECREF(blocks);
    return value;
}

/* Return the threads that a backend's kernels may use, or -1 for an error. */
Py_ssize_t thread_count(PyObject *backend)
{
    PyObject *threads = PyObject_GetAttr(backend, names.kernel_threads);
    if (threads == Py_None)
        Py_SETREF(threads, setting(names.threads));
    Py_ssize_t count = threads ? PyNumber_AsSsize_t(threads, NULL) : -1;
    Py_XDECREF(threads);
    return count;
}

/* Do as `contexts.warning_filters` does. Return a borrowed reference, which its owner keeps alive
 * until Python code runs, or NULL. */
static PyObject *warning_filters(void)
{
    PyObject *context = NULL;
    if (linked.warnings_context != Py_None &&
        PyContextVar_Get(linked.warnings_context, NULL, &context) < 0)
        return NULL;
    if (context == NULL)
        return PyDict_GetItemWithError(PyModule_GetDict(linked.warnings), names.filters);
    PyObject *filters = PyObject_GetAttr(context, names._filters);
    Py_DECREF(context);
    Py_XDECREF(filters);
    return filters;
}

/* Do as `signals.wanted_warnings` does. Return 1, or 0 for its None, or -1. Its answer is kept for
 * as long as the error state and the filters look the same. */
int wanted_warnings(int *warns)
{
    static PyObject *seen[3];
    static Py_ssize_t seen_length;
    static int status, answer;
    PyObject *filters = warning_filters(), *state = NULL;
    if (filters == NULL || !PyList_CheckExact(filters) ||
        !PyContextVar_CheckExact(linked.error_state) ||
        PyContextVar_Get(linked.error_state, Py_None, &state) < 0)
        return PyErr_Occurred() ? -1 : 0;
    Py_ssize_t length = PyList_GET_SIZE(filters);
    PyObject *now[3] = {state, filters, length ? PyList_GET_ITEM(filters, 0) : Py_None};
    if (length != seen_length || memcmp(now, seen, sizeof now)) {
        for (int i = 0; i < 3; i++)
            Py_INCREF(now[i]);
        PyObject *wanted = PyObject_CallNoArgs(linked.wanted_warnings), *before[3];
        memcpy(before, seen, sizeof seen);
        memcpy(seen, now, sizeof seen);
        status = wanted ? wanted != Py_None : -1;
        answer = status == 1 ? (int)PyLong_AsLong(wanted) : 0;
        seen_length = wanted ? length : -1;
        Py_XDECREF(wanted);
        for (int i = 0; i < 3; i++)
            Py_XDECREF(before[i]);
    }
    Py_DECREF(state);
    *warns = answer;
    return status;
}
