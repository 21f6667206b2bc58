/* The site of a loop, which the interpreter passes at the top of each iteration. It adds up the
 * loop's time, and tries to enter compiled code once that reaches a threshold. */
#include "../graph.h"
#include "../tape.h"
#include "../workers.h"
#include "looping.h"
#include <math.h>
#include <structmember.h>

/* In each `PERIOD` of iterations, the first few are timed. The quickest of them stands for the
 * rest, since the time between two ticks may have been spent outside the loop. */
#define PERIOD 64
#define TIMED 4

/* How compiled code has left a loop of this thread, until that loop's `else` clause has asked. It
 * is a tuple with what the function returns, None after a `break`, or a `StopIteration`. Raised
 * from an iterator, that would only end the loop. */
static _Thread_local struct {
    LoopSite *site;
    PyObject *how, *result;
    int instruction; /* It is the one to blame for such an exception. */
} ending;

static inline bool is_watched(LoopSite *site)
{
    return (site->threshold < INFINITY || is_profiled()) && PyList_GET_SIZE(linked.openers);
}

static Py_NO_INLINE int enter(LoopSite *site, PyObject *watcher)
{
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    if (frame == NULL)
        return 1;
    PyObject *how = enter_loop(site, frame, watcher);
    if (how == Py_True)
        site->last_time = clock_seconds();
    if (how == NULL && watcher != Py_None && PyErr_ExceptionMatches(PyExc_StopIteration)) {
        how = take_error();
        ending.instruction = PyFrame_GetLasti((PyFrameObject *)frame);
    }
    if (how == NULL || PyBool_Check(how))
        return comes_to(how, Py_True);
    ending.site = site;
    Py_XSETREF(ending.how, how);
    return 0;
}

/* Return 1 if the interpreter goes on, 0 if compiled code has finished the loop, or else -1. */
static inline int tick(LoopSite *site, PyObject *watcher, bool is_first)
{
    Py_ssize_t phase = site->ticks % PERIOD;
    if (phase < TIMED) {
        double now = clock_seconds(), seconds = fmax(now - site->last_time, 0);
        site->first_time = site->ticks ? site->first_time : now;
        site->first_on_tape = site->ticks ? site->first_on_tape : seconds_on_tape;
        site->last_time = now;
        double reading = linked.meter ? PyFloat_AS_DOUBLE(((Meter *)linked.meter)->reading) : 0;
        if (phase && !is_first && (phase == 1 || seconds < site->quickest)) {
            double on_tape = fmin(seconds_on_tape - site->last_on_tape, seconds);
            site->quickest = seconds;
            /* The graph is not timed, so an iteration that uses it counts as half fused. */
            site->quickest_fused = fmax(on_tape, reading == site->last_reading ? 0 : seconds / 2);
        }
        /* An earlier pace stands until all are timed, or one stall would decide a forecast. */
        if (phase == TIMED - 1 || site->ticks < PERIOD) {
            site->pace = site->quickest;
            site->fused_pace = site->quickest_fused;
        }
        site->last_on_tape = seconds_on_tape;
        site->last_reading = reading;
    }
    site->ticks += !is_first || phase == 0;
    site->heat += is_first ? 0 : site->pace;
    site->fused_heat += is_first ? 0 : site->fused_pace;
    bool is_due = site->heat >= site->threshold || (phase == TIMED && is_profiled());
    return is_due ? enter(site, watcher) : 1;
}

static PyObject *watcher_next(Watcher *self)
{
    if (is_watched(self->site) && tick(self->site, (PyObject *)self, self->position == 0) != 1)
        return NULL;
    self->position++;
    return Py_TYPE(self->iterator)->tp_iternext(self->iterator);
}

static int watcher_traverse(Watcher *self, visitproc visit, void *arg)
{
    Py_VISIT(self->iterator);
    Py_VISIT(self->sequences);
    return 0;
}

static void watcher_dealloc(Watcher *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->site);
    Py_XDECREF(self->iterator);
    Py_XDECREF(self->sequences);
    PyObject_GC_Del(self);
}

static PyMemberDef watcher_members[] = {
    {"iterator", T_OBJECT, offsetof(Watcher, iterator), 0, NULL},
    {"sequences", T_OBJECT, offsetof(Watcher, sequences), 0, NULL},
    {"position", T_PYSSIZET, offsetof(Watcher, position), 0, NULL},
    {NULL},
};

PyTypeObject WatcherType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrayproto.common._native.Watcher",
    .tp_basicsize = sizeof(Watcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)watcher_dealloc,
    .tp_traverse = (traverseproc)watcher_traverse,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)watcher_next,
    .tp_members = watcher_members,
};

