/* The sites in rewritten code, and calls into libraries with no frame of ours in between.
 * `frontend/boundary/sites.py` is the reference. */
#include "native.h"
#include <structmember.h>

enum { CALLEE, METHOD, CONTAINER, RESULT }; /* This is `Role`. */

typedef struct {
    PyObject_HEAD
    PyObject *name;
    int role;
} Site;

/* It stands for `target`, or with a name for that method, until the call has been made. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *target, *name;
    bool crosses;
} Crossing;

static Py_ssize_t crossings_under_way;

/* Call Python where debuggers and profilers of the user's code do not see it. */
static PyObject *call_unseen(PyObject *function, PyObject *argument)
{
    PyThreadState *thread = PyThreadState_Get();
    PyThreadState_EnterTracing(thread);
    PyObject *result = PyObject_CallOneArg(function, argument);
    PyThreadState_LeaveTracing(thread);
    return result;
}

/* Verdicts are kept under weak references, since a dead key's address may be used again. */
#define VERDICTS 4096
#define PROBES 4
#define ASK_THE_INSTANCE 2
static struct Verdict {
    PyWeakReference *key;
    int crosses;
} verdicts[VERDICTS + PROBES];

static inline struct Verdict *first_probe(PyObject *key)
{
    return verdicts + (((uint64_t)(uintptr_t)key * 0x9E3779B97F4A7C15u) >> 40) % VERDICTS;
}

/* Closures of one code share a verdict, unless a decorator has made one pass for another. */
static inline PyObject *key_of(PyObject *subject)
{
    PyObject *attributes = PyFunction_Check(subject) ? ((PyFunctionObject *)subject)->func_dict : 0;
    bool is_bare = PyFunction_Check(subject) && !(attributes && PyDict_GET_SIZE(attributes));
    return is_bare ? PyFunction_GET_CODE(subject) : subject;
}

static int judge(PyObject *subject)
{
    if (!Py_IsInitialized())
        return 0;
    Py_INCREF(subject);
    PyObject *answer = call_unseen(linked.judge, subject);
    int crosses = answer == Py_None ? ASK_THE_INSTANCE : answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    /* Judging may have given a function new code, and so a new key. */
    PyObject *reference = crosses < 0 ? NULL : PyWeakref_NewRef(key_of(subject), NULL);
    if (reference) {
        struct Verdict *place = first_probe(key_of(subject));
        for (int i = 1; i < PROBES && place->key && place->key->wr_object != Py_None; i++)
            place++;
        place->crosses = crosses;
        Py_XSETREF(place->key, (PyWeakReference *)reference);
    }
    Py_DECREF(subject);
    return reference ? crosses : -1;
}

static inline int verdict_on(PyObject *subject)
{
    PyObject *key = key_of(subject);
    struct Verdict *place = first_probe(key);
    for (int i = 0; i < PROBES && place[i].key; i++)
        if (place[i].key->wr_object == key)
            return place[i].crosses;
    return judge(subject);
}

/* Do as `sites._crosses` does. Return -1 for an error. */
static int crosses(PyObject *callee)
{
    PyObject *subject = (PyObject *)Py_TYPE(callee);
    if (PyFunction_Check(callee) || PyType_Check(callee)) {
        subject = callee;
    } else if (PyMethod_Check(callee)) {
        return crosses(PyMethod_GET_FUNCTION(callee));
    } else if (subject == (PyObject *)&PyMethodDescr_Type ||
               subject == (PyObject *)&PyWrapperDescr_Type) {
        subject = (PyObject *)PyDescr_TYPE(callee);
    } else if (subject == (PyObject *)&PyCFunction_Type || subject == (PyObject *)&PyCMethod_Type) {
        PyObject *owner = PyCFunction_GET_SELF(callee);
        subject = !owner || PyModule_Check(owner) ? callee
                  : PyType_Check(owner)           ? owner
                                                  : (PyObject *)Py_TYPE(owner);
    } else if (subject == linked.partial) {
        PyObject *function = PyObject_GetAttr(callee, names.func);
        int answer = function ? crosses(function) : -1;
        Py_XDECREF(function);
        return answer;
    }
    int answer = verdict_on(subject);
    return answer == ASK_THE_INSTANCE && subject != callee ? verdict_on(callee) : answer;
}

