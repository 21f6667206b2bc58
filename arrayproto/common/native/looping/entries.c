/* The way into a compiled loop. If its code runs from there to the loop's end, no Python code does,
 * and so even a short loop gains. `frontend/loops/tiers.py` serves all other cases. */
#include "looping.h"

/* The fields of a `Shortcut`. */
enum { IMAGE, ENTRY, ADDRESS, FUEL, LOCALS, CELL_COUNT, CURSOR, ENDINGS, COST, DEVICE };

/* A variable often has another type in the first iteration, as a sum that starts from 0 does. */
#define MOST_MISSES 2

#define DECODING_COST 120 /* Python takes so much fuel to see what a `zip` runs over. */

static int is_unset(PyObject *variable)
{
    PyObject *value;
    if (PyContextVar_Get(variable, NULL, &value) < 0)
        return -1;
    int is_set = value ? PyObject_IsTrue(value) : 0;
    Py_XDECREF(value);
    return is_set < 0 ? -1 : !is_set;
}

/* Compiled code takes no instance of a user's subclass, so overrides for those do not matter. */
static int lacks_overrides(void)
{
    int status = 0;
    for (Py_ssize_t i = 0; !status && i < PyList_GET_SIZE(linked.overridden_types); i++)
        for (int at = 0; !status && at < PyList_GET_SIZE(linked.loop_prototypes); at++)
            status = PyObject_IsInstance(PyList_GET_ITEM(linked.loop_prototypes, at),
                                         PyList_GET_ITEM(linked.overridden_types, i));
    return status < 0 ? -1 : !status;
}

/* A debugger or a coverage tool has to see each line, and `grad` and overrides each operation. */
static int may_enter(void)
{
    if (PyThreadState_Get()->c_tracefunc)
        return 0;
    int status = comes_to(setting(names.compile_loops), Py_True);
    status = status == 1 ? lacks_overrides() : status;
    for (int tool = 0; status == 1 && linked.get_tool != Py_None && tool < 2; tool++)
        status = comes_to(PyObject_CallFunction(linked.get_tool, "i", tool), Py_None);
    return status == 1 ? is_unset(linked.enclosing_grads) : status;
}

PyObject *may_enter_loops(PyObject *module, PyObject *unused)
{
    int status = may_enter();
    return status < 0 ? NULL : PyBool_FromLong(status);
}

static PyObject *cell_at(PyObject *cells, PyObject *number)
{
    return PyList_GET_ITEM(cells, PyLong_AsSsize_t(number));
}

static int set_cursor(Watcher *watcher, PyObject *cells, PyObject *numbers)
{
    watcher->site->balance -= watcher->sequences ? 0 : DECODING_COST;
    if (watcher->sequences == NULL &&
        !(watcher->sequences = PyObject_CallFunction(linked.sequences_of, "[O]ni",
                                                     watcher->iterator, watcher->position, 1)))
        return -1;
    PyObject *position = PyLong_FromSsize_t(watcher->position);
    if (position == NULL)
        return -1;
    PyCell_Set(cell_at(cells, PyTuple_GET_ITEM(numbers, 0)), watcher->sequences);
    PyCell_Set(cell_at(cells, PyTuple_GET_ITEM(numbers, 1)), position);
    Py_DECREF(position);
    return 0;
}

/* Return how the loop has ended, or `MISS` if Python has to go on from the outcome. */
static PyObject *ending_of(LoopSite *site, PyObject *shortcut, PyObject *cells, PyObject *outcome)
{
    PyObject *how =
        PyDict_GetItem(PyTuple_GET_ITEM(shortcut, ENDINGS), PyTuple_GET_ITEM(outcome, 0));
    long long most = (long long)limit_named(names.MOST_LOOP_DEBT);
    long long balance = site->balance + PyLong_AsLongLong(PyTuple_GET_ITEM(outcome, 1)) -
                        PyLong_AsLongLong(PyTuple_GET_ITEM(shortcut, COST)) * (site->misses + 1);
    site->misses = 0;
    if (how == NULL || balance < -most)
        return MISS;
    site->balance = Py_MIN(balance, most);
    return PyLong_CheckExact(how) ? PyTuple_Pack(1, PyCell_GET(cell_at(cells, how)))
                                  : Py_NewRef(how);
}

static PyObject *ask_python(LoopSite *site, PyObject *frame, PyObject *watcher, PyObject *begun)
{
    PyObject *args[] = {(PyObject *)site, frame, watcher, begun};
    return PyObject_Vectorcall(linked.at_hot_loop, args, 4, NULL);
}

static PyObject *run_shortcut_with(LoopSite *site, PyObject *shortcut, PyObject *frame,
                                   PyObject *watcher, PyObject *cells)
{
    if (watcher != Py_None &&
        set_cursor((Watcher *)watcher, cells, PyTuple_GET_ITEM(shortcut, CURSOR)) < 0)
        return NULL;
    PyObject *args[] = {PyTuple_GET_ITEM(shortcut, IMAGE),
                        PyTuple_GET_ITEM(shortcut, ENTRY),
                        cells,
                        PyEval_GetGlobals(),
                        linked.loop_prototypes,
                        PyTuple_GET_ITEM(shortcut, ADDRESS),
                        PyTuple_GET_ITEM(shortcut, FUEL)};
    PyObject *outcome = run_loop(NULL, args, 7), *how;
    store_locals(frame, PyTuple_GET_ITEM(shortcut, LOCALS), cells);
    if (outcome == NULL)
        return NULL;
    if (PyTuple_GET_SIZE(outcome) == 2) {
        how = site->misses++ < MOST_MISSES ? Py_NewRef(Py_True)
                                           : ask_python(site, frame, watcher, Py_None);
    } else if ((how = ending_of(site, shortcut, cells, outcome)) == MISS) {
        PyObject *begun = PyTuple_Pack(3, shortcut, cells, outcome);
        how = begun ? ask_python(site, frame, watcher, begun) : NULL;
        Py_XDECREF(begun);
    }
    Py_DECREF(outcome);
    return how;
}

static int has_device(PyObject *expected)
{
    PyObject *device = setting(names.device);
    int status = device ? PyObject_RichCompareBool(device, expected, Py_EQ) : -1;
    Py_XDECREF(device);
    return status;
}

/* Return True if the interpreter is to go on, or else how compiled code has left the loop. */
PyObject *enter_loop(LoopSite *site, PyObject *frame, PyObject *watcher)
{
    PyObject *shortcut = Py_XNewRef(site->shortcut), *how = NULL;
    int status = shortcut && shortcut != Py_None && !is_profiled() ? may_enter() : 0;
    if (status == 1 && PyTuple_GET_ITEM(shortcut, DEVICE) != Py_None)
        status = has_device(PyTuple_GET_ITEM(shortcut, DEVICE));
    if (status == 1) {
        Py_ssize_t count = PyLong_AsSsize_t(PyTuple_GET_ITEM(shortcut, CELL_COUNT));
        PyObject *cells = load_locals(frame, PyTuple_GET_ITEM(shortcut, LOCALS), count);
        how = cells ? run_shortcut_with(site, shortcut, frame, watcher, cells) : NULL;
        Py_XDECREF(cells);
    } else if (status == 0) {
        how = ask_python(site, frame, watcher, Py_None);
    }
    Py_XDECREF(shortcut);
    return how;
}
