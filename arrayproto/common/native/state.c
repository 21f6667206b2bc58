/* `Slots`, the one layout of all array types, and how arrays are made and freed. */
#include "tape.h"
#include <structmember.h>

PyTypeObject *SlotsType;

/* `accelerate` tells from these counts whether it has missed a wrapper. */
static Py_ssize_t made_in_calls, alive_from_calls;

PyObject *census(PyObject *module, PyObject *unused)
{
    return Py_BuildValue("nn", made_in_calls, alive_from_calls);
}

#define FIELDS(X) X(view) X(storage) X(backend) X(base) X(rounding) X(stored) X(track)

int slots_traverse(PyObject *self, visitproc visit, void *arg)
{
#define VISIT(field) Py_VISIT(((Array *)self)->field);
    FIELDS(VISIT)
    Py_VISIT(Py_TYPE(self));
    return 0;
}

int slots_clear(PyObject *self)
{
    if (((Array *)self)->place_on_tape)
        drop_result((Array *)self);
    PyObject *view = ((Array *)self)->view;
    ((Array *)self)->view = NULL;
    if (view)
        release_view(view);
#define CLEAR(field) Py_CLEAR(((Array *)self)->field);
    FIELDS(CLEAR)
    return 0;
}

void slots_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (((Array *)self)->weak_references)
        PyObject_ClearWeakRefs(self);
    slots_clear(self);
    alive_from_calls -= ((Array *)self)->serial != 0;
    type->tp_free(self);
    Py_DECREF(type);
}

/* This takes over the reference to `view`. */
static PyObject *assemble(PyTypeObject *type, PyObject *backend, PyObject *view, PyObject *storage,
                          PyObject *base)
{
    if (view == NULL)
        return NULL;
    /* Allocating can start a collection, whose finalisers could change the lender of these. */
    Py_INCREF(backend);
    Py_INCREF(storage);
    Py_INCREF(base);
    Array *array = (Array *)type->tp_alloc(type, 0);
    if (array == NULL) {
        release_all((PyObject *[]){backend, view, storage, base}, 4);
        return NULL;
    }
    array->view = view;
    array->storage = storage;
    array->backend = backend;
    array->base = base;
    if (linked.openers && PyList_GET_SIZE(linked.openers)) {
        array->serial = ++made_in_calls;
        alive_from_calls++;
    }
    return (PyObject *)array;
}

PyObject *new_like(Array *prototype, PyObject *view)
{
    return assemble(Py_TYPE(prototype), prototype->backend, view, Py_None, Py_None);
}

PyObject *new_view_of(Array *parent, PyObject *view)
{
    PyObject *base = parent->base == Py_None ? (PyObject *)parent : parent->base;
    if (view && base == (PyObject *)parent && Py_REFCNT(parent->view) == 2 &&
        Py_REFCNT(view) == 1 && PyArray_BASE((PyArrayObject *)view) == parent->view)
        note_sole_owner(parent);
    return assemble(Py_TYPE(parent), parent->backend, view, parent->storage, base);
}

PyObject *new_array(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count < 4 || count > 5 || !PyType_Check(args[0]) ||
        !PyType_IsSubtype((PyTypeObject *)args[0], SlotsType))
        return PyErr_Format(PyExc_TypeError,
                            "expected (array type, backend, view, storage[, base])");
    PyObject *base = count == 5 ? args[4] : Py_None;
    return assemble((PyTypeObject *)args[0], args[1], Py_NewRef(args[2]), args[3], base);
}

/* Python code may do anything with a view, so the tape runs first and the memory is exposed. */
static PyObject *get_view(PyObject *self, void *closure)
{
    flush_tape();
    if (raise_late_error() < 0)
        return NULL;
    expose((Array *)self);
    PyObject *view = ((Array *)self)->view;
    return view ? Py_NewRef(view) : PyErr_Format(PyExc_AttributeError, "_view");
}

static PyObject *get_base(PyObject *self, void *closure)
{
    PyObject *base = ((Array *)self)->base;
    return base ? Py_NewRef(base) : PyErr_Format(PyExc_AttributeError, "_base");
}

static int set_field(PyObject *self, PyObject *value, void *offset)
{
    flush_tape();
    expose((Array *)self);
    Py_XSETREF(*(PyObject **)((char *)self + (size_t)offset), Py_XNewRef(value));
    return 0;
}

static PyGetSetDef guarded_fields[] = {
    {"_view", get_view, set_field, NULL, (void *)offsetof(Array, view)},
    {"_base", get_base, set_field, NULL, (void *)offsetof(Array, base)},
    {NULL},
};

static PyMemberDef members[] = {
#define MEMBER(field) {"_" #field, T_OBJECT_EX, offsetof(Array, field), 0, NULL},
    MEMBER(storage) MEMBER(backend) MEMBER(rounding) MEMBER(stored) MEMBER(track)
    {"_serial", T_PYSSIZET, offsetof(Array, serial), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Array, weak_references), READONLY, NULL},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "The fields of all our array types."},
    {Py_tp_members, members},
    {Py_tp_getset, guarded_fields},
    {Py_tp_dealloc, slots_dealloc},
    {Py_tp_traverse, slots_traverse},
    {Py_tp_clear, slots_clear},
    {0, NULL},
};

PyType_Spec slots_spec = {
    .name = "arrayproto.common._native.Slots",
    .basicsize = sizeof(Array),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