/* Only so many items are looked at, or a long list would slow down each call that passes it. */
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
        for (Py_ssize_t at = 0, i = 0; i < ITEMS_SEARCHED && PyDict_Next(value, &at, NULL, &item); i++)
            if (search(item, test, levels - 1))
                return true;
        return false;
    }
    Py_ssize_t count = Py_MIN(PySequence_Fast_GET_SIZE(value), ITEMS_SEARCHED);
    for (Py_ssize_t i = 0; i < count; i++)
        if (search(PySequence_Fast_GET_ITEM(value, i), test, levels - 1))
            return true;
    return false;
}

/* The arguments have a free place before them, which a method needs for its object. */
static PyObject *call_target(Crossing *self, PyObject **args, Py_ssize_t count, PyObject *keys)
{
    PyObject *result, *before = args[-1];
    crossings_under_way++;
    if (self->name == names.__getitem__) {
        result = PyObject_GetItem(self->target, args[0]);
    } else if (self->name == names.__setitem__) {
        result = PyObject_SetItem(self->target, args[0], args[1]) < 0 ? NULL : Py_NewRef(Py_None);
    } else if (self->name) {
        args[-1] = self->target;
        result = PyObject_VectorcallMethod(self->name, args - 1, count + 1, keys);
        args[-1] = before;
    } else {
        result = PyObject_Vectorcall(self->target, args, count | PY_VECTORCALL_ARGUMENTS_OFFSET, keys);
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
    PyObject *values = PyTuple_New(total);
    for (Py_ssize_t i = 0; values && i < total; i++)
        PyTuple_SET_ITEM(values, i, Py_NewRef(args[i]));
    PyObject *visit = values ? call_unseen(linked.begin_visit, values) : NULL;
    Py_XDECREF(values);
    return visit;
}

static PyObject *call_with_copies(Crossing *self, PyObject *const *args, Py_ssize_t count,
                                  PyObject *keys)
{
    Py_ssize_t total = count + count_of(keys);
    PyObject **copies = PyMem_Calloc(total + 1, sizeof *copies);
    if (copies == NULL)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < total; i++)
        copies[i + 1] = args[i];
    PyObject *result = call_target(self, copies + 1, count, keys);
    PyMem_Free(copies);
    return result;
}

static PyObject *cross(PyObject *crossing, PyObject *const *args, size_t flags, PyObject *keys)
{
    Crossing *self = (Crossing *)crossing;
    Py_ssize_t count = PyVectorcall_NARGS(flags), total = count + count_of(keys), at = 0;
    while (at < total && !search(args[at], is_ours, LEVELS_SEARCHED))
        at++;
    if (at == total || !Py_IsInitialized()) {
        PyObject *result = flags & PY_VECTORCALL_ARGUMENTS_OFFSET
                               ? call_target(self, (PyObject **)args, count, keys)
                               : call_with_copies(self, args, count, keys);
        if (result == NULL || !search(result, is_large_ndarray, 2) || !Py_IsInitialized())
            return result;
        PyObject *visit = begin_visit(NULL, 0);
        if (visit == NULL)
            Py_DECREF(result);
        return visit ? end_visit(visit, result) : NULL;
    }
    PyObject *visit = begin_visit(args, total);
    PyObject *plain = visit ? PyObject_GetAttr(visit, names.arguments) : NULL;
    if (plain == NULL) {
        Py_XDECREF(visit);
        return NULL;
    }
    PyObject *result = call_with_copies(self, PySequence_Fast_ITEMS(plain), count, keys);
    Py_DECREF(plain);
    return end_visit(visit, result);
}

#define SPARE_CROSSINGS 8
static Crossing *spare[SPARE_CROSSINGS];
static int spare_count;

static PyObject *new_crossing(PyObject *target, PyObject *name, bool crosses)
{
    Crossing *self = spare_count ? (Crossing *)PyObject_Init((PyObject *)spare[--spare_count], &CrossingType)
                                 : PyObject_New(Crossing, &CrossingType);
    if (self) {
        self->call = cross;
        self->target = Py_NewRef(target);
        self->name = name; /* A site is never freed, and so neither is its name. */
        self->crosses = crosses;
    }
    return (PyObject *)self;
}

static void crossing_dealloc(Crossing *self)
{
    Py_DECREF(self->target);
    if (spare_count < SPARE_CROSSINGS)
        spare[spare_count++] = self;
    else
        PyObject_Free(self);
}

/* The code goes on to look up the method that its site has already found. */
static PyObject *crossing_getattr(Crossing *self, PyObject *name)
{
    return Py_NewRef(self->crosses ? (PyObject *)self : self->target);
}

