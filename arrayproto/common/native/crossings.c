/* Calls into libraries, with no frame of ours between them and their caller. */
#include "boundary.h"
#include "tape.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Site *site; /* A mere holder has none. */
    PyObject *target, *name;
} Crossing;

Py_ssize_t crossings_under_way, conversions;

/* Call Python where debuggers and profilers of the user's code do not see it. */
PyObject *call_unseen(PyObject *function, PyObject *argument)
{
    PyThreadState *thread = PyThreadState_Get();
    PyThreadState_EnterTracing(thread);
    PyObject *result = PyObject_CallOneArg(function, argument);
    PyThreadState_LeaveTracing(thread);
    return result;
}

/* Only this many items are looked at, or a long list would slow down each call that passes it. */
#define ITEMS_SEARCHED 64
#define LEVELS_SEARCHED 4

static bool is_large_ndarray(PyObject *value)
{
    return PyArray_CheckExact(value) &&
           size_of((PyArrayObject *)value) >= limit_named(names.RETURNED_SIZE);
}

/* Tell whether a value, or something in its lists, tuples and dicts, passes a test. */
static bool search(PyObject *value, bool (*test)(PyObject *), int levels)
{
    const unsigned long sequences = Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS;
    if (!PyType_HasFeature(Py_TYPE(value), sequences | Py_TPFLAGS_DICT_SUBCLASS))
        return test(value);
    if (levels == 0)
        return false;
    if (PyDict_Check(value)) {
        PyObject *item;
        for (Py_ssize_t at = 0, i = 0; i < ITEMS_SEARCHED && PyDict_Next(value, &at, NULL, &item);
             i++)
            if (search(item, test, levels - 1))
                return true;
        return false;
    }
    Py_ssize_t count = Py_MIN(PySequence_Fast_GET_SIZE(value), ITEMS_SEARCHED);
    PyObject **items = PySequence_Fast_ITEMS(value);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_scalar(items[i]) && search(items[i], test, levels - 1))
            return true;
    return false;
}

bool holds_ours(PyObject *value) { return search(value, is_ours, LEVELS_SEARCHED); }

/* The arguments have a free place before them, which a method needs for its object. */
static PyObject *call_target(Crossing *self, PyObject **args, Py_ssize_t count, PyObject *keys)
{
    PyObject *result;
    crossings_under_way++;
    if (self->name == names.__getitem__) {
        result = PyObject_GetItem(self->target, args[0]);
    } else if (self->name == names.__setitem__) {
        result = PyObject_SetItem(self->target, args[0], args[1]) < 0 ? NULL : Py_NewRef(Py_None);
    } else if (self->name) {
        args[-1] = self->target;
        result = PyObject_VectorcallMethod(self->name, args - 1, count + 1, keys);
    } else {
        result =
            PyObject_Vectorcall(self->target, args, count | PY_VECTORCALL_ARGUMENTS_OFFSET, keys);
    }
    crossings_under_way--;
    return result;
}

/* Have Python end a visit. The result goes in a list, whose reference is then our only one. */
static PyObject *end_visit(PyObject *visit, PyObject *result)
{
    PyObject *error = result ? NULL : take_error();
    PyObject *box = result ? Py_BuildValue("[N]", result) : PyList_New(0);
    PyObject *end = box ? PyObject_GetAttr(visit, names.end) : NULL;
    result = end ? call_unseen(end, box) : NULL;
    Py_XDECREF(end);
    Py_XDECREF(box);
    Py_DECREF(visit);
    if (error && result) {
        Py_CLEAR(result);
        PyErr_Restore(Py_NewRef(Py_TYPE(error)), Py_NewRef(error), PyException_GetTraceback(error));
    }
    Py_XDECREF(error);
    return result;
}

static PyObject *begin_visit(PyObject *const *args, Py_ssize_t total)
{
    conversions++;
    PyObject *values = PyTuple_New(total);
    for (Py_ssize_t i = 0; values && i < total; i++)
        PyTuple_SET_ITEM(values, i, Py_NewRef(args[i]));
    PyObject *visit = values ? call_unseen(linked.begin_visit, values) : NULL;
    Py_XDECREF(values);
    return visit;
}

