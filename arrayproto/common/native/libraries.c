/* What other libraries need of an array: a disguise, and the buffer protocol. */
#include "storage.h"

/* Do as `libraries.needs_in` does. Return -1 for an error. */
int needs_in(PyObject *globals)
{
    PyObject *file = globals ? PyDict_GetItemWithError(globals, names.__file__) : NULL;
    if (file == NULL || !PyUnicode_CheckExact(file))
        return PyErr_Occurred() ? -1 : 0;
    PyObject *needs = Py_XNewRef(PyDict_GetItem(linked.needs_by_file, file));
    if (needs == NULL && !Py_IsInitialized())
        return 0;
    if (needs == NULL && !(needs = PyObject_CallOneArg(linked.needs_in, globals)))
        return -1;
    int answer = (int)PyLong_AsLong(needs);
    Py_DECREF(needs);
    return answer;
}

/* Each `isinstance` that fails asks for this, so only a library's question goes on to Python. */
PyObject *get_class(PyObject *self, void *closure)
{
    int needs = needs_in(PyEval_GetGlobals());
    if (needs < 0 || !(needs & NDARRAYS || PyList_GET_SIZE(linked.disguised_for_users)))
        return needs < 0 ? NULL : Py_NewRef(Py_TYPE(self));
    PyObject *property = PyDict_GetItem(linked.general, names.__class__);
    return Py_TYPE(property)->tp_descr_get(property, self, (PyObject *)Py_TYPE(self));
}

/* The buffer belongs to an exported ndarray, so the array is shared until it is released. */
int array_getbuffer(PyObject *self, Py_buffer *buffer, int flags)
{
    PyObject *args[] = {self, PyLong_FromLong(flags)};
    PyObject *plain = args[1] ? PyObject_VectorcallMethod(names._as_buffer, args, 2, NULL) : NULL;
    buffer->obj = NULL;
    int status = plain ? PyObject_GetBuffer(plain, buffer, flags) : -1;
    Py_XDECREF(args[1]);
    Py_XDECREF(plain);
    return status;
}
