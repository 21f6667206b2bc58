/* Python drops whatever is raised inside a finaliser, and so would lose a Ctrl-C there. */
#include "native.h"

static int raise_again(void *pointer)
{
    PyObject *error = pointer;
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
    return -1;
}

/* Take the exception that has been raised, with its traceback. */
PyObject *take_error(void)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* `data` has a function that cannot fail by itself. What a signal handler raises inside that
 * function is raised again once the program goes on. */
PyObject *try_finaliser(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (PyLong_AsUnsignedLong(linked.main_thread) != PyThread_get_thread_ident() ||
        !Py_IsInitialized())
        return MISS;
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(data, 0), args, count, keys);
    if (result)
        return result;
    PyObject *error = take_error();
    if (Py_AddPendingCall(raise_again, error) < 0) {
        raise_again(error);
        return NULL;
    }
    Py_RETURN_NONE;
}
