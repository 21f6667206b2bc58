/* The frame of a running loop. Python has no public way to reach its cells, to unbind its variables
 * or to change its line, so this is the one file that uses Python's internal headers. */
#define PY_SSIZE_T_CLEAN
#include <patchlevel.h>
#if PY_VERSION_HEX < 0x030F0000
#define Py_BUILD_CORE_MODULE
#endif
#include <Python.h>

#ifdef Py_BUILD_CORE_MODULE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#include <internal/pycore_stackref.h>
#endif

static PyObject *get_slot(PyFrameObject *frame, Py_ssize_t slot)
{
#if PY_VERSION_HEX >= 0x030E0000
    _PyStackRef held = frame->f_frame->localsplus[slot];
    return PyStackRef_IsNull(held) ? NULL : PyStackRef_AsPyObjectBorrow(held);
#else
    return frame->f_frame->localsplus[slot];
#endif
}

static void set_slot(PyFrameObject *frame, Py_ssize_t slot, PyObject *value)
{
#if PY_VERSION_HEX >= 0x030E0000
    _PyStackRef before = frame->f_frame->localsplus[slot];
    frame->f_frame->localsplus[slot] = value ? PyStackRef_FromPyObjectNew(value) : PyStackRef_NULL;
    PyStackRef_XCLOSE(before);
#else
    Py_XSETREF(frame->f_frame->localsplus[slot], Py_XNewRef(value));
#endif
}

static void move_instruction(PyFrameObject *frame, int bytes)
{
#if PY_VERSION_HEX >= 0x030D0000
    frame->f_frame->instr_ptr += bytes / (int)sizeof(_Py_CODEUNIT);
#else
    frame->f_frame->prev_instr += bytes / (int)sizeof(_Py_CODEUNIT);
#endif
}

const int reaches_frames = 1;
#else
#define get_slot(frame, slot) ((PyObject *)NULL)
#define set_slot(frame, slot, value)
#define move_instruction(frame, bytes)
const int reaches_frames = 0; /* The layout of a newer Python is unknown, so its loops are left. */
#endif

static Py_ssize_t slot_of(PyObject *locals, Py_ssize_t i, int *holds_cell)
{
    PyObject *pair = PyTuple_GET_ITEM(locals, i);
    *holds_cell = PyTuple_GET_ITEM(pair, 1) == Py_True;
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(pair, 0));
}

/* Return `count` cells, the first of which have the variables that `Graph.locals` lists. */
PyObject *load_locals(PyObject *object, PyObject *locals, Py_ssize_t count)
{
    PyFrameObject *frame = (PyFrameObject *)object;
    PyObject *cells = PyList_New(count);
    for (Py_ssize_t i = 0; cells && i < count; i++) {
        int holds_cell = 0, is_local = i < PyTuple_GET_SIZE(locals);
        PyObject *value = is_local ? get_slot(frame, slot_of(locals, i, &holds_cell)) : NULL;
        PyObject *cell =
            holds_cell && value && PyCell_Check(value) ? Py_NewRef(value) : PyCell_New(value);
        if (cell)
            PyList_SET_ITEM(cells, i, cell);
        else
            Py_CLEAR(cells);
    }
    return cells;
}

void store_locals(PyObject *object, PyObject *locals, PyObject *cells)
{
    PyFrameObject *frame = (PyFrameObject *)object;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(locals); i++) {
        int holds_cell;
        Py_ssize_t slot = slot_of(locals, i, &holds_cell);
        PyObject *value = PyCell_GET(PyList_GET_ITEM(cells, i));
        if (!holds_cell && value != get_slot(frame, slot))
            set_slot(frame, slot, value);
    }
}

PyObject *read_locals(PyObject *module, PyObject *args)
{
    PyObject *frame, *locals;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O!O!n", &PyFrame_Type, &frame, &PyTuple_Type, &locals, &count))
        return NULL;
    return load_locals(frame, locals, count);
}

PyObject *write_locals(PyObject *module, PyObject *args)
{
    PyObject *frame, *locals, *cells;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyFrame_Type, &frame, &PyTuple_Type, &locals,
                          &PyList_Type, &cells))
        return NULL;
    store_locals(frame, locals, cells);
    Py_RETURN_NONE;
}

/* Have a traceback show another instruction of a frame that is about to get an exception. The
 * interpreter finds the handler from a pointer of its own, and then sets this one again. */
void blame(PyFrameObject *frame, int offset)
{
    move_instruction(frame, offset - PyFrame_GetLasti(frame));
}

PyObject *blame_instruction(PyObject *module, PyObject *args)
{
    PyFrameObject *frame;
    int offset;
    if (!PyArg_ParseTuple(args, "O!i", &PyFrame_Type, &frame, &offset))
        return NULL;
    blame(frame, offset);
    Py_RETURN_NONE;
}
