/* Going over a graph: `nodes.walk`, and the arguments of an executable.
 * A collection may run any code, and that may change a node. So whatever is being read is held. */
#include "graph.h"

/* Return 0, 1 if the graph is too deep or has something other than a node, or -1. */
static int visit(PyObject *node, PyObject *seen, PyObject *ordered, int depth)
{
    int status = PySet_Contains(seen, node);
    if (status != 0)
        return status < 0 ? -1 : 0;
    if (depth == DEEPEST || !Py_IS_TYPE(node, NodeType))
        return 1;
    PyObject *args = Py_NewRef(((Node *)node)->args);
    status = PySet_Add(seen, node);
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(args); i++)
        status = visit(PyTuple_GET_ITEM(args, i), seen, ordered, depth + 1);
    Py_DECREF(args);
    return status ? status : PyList_Append(ordered, node);
}

static bool is_container(PyObject *value)
{
    return PyList_CheckExact(value) || PyTuple_CheckExact(value) || PyAnySet_CheckExact(value);
}

/* It takes no iterators, which a miss would leave empty. */
PyObject *try_walk(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count < 1 || count > 2 || count_of(keys) || !is_container(args[0]) ||
        !is_container(args[count - 1]))
        return MISS;
    PyObject *roots = PySequence_Tuple(args[0]);
    PyObject *seen = roots ? PySet_New(count == 2 ? args[1] : NULL) : NULL;
    PyObject *ordered = seen ? PyList_New(0) : NULL;
    int status = ordered ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(roots); i++)
        status = visit(PyTuple_GET_ITEM(roots, i), seen, ordered, 0);
    Py_XDECREF(roots);
    Py_XDECREF(seen);
    if (status)
        Py_CLEAR(ordered);
    return status > 0 ? MISS : ordered;
}

/* The arguments are a graph and its leaves, as for `executables._arguments_from`. */
PyObject *try_arguments(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 2 || !PyList_CheckExact(args[0]) || !PyTuple_CheckExact(args[1]))
        return MISS;
    PyObject *arguments = PyDict_New();
    for (Py_ssize_t i = 0; arguments && i < PyTuple_GET_SIZE(args[1]); i++) {
        PyObject *pair = PyTuple_GET_ITEM(args[1], i);
        Node *node = (Node *)PyList_GetItem(args[0], PyLong_AsSsize_t(PyTuple_GET_ITEM(pair, 1)));
        Node *base = node ? data_of(node) : NULL;
        PyObject *value =
            base   ? Py_BuildValue("NN", Py_NewRef(base->buffer), Py_NewRef(offset_of(node)))
            : node ? Py_NewRef(node->param)
                   : NULL;
        if (value == NULL || PyDict_SetItem(arguments, PyTuple_GET_ITEM(pair, 0), value) < 0)
            Py_CLEAR(arguments);
        Py_XDECREF(value);
    }
    return arguments;
}