static PyObject *call_in_a_visit(Crossing *self, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keys)
{
    Py_ssize_t total = count + count_of(keys);
    PyObject *visit = begin_visit(args, total);
    PyObject *arguments = visit ? PyObject_GetAttr(visit, names.arguments) : NULL;
    PyObject **plain = arguments ? PyMem_Calloc(total + 1, sizeof *plain) : NULL;
    if (plain == NULL) {
        Py_XDECREF(visit);
        Py_XDECREF(arguments);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    memcpy(plain + 1, PySequence_Fast_ITEMS(arguments), total * sizeof *plain);
    PyObject *result = call_target(self, plain + 1, count, keys);
    PyMem_Free(plain);
    Py_DECREF(arguments);
    return end_visit(visit, result);
}

static bool has_no_storage(PyObject *value)
{
    return is_ours(value) && geometry_of((Array *)value) && ((Array *)value)->storage == Py_None;
}

/* Return the argument that a value stands in for, or NULL if there is none. */
static PyObject *original_of(PyObject *value, PyObject *const *args, PyObject **plain,
                             Py_ssize_t total)
{
    for (Py_ssize_t i = 0; i < total; i++)
        if (value == plain[i] && value != args[i])
            return args[i];
    return NULL;
}

static bool needs_wrapping(PyObject *result, PyObject *const *args, PyObject **plain,
                           Py_ssize_t total)
{
    bool is_sequence = PyTuple_Check(result) || PyList_Check(result);
    Py_ssize_t count = is_sequence ? Py_MIN(PySequence_Fast_GET_SIZE(result), ITEMS_SEARCHED) : 0;
    for (Py_ssize_t i = 0; i < count; i++)
        if (original_of(PySequence_Fast_GET_ITEM(result, i), args, plain, total))
            return true;
    return search(result, is_large_ndarray, 2);
}

/* Small arrays need no preparation, so Python comes in only if the result has to be wrapped. */
static PyObject *call_converting(Crossing *self, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keys)
{
    Py_ssize_t total = count + count_of(keys);
    bool has_arrays = false;
    for (Py_ssize_t i = 0; i < total; i++) {
        bool is_array = has_ours(args[i]);
        if (total > MAX_OPERANDS || (is_array && !has_no_storage(args[i])))
            return call_in_a_visit(self, args, count, keys);
        has_arrays |= is_array;
    }
    if (has_arrays) {
        conversions++;
        flush_tape();
        if (raise_late_error() < 0)
            return NULL;
    }
    PyObject *places[MAX_OPERANDS + 1], **plain = places + 1;
    places[0] = NULL;
    for (Py_ssize_t i = 0; i < total; i++) {
        bool is_array = has_arrays && has_no_storage(args[i]);
        if (is_array)
            expose((Array *)args[i]);
        plain[i] = Py_NewRef(is_array ? ((Array *)args[i])->view : args[i]);
    }
    PyObject *result = call_target(self, plain, count, keys);
    PyObject *original = original_of(result, args, plain, total);
    if (original)
        Py_SETREF(result, Py_NewRef(original));
    /* What is made from an ndarray alone stays plain, since the program may have asked for one. */
    PyObject *owner =
        PyCFunction_Check(self->target) ? PyCFunction_GET_SELF(self->target) : self->target;
    bool is_final = !result || is_scalar(result) ||
                    (!has_arrays && owner && PyArray_Check(owner)) ||
                    !needs_wrapping(result, args, plain, total);
    release_all(plain, total);
    if (is_final || !Py_IsInitialized())
        return result;
    PyObject *visit = begin_visit(args, total);
    if (visit == NULL)
        Py_DECREF(result);
    return visit ? end_visit(visit, result) : NULL;
}

static PyObject *cross(PyObject *crossing, PyObject *const *args, size_t flags, PyObject *keys)
{
    Site *site = ((Crossing *)crossing)->site;
    Py_ssize_t before = conversions;
    PyObject *result = call_converting((Crossing *)crossing, args, PyVectorcall_NARGS(flags), keys);
    if (conversions != before)
        site->quiet_calls = 0;
    else if (site->quiet_calls < INT_MAX)
        site->quiet_calls++;
    return result;
}

PyObject *new_crossing(Site *site, PyObject *target, PyObject *name)
{
    Crossing *self = PyObject_New(Crossing, &CrossingType);
    if (self) {
        self->call = cross;
        self->site = (Site *)Py_XNewRef(site);
        self->target = Py_NewRef(target);
        self->name = name;
    }
    return (PyObject *)self;
}

PyObject *new_holder(PyObject *value) { return new_crossing(NULL, value, NULL); }

static void crossing_dealloc(Crossing *self)
{
    Py_XDECREF(self->site);
    Py_DECREF(self->target);
    PyObject_Free(self);
}

/* The code goes on to look up the method that its site has already found. */
static PyObject *crossing_getattr(Crossing *self, PyObject *name)
{
    return Py_NewRef(self->site ? (PyObject *)self : self->target);
}

static PyObject *crossing_getitem(Crossing *self, PyObject *key)
{
    self->name = names.__getitem__;
    return cross((PyObject *)self, &key, 1, NULL);
}

static int crossing_setitem(Crossing *self, PyObject *key, PyObject *value)
{
    self->name = names.__setitem__;
    PyObject *args[] = {key, value};
    PyObject *result = cross((PyObject *)self, args, 2, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyMappingMethods crossing_mapping = {
    .mp_subscript = (binaryfunc)crossing_getitem,
    .mp_ass_subscript = (objobjargproc)crossing_setitem,
};

PyTypeObject CrossingType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrayproto.common._native.Crossing",
    .tp_basicsize = sizeof(Crossing),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Crossing, call),
    .tp_call = PyVectorcall_Call,
    .tp_getattro = (getattrofunc)crossing_getattr,
    .tp_as_mapping = &crossing_mapping,
    .tp_dealloc = (destructor)crossing_dealloc,
};
