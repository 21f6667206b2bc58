/* The first base of `Array`: attributes, conversions, iteration, and other files' slots. */
#include "storage.h"

PyTypeObject *ArrayType, *IteratorType;

static PyArrayObject *geometry_or_error(PyObject *self)
{
    PyArrayObject *view = geometry_of((Array *)self);
    if (view == NULL)
        PyErr_Format(PyExc_AttributeError, "this %s has not been initialised",
                     Py_TYPE(self)->tp_name);
    return view;
}

#define GETTER(name, expression) \
    static PyObject *get_##name(PyObject *self, void *closure) \
    { \
        PyArrayObject *view = geometry_or_error(self); \
        return view ? (expression) : NULL; \
    }

static PyObject *tuple_of(const npy_intp *numbers, int count)
{
    npy_intp copy[NPY_MAXDIMS]; /* Making the tuple can start a collection. */
    for (int i = 0; i < count; i++)
        copy[i] = numbers[i];
    return PyArray_IntTupleFromIntp(count, copy);
}

static PyObject *transposed(PyArrayObject *view)
{
    Region region = {.data = PyArray_BYTES(view), .ndim = PyArray_NDIM(view)};
    if (region.ndim > MAX_AXES || !has_simple_elements(view))
        return PyArray_Transpose(view, NULL);
    for (int axis = 0; axis < region.ndim; axis++) {
        region.shape[axis] = PyArray_DIM(view, region.ndim - 1 - axis);
        region.strides[axis] = PyArray_STRIDE(view, region.ndim - 1 - axis);
    }
    return view_over(view, &region);
}

GETTER(shape, tuple_of(PyArray_DIMS(view), PyArray_NDIM(view)))
GETTER(strides, tuple_of(PyArray_STRIDES(view), PyArray_NDIM(view)))
GETTER(dtype, Py_NewRef(PyArray_DESCR(view)))
GETTER(ndim, PyLong_FromLong(PyArray_NDIM(view)))
GETTER(size, PyLong_FromSsize_t(size_of(view)))
GETTER(itemsize, PyLong_FromSsize_t(PyArray_ITEMSIZE(view)))
GETTER(nbytes, PyLong_FromSsize_t(size_of(view) * PyArray_ITEMSIZE(view)))
GETTER(base, Py_NewRef(((Array *)self)->base))
GETTER(T, new_view_of((Array *)self, transposed(view)))

/* The closure points to the attribute's name. */
static int set_in_python(PyObject *self, PyObject *value, void *closure)
{
    PyObject *property = PyObject_GetItem(linked.general, *(PyObject **)closure);
    int status = property ? Py_TYPE(property)->tp_descr_set(property, self, value) : -1;
    Py_XDECREF(property);
    return status;
}

#define ATTRIBUTE(name) {#name, get_##name, NULL, "As ``ndarray." #name "``.", NULL}
static PyGetSetDef attributes[] = {
    {"shape", get_shape, set_in_python, "As ``ndarray.shape``.", &names.shape},
    {"__class__", get_class, set_in_python, NULL, &names.__class__},
    ATTRIBUTE(strides), ATTRIBUTE(dtype),  ATTRIBUTE(ndim), ATTRIBUTE(size), ATTRIBUTE(itemsize),
    ATTRIBUTE(nbytes),  ATTRIBUTE(base),   ATTRIBUTE(T),    {NULL},
};

static PyObject *converted(PyObject *self, unaryfunc convert, PyObject *name)
{
    PyObject *view = Py_XNewRef((PyObject *)readable((Array *)self));
    PyObject *result = view ? convert(view) : call_general(name, &self, 1);
    Py_XDECREF(view);
    return result;
}

static PyObject *truth_of(PyObject *view)
{
    int truth = PyObject_IsTrue(view);
    return truth < 0 ? NULL : PyBool_FromLong(truth);
}

