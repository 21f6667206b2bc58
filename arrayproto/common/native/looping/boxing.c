/* Python's objects, to and from the words of a compiled loop's frame. A type comes as a pair from
 * `frontend/loops/types.py`. */
#include "../storage.h"
#include "looping.h"

/* This is `Layout`. */
enum { NUMBER, ARRAY, TUPLE, SLICE, RANGE, CONSTANT, INSTANCE, UNBOUND, HELD };

#define PYTHON_BOOL KINDS
#define LARGEST_BOUND (1LL << 62) /* Within this, the arithmetic of a range cannot overflow. */

static Word word_at(PyObject *pair, int position)
{
    return PyLong_AsLongLong(PyTuple_GET_ITEM(pair, position));
}

static Word words_of_number(int kind) { return 1 + (kind == NPY_CDOUBLE || kind == WEAK_COMPLEX); }

bool unbox_number(PyObject *value, int kind, void *cell)
{
    int overflow = 0;
    if ((PyBool_Check(value) ? PYTHON_BOOL : kind_of_number(value)) != kind)
        return false;
    if (kind == PYTHON_BOOL)
        *(npy_bool *)cell = value == Py_True;
    else if (kind == WEAK_INT)
        *(Word *)cell = PyLong_AsLongLongAndOverflow(value, &overflow);
    else if (kind == WEAK_FLOAT)
        *(double *)cell = PyFloat_AS_DOUBLE(value);
    else if (kind == WEAK_COMPLEX)
        *(Py_complex *)cell = PyComplex_AsCComplex(value);
    else
        PyArray_ScalarAsCtype(value, cell);
    return !overflow;
}

PyObject *box_number(const void *cell, int kind)
{
    switch (kind) {
    case PYTHON_BOOL:
        return PyBool_FromLong(*(const npy_bool *)cell);
    case WEAK_INT:
        return PyLong_FromLongLong(*(const Word *)cell);
    case WEAK_FLOAT:
        return PyFloat_FromDouble(*(const double *)cell);
    case WEAK_COMPLEX:
        return PyComplex_FromCComplex(*(const Py_complex *)cell);
    }
    return scalar_from(cell, kind);
}

/* Return the flags for a wrapped array, or 0 if its results could not be told from another's. */
static Word wrapper_flags(Run *run, Array *array)
{
    for (Word flags = WRAPPED; flags <= WRAPPER_FLAGS; flags += EXPLICIT) {
        Array *prototype = run->prototypes[flags];
        if (prototype && Py_TYPE(prototype) == Py_TYPE(array) &&
            prototype->backend == array->backend)
            return flags;
    }
    return 0;
}

static int unbox_array(Run *run, PyObject *value, Word type_code, bool writes, View *view)
{
    PyArrayObject *ndarray = PyArray_CheckExact(value) ? (PyArrayObject *)value : NULL;
    Word flags = 0;
    if (ndarray == NULL && is_ours(value) && (flags = wrapper_flags(run, (Array *)value))) {
        int can_write = writes ? writable((Array *)value) : 0;
        if (can_write < 0)
            return -1;
        ndarray = readable((Array *)value);
        flags |= ndarray && (can_write || ((Array *)value)->storage == Py_None) ? 0 : READ_ONLY;
    }
    if (!ndarray || !has_plain_numbers(ndarray) ||
        type_code != with_ndim(PyArray_TYPE(ndarray) | PyArray_ITEMSIZE(ndarray) << 8,
                               PyArray_NDIM(ndarray)))
        return 0;
    Word place = add_owner(run, value, ndarray);
    if (place < 0)
        return PyErr_NoMemory(), -1;
    view->owner = flags | (is_freely_writeable(ndarray) ? 0 : READ_ONLY) | place << OWNER_SHIFT;
    view->data = PyArray_BYTES(ndarray);
    view->type_code = type_code;
    for (int axis = 0; axis < ndim_of(view); axis++) {
        view->axes[axis].extent = PyArray_DIM(ndarray, axis);
        view->axes[axis].stride = PyArray_STRIDE(ndarray, axis);
    }
    return 1;
}

/* Its words are the start, the stop, the step and the length. A `step` of zero stands for any. */
static int unbox_range(PyObject *value, Word step, Word *words)
{
    PyObject *attributes[] = {names.start, names.stop, names.step};
    for (int i = 0; i < 3; i++) {
        PyObject *bound = PyObject_GetAttr(value, attributes[i]);
        if (bound == NULL)
            return -1;
        bool fits = unbox_number(bound, WEAK_INT, &words[i]);
        Py_DECREF(bound);
        if (!fits || words[i] <= -LARGEST_BOUND || words[i] >= LARGEST_BOUND)
            return 0;
    }
    words[3] = PyObject_Size(value);
    return step == 0 || step == words[2];
}

/* Return 1 if a value has a type, and is now in the words, or else 0, or -1 for an error.
 * A NULL is the value of an unbound variable. */
