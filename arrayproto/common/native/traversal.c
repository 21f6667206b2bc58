/* Going over a graph: `nodes.walk`, `capture.outline`, and the arguments of an executable.
 * A collection may run any code, and that may change a node. So whatever is being read is held. */
#include "graph.h"

#define DEEPEST 500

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

typedef struct {
    PyObject *graph, *parts, *edges, *numbers, *places;
} Outline;

/* Append to a list the number of a key in a dict. A new key gets the next number. */
static int append_number(PyObject *list, PyObject *numbers, PyObject *key)
{
    PyObject *next = key ? PyLong_FromSsize_t(PyDict_GET_SIZE(numbers)) : NULL;
    PyObject *number = next ? PyDict_SetDefault(numbers, key, next) : NULL;
    int status = number ? PyList_Append(list, number) : -1;
    Py_XDECREF(next);
    return status;
}

static int append_all(PyObject *list, PyObject *const *items, int count)
{
    int status = 0;
    for (int i = 0; status == 0 && i < count; i++)
        status = PyList_Append(list, items[i]);
    return status;
}

static int outline_load(Outline *outline, Node *node, Node *base)
{
    PyObject *place = Py_BuildValue("NN", Py_NewRef(base), Py_NewRef(offset_of(node)));
    int status =
        append_all(outline->parts, (PyObject *[]){node->shape, node->strides, node->dtype}, 3);
    status = status ? status : append_number(outline->parts, outline->places, place);
    Py_XDECREF(place);
    return status;
}

static int outline_operation(Outline *outline, Node *node)
{
    PyObject *owner =
        node->owner == Py_None ? Py_NewRef(Py_None) : PyObject_CallNoArgs(node->owner);
    if (owner == NULL)
        return -1;
    PyObject *recipe[] = {
        node->op,    node->shape, node->strides,  node->dtype,
        node->param, node->warns, node->computed, owner == Py_None ? Py_False : Py_True};
    int status = append_all(outline->parts, recipe, Py_ARRAY_LENGTH(recipe));
    Py_DECREF(owner);
    for (Py_ssize_t i = 0; status == 0 && i < arity(node); i++) {
        status = append_number(outline->edges, outline->numbers, (PyObject *)argument(node, i));
        if (status == 0 && PyDict_GET_SIZE(outline->numbers) > PyList_GET_SIZE(outline->graph))
            status = PyList_Append(outline->graph, (PyObject *)argument(node, i));
    }
    return status;
}

static int fill_outline(Outline *outline)
{
    int status = 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(outline->graph); i++) {
        PyObject *root = PyList_GET_ITEM(outline->graph, i);
        status =
            Py_IS_TYPE(root, NodeType) ? append_number(outline->parts, outline->numbers, root) : 1;
    }
    if (status == 0 && PyDict_GET_SIZE(outline->numbers) < PyList_GET_SIZE(outline->graph))
        return 1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(outline->graph); i++) {
        Node *node = (Node *)PyList_GET_ITEM(outline->graph, i), *base = data_of(node);
        if (node->op == linked.scalar_op)
            status = PyList_Append(outline->parts, node->dtype);
        else
            status = base ? outline_load(outline, node, base) : outline_operation(outline, node);
    }
    return status ? status
                  : PyList_SetSlice(outline->parts, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, outline->edges);
}

PyObject *try_outline(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 1 || !is_container(args[0]))
        return MISS;
    Outline outline = {PySequence_List(args[0]), PyList_New(0), PyList_New(0), PyDict_New(),
                       PyDict_New()};
    PyObject *held[] = {outline.graph, outline.parts, outline.edges, outline.numbers,
                        outline.places};
    int status = PyErr_Occurred() ? -1 : fill_outline(&outline);
    PyObject *result =
        status ? NULL : Py_BuildValue("NO", PyList_AsTuple(outline.parts), outline.graph);
    for (size_t i = 0; i < Py_ARRAY_LENGTH(held); i++)
        Py_XDECREF(held[i]);
    return status > 0 ? MISS : result;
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
