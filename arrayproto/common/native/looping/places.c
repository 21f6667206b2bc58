/* Where the interpreter keeps a loop's variables. Reaching one runs none of the user's code. */
#include "looping.h"

/* Tell whether an attribute is only a value in a dict, a slot or a named tuple. */
static bool is_plain_attribute(PyObject *object, PyObject *name, bool is_assigned)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type->tp_getattro != PyObject_GenericGetAttr ||
        (is_assigned && type->tp_setattro != PyObject_GenericSetAttr))
        return false;
    PyObject *found = _PyType_Lookup(type, name);
    if (found == NULL || !(Py_TYPE(found)->tp_descr_get || Py_TYPE(found)->tp_descr_set))
        return !is_assigned || type->tp_dictoffset ||
               PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT);
    if (Py_IS_TYPE(found, &PyMemberDescr_Type))
        return !is_assigned || PyType_HasFeature(PyDescr_TYPE(found), Py_TPFLAGS_HEAPTYPE);
    return !is_assigned && strstr(Py_TYPE(found)->tp_name, "._tuplegetter");
}

static bool is_inherited(PyObject *object, PyObject *name, PyObject *value)
{
    PyObject *own = value == _PyType_Lookup(Py_TYPE(object), name)
                        ? PyObject_GenericGetDict(object, NULL)
                        : NULL;
    bool is_missing = own && !PyDict_GetItem(own, name);
    Py_XDECREF(own);
    return is_missing;
}

/* Return a variable's value, NULL if it is unbound or for an error, or `MISS` if it has no such
 * place. The parent of a variable that is `IN_CELL` is the list of cells. */
PyObject *fetch(int place, PyObject *parent, PyObject *key, bool is_assigned)
{
    PyObject *value;
    switch (parent ? place : -1) {
    case IN_CELL:
        return PyCell_Get(PyList_GET_ITEM(parent, PyLong_AsSsize_t(key)));
    case IN_NAMESPACE:
        if (!PyDict_CheckExact(parent))
            return MISS;
        value = PyDict_GetItem(parent, key);
        return Py_XNewRef(value ? value : PyDict_GetItem(PyEval_GetBuiltins(), key));
    case IN_ATTRIBUTE:
        if (!is_plain_attribute(parent, key, is_assigned))
            return MISS;
        value = PyObject_GenericGetAttr(parent, key);
        if (value == NULL && PyErr_ExceptionMatches(PyExc_AttributeError))
            PyErr_Clear();
        /* The interpreter makes a new attribute, since a store of an equal value is skipped. */
        if (is_assigned && !PyErr_Occurred() &&
            (value == NULL || is_inherited(parent, key, value))) {
            Py_XDECREF(value);
            return MISS;
        }
        return value;
    case NAMESPACE_OF:
        if (PyModule_CheckExact(parent))
            return Py_NewRef(PyModule_GetDict(parent));
        return PyFunction_Check(parent) ? Py_NewRef(PyFunction_GET_GLOBALS(parent)) : MISS;
    case OF_FUNCTION:
        return PyFunction_Check(parent) ? PyObject_GetAttr(parent, key) : MISS;
    case DERIVED_FROM:
        value = PyObject_CallOneArg(key, parent);
        if (value == Py_NotImplemented)
            Py_SETREF(value, MISS);
        return value;
    }
    return MISS;
}

/* Only a cell can be given NULL, which unbinds it. */
int assign(int place, PyObject *parent, PyObject *key, PyObject *value)
{
    if (place == IN_CELL)
        return PyCell_Set(PyList_GET_ITEM(parent, PyLong_AsSsize_t(key)), value);
    return place == IN_NAMESPACE ? PyDict_SetItem(parent, key, value)
                                 : PyObject_GenericSetAttr(parent, key, value);
}

PyObject *fetch_variable(PyObject *module, PyObject *args)
{
    int place, is_assigned;
    PyObject *parent, *key;
    if (!PyArg_ParseTuple(args, "iOOp", &place, &parent, &key, &is_assigned))
        return NULL;
    PyObject *value = fetch(place, parent, key, is_assigned);
    if (value == MISS)
        Py_RETURN_NONE;
    return value ? Py_BuildValue("(N)", value) : PyErr_Occurred() ? NULL : PyTuple_New(0);
}