static PyObject *crossing_getitem(Crossing *self, PyObject *key)
{
    self->name = names.__getitem__;
    return cross((PyObject *)self, (PyObject *[]){NULL, key} + 1, 1 | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
}

static int crossing_setitem(Crossing *self, PyObject *key, PyObject *value)
{
    self->name = names.__setitem__;
    PyObject *args[] = {NULL, key, value};
    PyObject *result = cross((PyObject *)self, args + 1, 2 | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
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

/* Return `value` as it is unless `callee` crosses. */
static inline PyObject *crossing_if(PyObject *callee, PyObject *value, PyObject *name)
{
    int answer = crosses(callee);
    return answer > 0 ? new_crossing(value, name, true) : answer ? NULL : Py_NewRef(value);
}

/* The interpreter's own look-up of a method is quickest, so it is left to happen where it can. */
static PyObject *at_method(PyObject *owner, PyObject *name)
{
    PyTypeObject *type = Py_TYPE(owner);
    PyObject *found = NULL;
    if (type == &PyModule_Type) {
        if ((found = PyDict_GetItemWithError(PyModule_GetDict(owner), name)) && PyCallable_Check(found))
            Py_INCREF(found);
        else
            found = NULL;
    } else if (type->tp_getattro == PyObject_GenericGetAttr) {
        PyObject *method = _PyType_Lookup(type, name);
        if (method && PyType_HasFeature(Py_TYPE(method), Py_TPFLAGS_METHOD_DESCRIPTOR))
            return crossing_if(method, owner, name);
    }
    bool is_repeatable = found != NULL;
    if (!found && !(found = PyObject_GetAttr(owner, name)))
        return NULL;
    int answer = PyCallable_Check(found) ? crosses(found) : 0;
    PyObject *result = answer < 0                 ? NULL
                       : !answer && is_repeatable ? Py_NewRef(owner)
                                                  : new_crossing(found, NULL, answer);
    Py_DECREF(found);
    return result;
}

static PyObject *at_container(PyObject *container, PyObject *name)
{
    PyTypeObject *type = Py_TYPE(container);
    bool is_usual = type->tp_iter == array_iter || type == &PyList_Type || type == &PyDict_Type ||
                    type == &PyArray_Type || type == &PyTuple_Type;
    PyObject *method = is_usual ? NULL : _PyType_Lookup(type, name);
    return method ? crossing_if(method, container, NULL) : Py_NewRef(container);
}

static PyObject *at_result(PyObject *value)
{
    if (!crossings_under_way || !search(value, is_ours, 2))
        return Py_NewRef(value);
    PyFrameObject *frame = PyEval_GetFrame(), *caller = frame ? PyFrame_GetBack(frame) : NULL;
    PyObject *globals = caller ? PyFrame_GetGlobals(caller) : NULL;
    int needs = needs_in(globals);
    Py_XDECREF(globals);
    Py_XDECREF(caller);
    if (needs < 0)
        return NULL;
    return needs & NDARRAYS ? call_unseen(linked.handed_over, value) : Py_NewRef(value);
}

static PyObject *site_matmul(PyObject *left, PyObject *value)
{
    if (!Py_IS_TYPE(left, &SiteType))
        Py_RETURN_NOTIMPLEMENTED;
    Site *self = (Site *)left;
    if (!PyList_GET_SIZE(linked.openers))
        return Py_NewRef(value);
    switch (self->role) {
    case CALLEE:
        return Py_TYPE(value)->tp_call ? crossing_if(value, value, NULL) : Py_NewRef(value);
    case METHOD:
        return at_method(value, self->name);
    case CONTAINER:
        return at_container(value, self->name);
    default:
        return at_result(value);
    }
}

static PyObject *site_new(PyTypeObject *type, PyObject *args, PyObject *options)
{
    int role;
    PyObject *name;
    Site *self = PyArg_ParseTuple(args, "iU:Site", &role, &name) ? PyObject_New(Site, type) : NULL;
    if (self) {
        self->role = role;
        self->name = Py_NewRef(name);
        PyUnicode_InternInPlace(&self->name);
    }
    return (PyObject *)self;
}

static PyNumberMethods site_operators = {.nb_matrix_multiply = site_matmul};
static PyMemberDef site_members[] = {
    {"role", T_INT, offsetof(Site, role), READONLY, NULL},
    {"name", T_OBJECT, offsetof(Site, name), READONLY, NULL},
    {NULL},
};

PyTypeObject SiteType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrayproto.common._native.Site",
    .tp_basicsize = sizeof(Site),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = site_new,
    .tp_as_number = &site_operators,
    .tp_members = site_members,
};
