/* `capture.outline`, with bytes for its key. */
#include "outlines.h"

#define TABLE_BITS 12

static struct Mark {
    const void *object;
    npy_intp number;
    npy_uint64 round;
    int value;
} marks[1 << TABLE_BITS];
static npy_uint64 round_of_marks;
static int mark_count;

void clear_marks(void)
{
    round_of_marks++;
    mark_count = 0;
}

int *mark_of(const void *object, npy_intp number)
{
    npy_uint64 hash = ((npy_uint64)(uintptr_t)object + (npy_uint64)number) * 0x9E3779B97F4A7C15u;
    for (size_t at = hash >> (64 - TABLE_BITS);; at = (at + 1) % Py_ARRAY_LENGTH(marks)) {
        struct Mark *mark = &marks[at];
        if (mark->round != round_of_marks) {
            if (mark_count == MAX_MARKS)
                return NULL;
            mark_count++;
            *mark = (struct Mark){object, number, round_of_marks, UNMARKED};
        }
        if (mark->object == object && mark->number == number)
            return &mark->value;
    }
}

enum { INTEGER, TUPLE, ADDRESS };

void put_object(Key *key, PyObject *object)
{
    npy_intp number;
    if (PyTuple_Check(object)) {
        put_number(key, PyTuple_GET_SIZE(object) * 3 + TUPLE);
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++)
            put_object(key, PyTuple_GET_ITEM(object, i));
    } else if (read_index(object, &number)) {
        put_number(key, INTEGER);
        put_number(key, number);
    } else {
        put_number(key, ADDRESS);
        put_number(key, (npy_intp)object);
    }
}

bool is_held(Node *node)
{
    return PyWeakref_CheckRef(node->owner) && !comes_to(PyObject_CallNoArgs(node->owner), Py_None);
}

enum { A_SCALAR, A_LOAD, AN_OPERATION };

static void put_layout(Key *key, Node *node)
{
    put_object(key, node->shape);
    put_object(key, node->strides);
    put_dtype(key, node->dtype);
}

/* A node's own mark has a number that no offset has. */
static int *position_of(Node *node) { return mark_of(node, NPY_MIN_INTP); }

static int outline_operation(PyObject *graph, Key *key, Node *node)
{
    put_number(key, AN_OPERATION + (node->computed == Py_True) + 2 * is_held(node));
    put_layout(key, node);
    put_object(key, node->op);
    put_object(key, node->param);
    put_object(key, node->warns);
    put_number(key, arity(node));
    for (Py_ssize_t i = 0; i < arity(node); i++) {
        int *position = position_of(argument(node, i));
        if (position == NULL)
            return 0;
        if (*position == UNMARKED) {
            *position = (int)PyList_GET_SIZE(graph);
            if (PyList_Append(graph, (PyObject *)argument(node, i)) < 0)
                return -1;
        }
        put_number(key, *position);
    }
    return 1;
}

static int outline_node(PyObject *graph, Key *key, int position)
{
    Node *node = (Node *)PyList_GET_ITEM(graph, position), *base = data_of(node);
    if (node->op == linked.scalar_op) {
        put_number(key, A_SCALAR);
        put_dtype(key, node->dtype);
        return 1;
    }
    if (base == NULL)
        return outline_operation(graph, key, node);
    npy_intp offset;
    int *first_at_its_place = read_index(offset_of(node), &offset) ? mark_of(base, offset) : NULL;
    if (first_at_its_place == NULL)
        return 0;
    if (*first_at_its_place == UNMARKED)
        *first_at_its_place = position;
    put_number(key, A_LOAD);
    put_layout(key, node);
    put_number(key, *first_at_its_place);
    return 1;
}

int outline_graph(PyObject *graph, Key *key)
{
    clear_marks();
    key->length = 0;
    put_number(key, PyList_GET_SIZE(graph));
    for (int i = 0; i < PyList_GET_SIZE(graph); i++) {
        PyObject *root = PyList_GET_ITEM(graph, i);
        int *position = Py_IS_TYPE(root, NodeType) ? position_of((Node *)root) : NULL;
        if (position == NULL || *position != UNMARKED)
            return 0;
        *position = i;
    }
    int status = 1;
    for (int i = 0; status == 1 && i < PyList_GET_SIZE(graph); i++)
        status = outline_node(graph, key, i);
    return status;
}

PyObject *try_outline(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 1 || !(PyList_CheckExact(args[0]) || PyTuple_CheckExact(args[0])))
        return MISS;
    Key key;
    PyObject *graph = PySequence_List(args[0]);
    int status = graph ? outline_graph(graph, &key) : -1;
    PyObject *bytes = status == 1 ? finished_key(&key) : status ? NULL : MISS;
    PyObject *result = is_result(bytes) ? Py_BuildValue("NO", bytes, graph) : bytes;
    Py_XDECREF(graph);
    return result;
}
