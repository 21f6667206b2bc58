/* The library's lock, whose rules are in common/locking.py. */
#include "native.h"

/* Return 1 if the lock was free or this thread's, 0 if it is another's, and -1 for an error. */
int try_lock(void)
{
    static PyObject *without_waiting; /* The method takes a tuple, and this spares making one. */
    if (without_waiting == NULL && (without_waiting = PyTuple_Pack(1, Py_False)) == NULL)
        return -1;
    return comes_to(PyObject_Call(linked.acquire, without_waiting, NULL), Py_True);
}

/* Call a method of the lock. An error that has been raised already is kept. */
static int call_lock(PyObject *method, PyObject *argument)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    int status = call_for_effect(method, argument);
    if (type)
        PyErr_Restore(type, error, traceback);
    return status < 0 ? -1 : 0;
}

int unlock(void) { return call_lock(linked.release, NULL); }

static bool has_claim(void)
{
    PyObject *claim, *thread;
    for (Py_ssize_t at = 0; PyDict_Next(linked.claims, &at, &claim, &thread);)
        if (PyLong_AsUnsignedLong(thread) == PyThread_get_thread_ident())
            return true;
    return false;
}

/* Do as `unlocked` does before its call. Return what `return_to_lock` takes over, or else NULL. */
PyObject *leave_lock(void)
{
    if (PySet_GET_SIZE(linked.exclusive) || !has_claim() ||
        comes_to(PyObject_CallNoArgs(linked.is_owned), Py_True) != 1)
        return NULL;
    PyObject *levels = PyObject_CallNoArgs(linked.leave);
    PyErr_Clear();
    return levels;
}

void return_to_lock(PyObject *levels)
{
    call_lock(linked.come_back, levels);
    Py_DECREF(levels);
}
