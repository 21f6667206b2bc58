/* `Hook`: a method that tries a C function, and calls a Python one if that misses. */
#include "native.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Attempt *attempt;
    PyObject *general, *data, *attributes;
} Hook;

static const struct {
    const char *name;
    Attempt *attempt;
    Py_ssize_t data_length;
} kinds[] = {
    {"ufunc", try_ufunc, 0},
    {"function", try_function, 0},
    {"method", try_method, 3},
    {"conversion", try_conversion, 1},
    {"maker", try_maker, 3},
    {"finaliser", try_finaliser, 1},
    {"node", try_node, 0},
    {"walk", try_walk, 0},
    {"outline", try_outline, 0},
    {"arguments", try_arguments, 0},
    {"forget", try_forget, 0},
    {"span", try_span, 0},
    {"is_stale", try_is_stale, 0},
    {"address", try_address, 0},
    {"offset", try_offset, 0},
    {"take", try_take, 3},
    {"give_back", try_give_back, 3},
    {"subscript", try_subscript, 0},
    {"compaction", try_compaction, 0},
    {"positions", try_positions, 0},
    {"key", try_key, 0},
    {"assignment", try_assignment, 0},
    {"step", try_step, 1},
    {"materialise", try_materialise, 0},
    {"store", try_store, 0},
    {"scalar", try_scalar, 0},
    {"operator", try_operator, 2},
    {"bitcast", try_bitcast, 0},
    {"value_of", try_value_of, 0},
    {"variable_of", try_variable_of, 0},
    {"primitive", try_primitive, 0},
    {"tracked_ufunc", try_tracked_ufunc, 0},
    {"tracked_operator", try_tracked_operator, 2},
    {"if_tracked", try_if_tracked, 1},
    {"visit", try_visit, 0},
};

/* Every ufunc, function and method that misses goes to Python here. */
static PyObject *hook_call(PyObject *self, PyObject *const *args, size_t flags, PyObject *keys)
{
    Hook *hook = (Hook *)self;
    PyObject *result = hook->attempt(hook->data, args, PyVectorcall_NARGS(flags), keys);
    return result == MISS ? PyObject_Vectorcall(hook->general, args, flags, keys) : result;
}

static PyObject *hook_new(PyTypeObject *type, PyObject *args, PyObject *options)
{
    const char *name;
    PyObject *general, *data;
    if (!PyArg_ParseTuple(args, "sOO!:Hook", &name, &general, &PyTuple_Type, &data))
        return NULL;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strcmp(name, kinds[i].name) || PyTuple_GET_SIZE(data) != kinds[i].data_length)
            continue;
        Hook *hook = (Hook *)type->tp_alloc(type, 0);
        if (hook) {
            hook->call = hook_call;
            hook->attempt = kinds[i].attempt;
            hook->general = Py_NewRef(general);
            hook->data = Py_NewRef(data);
        }
        return (PyObject *)hook;
    }
    return PyErr_Format(PyExc_ValueError, "no hook of the kind '%s' takes %R", name, data);
}

static PyObject *hook_bind(PyObject *self, PyObject *instance, PyObject *owner)
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* It is pickled by name, as a function is. */
static PyObject *hook_reduce(PyObject *self, PyObject *unused)
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static int hook_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Hook *)self)->general);
    Py_VISIT(((Hook *)self)->data);
    Py_VISIT(((Hook *)self)->attributes);
    return 0;
}

static void hook_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Hook *)self)->general);
    Py_XDECREF(((Hook *)self)->data);
    Py_XDECREF(((Hook *)self)->attributes);
    Py_TYPE(self)->tp_free(self);
}

static PyGetSetDef attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {NULL},
};
static PyMethodDef methods[] = {{"__reduce__", hook_reduce, METH_NOARGS, NULL}, {NULL}};

PyTypeObject HookType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrayproto.common._native.Hook",
    .tp_basicsize = sizeof(Hook),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Hook, call),
    .tp_dictoffset = offsetof(Hook, attributes),
    .tp_call = PyVectorcall_Call,
    .tp_new = hook_new,
    .tp_descr_get = hook_bind,
    .tp_traverse = hook_traverse,
    .tp_dealloc = hook_dealloc,
    .tp_getset = attributes,
    .tp_methods = methods,
};
