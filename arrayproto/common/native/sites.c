/* The constants through which rewritten code passes whatever it is about to call. */
#include "boundary.h"
#include <structmember.h>

enum { CALLEE, METHOD, CONTAINER, RESULT }; /* This is `Role`. */

/* A call from C costs more than the interpreter's own. So after this many with no array in or out,
 * a site whose guard sees none either leaves the call to the interpreter. */
#define QUIET_CALLS 256

/* Return a crossing for `value` if `callee` needs one, and otherwise `value` itself. */
static inline PyObject *crossing_if(Site *site, PyObject *callee, PyObject *value, PyObject *name)
{
    int answer = crosses(callee);
    return answer > 0 ? new_crossing(site, value, name) : answer ? NULL : Py_NewRef(value);
}

/* Do the same for a method of the owner's class, and remember a class that needs no crossing. */
static PyObject *crossing_if_method(Site *site, PyObject *method, PyObject *owner, PyObject *name)
{
    unsigned int version = Py_TYPE(owner)->tp_version_tag;
    PyObject *result = crossing_if(site, method, owner, name);
    if (result == owner)
        site->version = version;
    return result;
}

/* The interpreter's own look-up of a method is quickest, so it is left to happen where it can. */
static PyObject *at_method(Site *site, PyObject *owner)
{
    PyTypeObject *type = Py_TYPE(owner);
    bool is_repeatable = false;
    if (type == &PyModule_Type) {
        is_repeatable = PyDict_GetItem(PyModule_GetDict(owner), site->name) != NULL;
    } else if (type->tp_getattro == PyObject_GenericGetAttr) {
        PyObject *method = _PyType_Lookup(type, site->name);
        if (method && PyType_HasFeature(Py_TYPE(method), Py_TPFLAGS_METHOD_DESCRIPTOR))
            return crossing_if_method(site, method, owner, site->name);
        is_repeatable = method == NULL;
    }
    PyObject *found = PyObject_GetAttr(owner, site->name), *result = NULL;
    int answer = found ? Py_TYPE(found)->tp_call ? crosses(found) : 0 : -1;
    if (answer > 0)
        result = new_crossing(site, found, NULL);
    else if (answer == 0)
        result = is_repeatable ? Py_NewRef(owner) : new_holder(found);
    if (answer == 0 && site->quiet_calls < QUIET_CALLS)
        site->quiet_calls++;
    Py_XDECREF(found);
    return result;
}

static inline PyObject *at_container(Site *site, PyObject *container)
{
    PyObject *method =
        PyArray_CheckExact(container) ? NULL : _PyType_Lookup(Py_TYPE(container), site->name);
    return method ? crossing_if_method(site, method, container, NULL) : Py_NewRef(container);
}

static PyObject *at_result(PyObject *value)
{
    PyFrameObject *frame = PyEval_GetFrame(), *caller = frame ? PyFrame_GetBack(frame) : NULL;
    PyObject *globals = caller ? PyFrame_GetGlobals(caller) : NULL;
    int needs = needs_in(globals);
    Py_XDECREF(globals);
    Py_XDECREF(caller);
    if (needs < 0 || !(needs & NDARRAYS))
        return needs < 0 ? NULL : Py_NewRef(value);
    conversions++;
    return call_unseen(linked.handed_over, value);
}

/* Return what tells one callee of a site from another. */
static inline void *callee_of(Site *site, PyObject *value)
{
    if (site->role == CALLEE)
        return PyMethod_Check(value) ? PyMethod_GET_FUNCTION(value) : value;
    bool is_namespace = PyModule_CheckExact(value) || PyType_Check(value);
    return is_namespace ? (void *)value : Py_TYPE(value);
}

Py_NO_INLINE static PyObject *apply(Site *site, PyObject *const *args, Py_ssize_t count)
{
    PyObject *value = args[0];
    if (site->role == RESULT)
        return has_ours(value) ? at_result(value) : Py_NewRef(value);
    if (!PyList_GET_SIZE(linked.openers))
        return Py_NewRef(value);
    if (site->role == CONTAINER)
        return at_container(site, value);
    if (site->callee != callee_of(site, value)) {
        site->callee = callee_of(site, value);
        site->quiet_calls = 0;
    }
    if (site->quiet_calls >= QUIET_CALLS && site->is_guarded) {
        while (count > 1 && !has_ours(args[count - 1]))
            count--;
        if (count == 1)
            return Py_NewRef(value);
    }
    if (site->role == METHOD)
        return at_method(site, value);
    PyObject *result =
        Py_TYPE(value)->tp_call ? crossing_if(site, value, value, NULL) : Py_NewRef(value);
    if (result == value && site->quiet_calls < QUIET_CALLS)
        site->quiet_calls++;
    return result;
}

/* The commonest cases end here, where no register has to be saved. */
static inline PyObject *apply_quickly(Site *site, PyObject *const *args, Py_ssize_t count)
{
    PyObject *value = args[0];
    if (site->role == RESULT ? !crossings_under_way || is_scalar(value)
                             : site->version && site->version == Py_TYPE(value)->tp_version_tag)
        return Py_NewRef(value);
    if (site->quiet_calls < QUIET_CALLS || !site->is_guarded ||
        site->callee != callee_of(site, value))
        return apply(site, args, count);
    for (Py_ssize_t i = 1; i < count; i++)
        if (!is_scalar(args[i]))
            return apply(site, args, count);
    return Py_NewRef(value);
}

/* Indexing is the quickest way for bytecode to reach C with one value. */
static PyObject *site_index(PyObject *self, PyObject *value)
{
    return apply_quickly((Site *)self, &value, 1);
}

/* With several it is a method of this kind, for which `__call__` would be too general. */
static PyObject *site_guard(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "a site is applied to a value");
    return apply_quickly((Site *)self, args, count);
}

static PyObject *site_new(PyTypeObject *type, PyObject *args, PyObject *options)
{
    int role, is_guarded;
    PyObject *name;
    bool is_parsed = PyArg_ParseTuple(args, "iUp:Site", &role, &name, &is_guarded);
    Site *self = is_parsed ? (Site *)type->tp_alloc(type, 0) : NULL;
    if (self) {
        self->role = role;
        self->is_guarded = is_guarded;
        self->name = Py_NewRef(name);
        PyUnicode_InternInPlace(&self->name);
    }
    return (PyObject *)self;
}

static void site_dealloc(Site *self)
{
    Py_DECREF(self->name);
    Py_TYPE(self)->tp_free(self);
}

static PyMappingMethods mapping = {.mp_subscript = site_index};
static PyMethodDef methods[] = {
    {"guard", (PyCFunction)(void (*)(void))site_guard, METH_FASTCALL, NULL},
    {NULL},
};
static PyMemberDef members[] = {
    {"role", T_INT, offsetof(Site, role), READONLY, NULL},
    {"name", T_OBJECT, offsetof(Site, name), READONLY, NULL},
    {"is_guarded", T_BOOL, offsetof(Site, is_guarded), READONLY, NULL},
    {NULL},
};

PyTypeObject SiteType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrayproto.common._native.Site",
    .tp_basicsize = sizeof(Site),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = site_new,
    .tp_dealloc = (destructor)site_dealloc,
    .tp_as_mapping = &mapping,
    .tp_methods = methods,
    .tp_members = members,
};
