/* The module, and its links to the Python side. */
#define IMPORTS_NUMPY
#include "graph.h"
#include "looping/looping.h"
#include "storage.h"
#include "workers.h"

PyObject miss_marker;
struct Linked linked;
struct Names names;

PyObject *call_general(PyObject *name, PyObject *const *args, size_t count)
{
    PyObject *method = PyDict_GetItemWithError(linked.general, name);
    if (method == NULL)
        return PyErr_Occurred() ? NULL
                                : PyErr_Format(PyExc_AttributeError, "an array has no %U", name);
    return PyObject_Vectorcall(method, args, count, NULL);
}

static PyObject *link_python(PyObject *module, PyObject *args, PyObject *options)
{
    Py_ssize_t taken = 0;
    PyObject *given;
#define TAKE(name) \
    if (options && (given = PyDict_GetItemString(options, #name)) && ++taken) \
        linked.name = Py_NewRef(given);
    LINKED(TAKE)
    if (options == NULL || taken < PyDict_GET_SIZE(options))
        return PyErr_Format(PyExc_ImportError, "the compiled core is out of date; build it again");
    if (PyDict_GetItemString(options, "ufuncs") &&
        (prepare_operators() < 0 || prepare_shortcuts() < 0))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *flush(PyObject *module, PyObject *unused)
{
    flush_tape();
    return raise_late_error() < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"blame_instruction", blame_instruction, METH_VARARGS,
     "Have the traceback of a loop's frame show the instruction at an offset."},
    {"census", census, METH_NOARGS,
     "Return how many arrays were made while the boundary was open, and how many still live."},
    {"fetch_variable", fetch_variable, METH_VARARGS,
     "Return the value of a loop's variable in a tuple, or None if it has no such place."},
    {"fill_histogram", fill_histogram, METH_VARARGS,
     "Add some values, or their weights, to the counts of equal bins."},
    {"flush", flush, METH_NOARGS, "Run the operations on the tape."},
    {"forget_workers", forget_workers, METH_NOARGS, "Start new threads from now on."},
    {"link", (PyCFunction)(void (*)(void))link_python, METH_VARARGS | METH_KEYWORDS,
     "Hand over the Python objects that the core needs from a module."},
    {"loop_helpers", loop_helpers, METH_NOARGS, "Return the addresses that compiled loops call."},
    {"map_lines", map_lines, METH_VARARGS,
     "Run a gufunc on the lines along an axis, and tell whether that has met no error."},
    {"may_enter_loops", may_enter_loops, METH_NOARGS,
     "Tell whether compiled loops may run in this thread now."},
    {"mirror", mirror, METH_O, "Let the core make a class's instances, and use their slots."},
    {"new_array", (PyCFunction)(void (*)(void))new_array, METH_FASTCALL,
     "Return an array of one of our types."},
    {"observe", observe, METH_O,
     "Make each assignment to an instance's attributes revoke what the core knows of it."},
    {"own_loop", own_loop, METH_VARARGS,
     "Return the pointers of a loop that is quicker than NumPy's on two types, or None."},
    {"read_locals", read_locals, METH_VARARGS, "Return cells with the variables of a frame."},
    {"run_job", run_job, METH_VARARGS,
     "Run the chunks of a job that are left, on several threads."},
    {"run_loop", (PyCFunction)(void (*)(void))run_loop, METH_FASTCALL,
     "Run a compiled loop until it stops, or say which variable does not fit it."},
    {"write_locals", write_locals, METH_VARARGS, "Put the values from some cells into a frame."},
    {NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "arrayproto.common._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    if (PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0 || prepare_numbers() < 0 ||
        prepare_nodes() < 0)
        return NULL;
#define INTERN(name) \
    if (!(names.name = PyUnicode_InternFromString(#name))) \
        return NULL;
    NAMES(INTERN)
    if (!(SlotsType = (PyTypeObject *)PyType_FromSpec(&slots_spec)) ||
        !(ArrayType = make_array_type()) ||
        !(IteratorType = (PyTypeObject *)PyType_FromSpec(&iterator_spec)))
        return NULL;
    PyObject *module = PyModule_Create(&definition), *shortcuts = module ? shortcut_names() : NULL;
    if (shortcuts == NULL || PyModule_AddObjectRef(module, "SHORTCUTS", shortcuts) < 0 ||
        PyModule_AddIntConstant(module, "KINDS", KINDS) < 0 ||
        PyModule_AddType(module, SlotsType) < 0 || PyModule_AddType(module, ArrayType) < 0 ||
        PyModule_AddType(module, &HookType) < 0 || PyModule_AddType(module, &SiteType) < 0 ||
        PyModule_AddIntConstant(module, "REACHES_FRAMES", reaches_frames) < 0 ||
        PyModule_AddIntConstant(module, "SHARING_BYTES", sizeof(Sharing)) < 0 ||
        PyModule_AddType(module, &LoopSiteType) < 0 || PyType_Ready(&WatcherType) < 0 ||
        PyType_Ready(&CrossingType) < 0)
        Py_CLEAR(module);
    Py_XDECREF(shortcuts);
    return module;
}