/* This is `for x in site[iterable]`. */
static PyObject *watch(LoopSite *site, PyObject *iterable)
{
    if (!is_watched(site))
        return Py_NewRef(iterable);
    PyObject *iterator = PyObject_GetIter(iterable);
    Watcher *watcher = iterator ? (Watcher *)PyType_GenericAlloc(&WatcherType, 0) : NULL;
    if (watcher == NULL) {
        Py_XDECREF(iterator);
        return NULL;
    }
    watcher->site = (LoopSite *)Py_NewRef(site);
    watcher->iterator = iterator;
    bool is_tuple = PyTuple_CheckExact(iterable) && PyTuple_GET_SIZE(iterable) &&
                    PyTuple_GET_ITEM(iterable, 0) != (PyObject *)&PyZip_Type;
    if (PyRange_Check(iterable) || PyList_CheckExact(iterable) || is_tuple ||
        PyArray_CheckExact(iterable) || (is_ours(iterable) && Py_IS_TYPE(iterator, IteratorType)))
        watcher->sequences = Py_NewRef(iterable);
    site->length = 0;
    if (site->ticks == 0 && watcher->sequences && (site->length = PyObject_Size(iterable)) < 0)
        PyErr_Clear(); /* A range can be longer than any container. */
    return (PyObject *)watcher;
}

/* This is `while +site and test`. */
static PyObject *goes_on(LoopSite *site)
{
    int status = is_watched(site) ? tick(site, Py_None, false) : 1;
    return status < 0 ? NULL : Py_NewRef(status ? Py_True : Py_False);
}

static PyObject *take_ending(void)
{
    PyObject *how = ending.how;
    ending.site = NULL;
    ending.how = NULL;
    return how;
}

/* This is `if -site: return ~site`, which also raises a `StopIteration` from the loop's body. */
static PyObject *has_returned(LoopSite *site)
{
    if (ending.site != site || ending.how == Py_None)
        Py_RETURN_FALSE;
    PyObject *how = take_ending();
    if (!PyTuple_CheckExact(how)) {
        blame(PyEval_GetFrame(), ending.instruction);
        PyErr_Restore(Py_NewRef(Py_TYPE(how)), how, PyException_GetTraceback(how));
        return NULL;
    }
    PyObject *result = PyTuple_GET_ITEM(how, 0);
    Py_XSETREF(ending.result, result == Py_None ? NULL : Py_NewRef(result));
    Py_DECREF(how);
    Py_RETURN_TRUE;
}

/* This is that result. In `if not ~site`, it is True after a `break`, and otherwise None. */
static PyObject *result_or_break(LoopSite *site)
{
    if (ending.site == site)
        return comes_to(take_ending(), Py_None) ? Py_NewRef(Py_True) : Py_NewRef(Py_None);
    PyObject *result = ending.result;
    ending.result = NULL;
    return result ? result : Py_NewRef(Py_None);
}

static PyObject *age_on_tape_of(LoopSite *self, void *closure)
{
    return PyFloat_FromDouble(seconds_on_tape - self->first_on_tape);
}

static PyObject *age_of(LoopSite *site, void *closure)
{
    return PyFloat_FromDouble(clock_seconds() - site->first_time);
}

static PyObject *site_new(PyTypeObject *type, PyObject *args, PyObject *options)
{
    PyObject *name;
    bool is_parsed = PyArg_ParseTuple(args, "U:LoopSite", &name);
    LoopSite *self = is_parsed ? (LoopSite *)type->tp_alloc(type, 0) : NULL;
    if (self) {
        self->name = Py_NewRef(name);
        self->threshold = limit_named(names.HOT_LOOP_SECONDS);
    }
    return (PyObject *)self;
}

static void site_dealloc(LoopSite *self)
{
    if (ending.site == self)
        ending.site = NULL;
    Py_DECREF(self->name);
    Py_XDECREF(self->state);
    Py_XDECREF(self->shortcut);
    Py_TYPE(self)->tp_free(self);
}

static PyMappingMethods mapping = {.mp_subscript = (binaryfunc)watch};
static PyNumberMethods number = {
    .nb_positive = (unaryfunc)goes_on,
    .nb_negative = (unaryfunc)has_returned,
    .nb_invert = (unaryfunc)result_or_break,
};
static PyMemberDef members[] = {
    {"name", T_OBJECT, offsetof(LoopSite, name), READONLY, NULL},
    {"state", T_OBJECT, offsetof(LoopSite, state), 0, NULL},
    {"shortcut", T_OBJECT, offsetof(LoopSite, shortcut), 0, NULL},
    {"balance", T_LONGLONG, offsetof(LoopSite, balance), 0, NULL},
    {"heat", T_DOUBLE, offsetof(LoopSite, heat), READONLY, NULL},
    {"fused_heat", T_DOUBLE, offsetof(LoopSite, fused_heat), READONLY, NULL},
    {"pace", T_DOUBLE, offsetof(LoopSite, pace), READONLY, NULL},
    {"ticks", T_PYSSIZET, offsetof(LoopSite, ticks), READONLY, NULL},
    {"length", T_PYSSIZET, offsetof(LoopSite, length), READONLY, NULL},
    {"threshold", T_DOUBLE, offsetof(LoopSite, threshold), 0, NULL},
    {NULL},
};
static PyGetSetDef properties[] = {
    {"age", (getter)age_of, NULL, "The seconds since its first iteration.", NULL},
    {"age_on_tape", (getter)age_on_tape_of, NULL, "How many of those the tape has taken.", NULL},
    {NULL},
};

PyTypeObject LoopSiteType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrayproto.common._native.LoopSite",
    .tp_basicsize = sizeof(LoopSite),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = site_new,
    .tp_dealloc = (destructor)site_dealloc,
    .tp_as_mapping = &mapping,
    .tp_as_number = &number,
    .tp_getset = properties,
    .tp_members = members,
};