#define CONVERSION(name) \
    static PyObject *to_##name(PyObject *self) \
    { \
        return converted(self, PyArray_Type.tp_as_number->nb_##name, names.__##name##__); \
    }
CONVERSION(int)
CONVERSION(float)
CONVERSION(index)

static int to_bool(PyObject *self)
{
    PyObject *truth = converted(self, truth_of, names.__bool__);
    int answer = truth ? truth == Py_True : -1;
    Py_XDECREF(truth);
    return answer;
}

static Py_ssize_t length_of(PyObject *self)
{
    PyArrayObject *view = geometry_or_error(self);
    return view ? PyArray_Type.tp_as_mapping->mp_length((PyObject *)view) : -1;
}

static PyObject *item_at(PyObject *self, Py_ssize_t position)
{
    PyObject *key = PyLong_FromSsize_t(position);
    PyObject *item = key ? PyObject_GetItem(self, key) : NULL;
    Py_XDECREF(key);
    return item;
}

typedef struct {
    PyObject_HEAD
    PyObject *array;
    Py_ssize_t position, length;
} Iterator;

PyObject *array_iter(PyObject *self)
{
    PyArrayObject *view = geometry_of((Array *)self);
    if (view == NULL || PyArray_NDIM(view) == 0)
        return call_general(names.__iter__, &self, 1);
    Py_ssize_t length = PyArray_DIM(view, 0);
    Iterator *iterator = (Iterator *)IteratorType->tp_alloc(IteratorType, 0);
    if (iterator) {
        iterator->array = Py_NewRef(self);
        iterator->length = length;
    }
    return (PyObject *)iterator;
}

static PyObject *iterator_next(Iterator *self)
{
    return self->position < self->length ? item_at(self->array, self->position++) : NULL;
}

static PyObject *iterator_reduce(Iterator *self, PyObject *unused)
{
    return Py_BuildValue("O(N)", PyDict_GetItemString(PyEval_GetBuiltins(), "iter"),
                         PySequence_GetSlice(self->array, self->position, self->length));
}

static PyObject *iterator_length(Iterator *self, PyObject *unused)
{
    return PyLong_FromSsize_t(self->length - self->position);
}

static int iterator_traverse(Iterator *self, visitproc visit, void *arg)
{
    Py_VISIT(self->array);
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static void iterator_dealloc(Iterator *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->array);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyMethodDef iterator_methods[] = {
    {"__length_hint__", (PyCFunction)iterator_length, METH_NOARGS, NULL},
    {"__reduce__", (PyCFunction)iterator_reduce, METH_NOARGS, NULL},
    {NULL},
};

static PyType_Slot iterator_slots[] = {
    {Py_tp_iter, PyObject_SelfIter},     {Py_tp_iternext, iterator_next},
    {Py_tp_traverse, iterator_traverse}, {Py_tp_dealloc, iterator_dealloc},
    {Py_tp_methods, iterator_methods},   {0, NULL},
};

PyType_Spec iterator_spec = {
    .name = "arrayproto.common._native.Iterator",
    .basicsize = sizeof(Iterator),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = iterator_slots,
};

/* A subclass inherits these slots as they are, except those whose methods it defines. */
PyTypeObject *make_array_type(void)
{
    PyType_Slot slots[64] = {
        {Py_tp_doc, "The methods of an array that try the compiled core first."},
        {Py_tp_dealloc, slots_dealloc},
        {Py_tp_traverse, slots_traverse},
        {Py_tp_clear, slots_clear},
        {Py_tp_getset, attributes},
        {Py_tp_iter, array_iter},
        {Py_tp_hash, PyObject_HashNotImplemented},
        {Py_mp_subscript, array_getitem},
        {Py_mp_ass_subscript, array_setitem},
        {Py_mp_length, length_of},
        {Py_sq_length, length_of},
        {Py_sq_item, item_at},
        {Py_bf_getbuffer, array_getbuffer},
        {Py_nb_bool, to_bool},
        {Py_nb_int, to_int},
        {Py_nb_float, to_float},
        {Py_nb_index, to_index},
    };
    PyType_Slot *next = slots;
    while (next->slot)
        next++;
    for (const PyType_Slot *slot = operator_slots; slot->slot; slot++)
        *next++ = *slot;
    PyType_Spec spec = {"arrayproto.common._native.Compiled", sizeof(Array), 0, slots_spec.flags,
                        slots};
    return (PyTypeObject *)PyType_FromSpecWithBases(&spec, (PyObject *)SlotsType);
}