int unbox(Run *run, PyObject *value, PyObject *type, PyObject **objects, bool writes, Word **words)
{
    Word layout = word_at(type, 0), *start = *words;
    PyObject *detail = PyTuple_GET_ITEM(type, 1);
    if (value == NULL || layout == UNBOUND)
        return value == NULL && layout == UNBOUND;
    switch (layout) {
    case NUMBER:
        *words += words_of_number((int)word_at(type, 1));
        return unbox_number(value, (int)word_at(type, 1), start);
    case ARRAY:
        *words += words_in(&(View){.type_code = word_at(type, 1)});
        return unbox_array(run, value, word_at(type, 1), writes, (View *)start);
    case RANGE:
        *words += 4;
        return PyRange_Check(value) ? unbox_range(value, word_at(type, 1), start) : 0;
    case CONSTANT:
        return value == detail || (PyUnicode_CheckExact(value) && PyUnicode_CheckExact(detail) &&
                                   !PyUnicode_Compare(value, detail));
    case INSTANCE:
        return value == objects[word_at(type, 1)];
    case HELD:
        *(*words)++ = (Word)(npy_intp)value;
        if (!Py_IS_TYPE(value, (PyTypeObject *)detail))
            return 0;
        run->holds_objects = true;
        return objects == NULL || add_owner(run, value, NULL) >= 0 ? 1 : (PyErr_NoMemory(), -1);
    }
    Py_ssize_t count = PyTuple_GET_SIZE(detail);
    int status = layout == SLICE ? PySlice_Check(value)
                                 : PyTuple_CheckExact(value) && PyTuple_GET_SIZE(value) == count;
    for (Py_ssize_t i = 0; status == 1 && i < count; i++) {
        PySliceObject *slice = (PySliceObject *)value;
        PyObject *item = layout == TUPLE
                             ? PyTuple_GET_ITEM(value, i)
                             : (PyObject *[]){slice->start, slice->stop, slice->step}[i];
        status = unbox(run, item, PyTuple_GET_ITEM(detail, i), objects, writes, words);
    }
    return status;
}

/* Do as `unbox` does for an item of a list, which keeps it alive. */
int unbox_item(Run *run, PyObject *value, PyObject *type, Word **words)
{
    return unbox(run, value, type, NULL, false, words);
}

static void region_of_view(const View *view, char *data, Region *region)
{
    region->data = data;
    region->ndim = ndim_of(view);
    for (int axis = 0; axis < region->ndim; axis++) {
        region->shape[axis] = view->axes[axis].extent;
        region->strides[axis] = view->axes[axis].stride;
    }
}

/* A copy gets its elements from `copy_out`, since the code may yet change them. */
static int box_block(Run *run, Owner *owner)
{
    const View *array = &owner->block->array;
    Region region;
    region_of_view(array, NULL, &region);
    PyObject *copy = ndarray_for(owner->block, &region);
    if (copy == NULL)
        return -1;
    owner->ndarray = (PyArrayObject *)copy;
    Array *prototype = run->prototypes[array->owner & WRAPPER_FLAGS];
    owner->object = prototype ? new_like(prototype, Py_NewRef(copy)) : Py_NewRef(copy);
    return owner->object ? 0 : -1;
}

static PyObject *new_view(const Owner *owner, const View *view)
{
    Region region;
    char *start = PyArray_BYTES(owner->ndarray);
    char *data = owner->block ? start + (view->data - owner->block->data) : view->data;
    region_of_view(view, data, &region);
    PyObject *plain = view_as(owner->ndarray, &region, dtype_of(element_type(view)));
    bool is_wrapped = owner->object != (PyObject *)owner->ndarray;
    return is_wrapped ? new_view_of((Array *)owner->object, plain) : plain;
}

static PyObject *box_array(Run *run, const View *view)
{
    Owner *owner = &run->owners[view->owner >> OWNER_SHIFT];
    if (owner->object == NULL && box_block(run, owner) < 0)
        return NULL;
    if (!(view->owner & IS_VIEW))
        return Py_NewRef(owner->object);
    if (!(view->owner & SERIAL_BITS))
        return new_view(owner, view);
    if (run->views == NULL && (run->views = PyDict_New()) == NULL)
        return NULL;
    PyObject *key = PyBytes_FromStringAndSize((const char *)view, words_in(view) * sizeof(Word));
    PyObject *result = key ? Py_XNewRef(PyDict_GetItem(run->views, key)) : NULL;
    if (key && result == NULL && (result = new_view(owner, view)) &&
        PyDict_SetItem(run->views, key, result) < 0)
        Py_CLEAR(result);
    Py_XDECREF(key);
    return result;
}

/* Return the object for some words, or `MISS` for an unbound variable. */
PyObject *box(Run *run, PyObject *type, PyObject **objects, const Word **words)
{
    Word layout = word_at(type, 0);
    const Word *start = *words;
    PyObject *detail = PyTuple_GET_ITEM(type, 1);
    switch (layout) {
    case NUMBER:
        *words += words_of_number((int)word_at(type, 1));
        return box_number(start, (int)word_at(type, 1));
    case ARRAY:
        *words += words_in((const View *)start);
        return box_array(run, (const View *)start);
    case RANGE:
        *words += 4;
        return PyObject_CallFunction((PyObject *)&PyRange_Type, "LLL", (long long)start[0],
                                     (long long)start[1], (long long)start[2]);
    case CONSTANT:
        return Py_NewRef(detail);
    case INSTANCE:
        return Py_NewRef(objects[word_at(type, 1)]);
    case HELD:
        return Py_NewRef((PyObject *)(npy_intp) * (*words)++);
    case UNBOUND:
        return MISS;
    }
    PyObject *items = PyTuple_New(PyTuple_GET_SIZE(detail));
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(detail); i++) {
        PyObject *item = box(run, PyTuple_GET_ITEM(detail, i), objects, words);
        if (item)
            PyTuple_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    if (items && layout == SLICE)
        Py_SETREF(items, PyObject_CallObject((PyObject *)&PySlice_Type, items));
    return items;
}
