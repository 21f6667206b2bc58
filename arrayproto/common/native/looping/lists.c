/* Python's lists in compiled code, which holds the GIL throughout if it has any. The type of an
 * item is as in `boxing.c`, and its words are at `words`. */
#include "looping.h"

#define FUEL_PER_ITEM 1

Word list_length(PyObject *list) { return PyList_GET_SIZE(list); }

/* The index is in range. A list inside a list stays alive, since only numbers are replaced. */
Word list_get(Run *run, PyObject *list, Word index, PyObject *type, Word *words)
{
    int status = unbox_item(run, PyList_GET_ITEM(list, index), type, &words);
    return status == 1 ? FUEL_PER_ITEM : (PyErr_Clear(), DECLINED);
}

Word list_set(Run *run, PyObject *list, Word index, PyObject *type, const Word *words)
{
    PyObject *old = PyList_GET_ITEM(list, index), *item = NULL;
    if ((kind_of_number(old) < 0 && old != Py_None) || !(item = box(run, type, NULL, &words)))
        return PyErr_Clear(), DECLINED;
    PyList_SetItem(list, index, item);
    return FUEL_PER_ITEM;
}

Word list_append(Run *run, PyObject *list, PyObject *type, const Word *words)
{
    PyObject *item = box(run, type, NULL, &words);
    int status = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return status == 0 ? FUEL_PER_ITEM : (PyErr_Clear(), DECLINED);
}
