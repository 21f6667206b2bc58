/* Unwrapping small arguments and rewrapping results, as `HostCall` does for any. */
#include "storage.h"

#define MAX_NESTING 4

/* Return false if no array is small for this backend. Such a call needs no end. */
bool begin_call(Call *call, Array *prototype)
{
    call->prototype = prototype;
    call->of_any_size = NULL;
    call->count = 0;
    call->has_storage = call->may_write = false;
    call->limit = geometry_of(prototype) ? lazy_size(prototype) : 0;
    return call->limit > 0;
}

PyObject *end_call(Call *call, PyObject *result)
{
    for (int i = 0; i < call->count; i++) {
        Py_DECREF(call->plain[i]);
        Py_DECREF(call->given[i]);
    }
    return result;
}

void release_all(PyObject **values, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        Py_DECREF(values[i]);
}

/* Do as `_check_device` and `_pick_prototype` do, for an operand with another backend. */
static bool admit(Call *call, Array *other)
{
    PyObject *ours = call->prototype->backend, *theirs = other->backend;
    PyObject *found[4] = {PyObject_GetAttr(ours, names.is_auto_placed)};
    bool is_known = found[0] && (found[1] = PyObject_GetAttr(theirs, names.is_auto_placed));
    bool is_admitted = is_known && (found[0] == Py_True || found[1] == Py_True);
    if (is_known && !is_admitted && (found[2] = PyObject_GetAttr(ours, names.location)) &&
        (found[3] = PyObject_GetAttr(theirs, names.location)))
        is_admitted = PyObject_RichCompareBool(found[2], found[3], Py_EQ) == 1;
    if (is_admitted && found[0] == Py_True && found[1] != Py_True)
        call->prototype = other;
    for (int i = 0; i < 4; i++)
        Py_XDECREF(found[i]);
    PyErr_Clear();
    npy_intp limit = lazy_size(other);
    call->limit = limit < call->limit ? limit : call->limit;
    return is_admitted;
}

/* The call holds both. The second reference also keeps NumPy from reusing a view as a temporary. */
PyObject *note_operand(Call *call, PyObject *given, PyArrayObject *plain)
{
    if (call->count == MAX_OPERANDS || !has_simple_elements(plain))
        return NULL;
    call->has_storage |= given != (PyObject *)plain && ((Array *)given)->storage != Py_None;
    call->given[call->count] = Py_NewRef(given);
    call->plain[call->count++] = (PyArrayObject *)Py_NewRef(plain);
    return (PyObject *)plain;
}

/* Return a number, or the ndarray for a small array that is up to date. The reference is borrowed.
 * Return NULL, with no error, for anything else. */
PyObject *small_operand(Call *call, PyObject *value)
{
    PyArrayObject *plain = (PyArrayObject *)value;
    if (!Py_IS_TYPE(value, Py_TYPE(call->prototype)) && kind_of_number(value) >= 0)
        return value;
    if (!PyArray_CheckExact(value)) {
        Array *array = (Array *)value;
        if (!is_ours(value) || !geometry_of(array) ||
            (array->backend != call->prototype->backend && !admit(call, array)))
            return NULL;
        plain = readable(array);
    }
    bool is_taken = plain && (size_of(plain) < call->limit || value == call->of_any_size);
    return is_taken ? note_operand(call, value, plain) : NULL;
}

/* Any other bound has an `__index__`, which could defer a read in the middle of a write. */
static bool is_plain_bound(PyObject *bound)
{
    return bound == Py_None || kind_of_number(bound) >= 0;
}

static bool holds_no_array(PyObject *value)
{
    PySliceObject *slice = (PySliceObject *)value;
    if (PySlice_Check(value))
        return is_plain_bound(slice->start) && is_plain_bound(slice->stop) &&
               is_plain_bound(slice->step);
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || value == Py_None ||
           value == Py_Ellipsis || PyUnicode_CheckExact(value) || PyType_CheckExact(value);
}

static PyObject *unwrap_nested(Call *call, PyObject *value, int depth)
{
    if (holds_no_array(value))
        return Py_NewRef(value);
    bool is_list = PyList_CheckExact(value);
    if (!is_list && !PyTuple_CheckExact(value)) {
        PyObject *plain = small_operand(call, value);
        return Py_XNewRef(plain || !PyArray_DescrCheck(value) ? plain : value);
    }
    Py_ssize_t length = Py_SIZE(value);
    if (depth == MAX_NESTING || length >= call->limit + MAX_AXES)
        return NULL;
    PyObject *copy = is_list ? PyList_New(length) : PyTuple_New(length);
    for (Py_ssize_t i = 0; copy && i < length; i++) {
        /* A finaliser or another thread may have changed a list. */
        PyObject *item = Py_SIZE(value) == length ? PySequence_Fast_GET_ITEM(value, i) : NULL;
        Py_XINCREF(item);
        PyObject *plain = item ? unwrap_nested(call, item, depth + 1) : NULL;
        Py_XDECREF(item);
        if (plain)
            PySequence_Fast_ITEMS(copy)[i] = plain;
        else
            Py_CLEAR(copy);
    }
    if (copy == NULL)
        PyErr_Clear();
    return copy;
}

/* Return a new reference to a value with ndarrays for its arrays, or NULL with no error. */
PyObject *unwrap(Call *call, PyObject *value) { return unwrap_nested(call, value, 0); }

bool unwrap_all(Call *call, PyObject *const *values, Py_ssize_t count, PyObject **plain)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if ((plain[i] = unwrap(call, values[i])) == NULL) {
            release_all(plain, i);
            return false;
        }
    return true;
}

/* Tell whether the operands are small even when they are broadcast together. */
bool broadcasts_small(const Call *call)
{
    if (call->count < 2 || (call->count == 2 && have_same_shape(call->plain[0], call->plain[1])))
        return true;
    double size = 1;
    for (int back = 1, is_axis = true; is_axis; back++) {
        npy_intp longest = 1;
        is_axis = false;
        for (int i = 0; i < call->count; i++) {
            int axis = PyArray_NDIM(call->plain[i]) - back;
            is_axis |= axis > 0;
            if (axis >= 0 && PyArray_DIM(call->plain[i], axis) > longest)
                longest = PyArray_DIM(call->plain[i], axis);
        }
        size *= (double)longest;
    }
    return size < (double)call->limit;
}

/* Tell whether their outer product is small. */
bool multiplies_small(const Call *call)
{
    double size = 1;
    for (int i = 0; i < call->count; i++)
        size *= (double)size_of(call->plain[i]);
    return size < (double)call->limit;
}

void expose_operands(Call *call)
{
    for (int i = 0; i < call->count; i++)
        if (call->given[i] != (PyObject *)call->plain[i])
            expose((Array *)call->given[i]);
}

static PyObject *rewrap_in_python(Call *call, PyObject *result)
{
    PyObject *originals = PyList_New(0), *wrapped = NULL;
    for (int i = 0; originals && i < call->count; i++) {
        if (call->given[i] == (PyObject *)call->plain[i] && !call->may_write)
            continue;
        PyObject *pair = PyTuple_Pack(2, call->plain[i], call->given[i]);
        if (pair == NULL || PyList_Append(originals, pair) < 0)
            Py_CLEAR(originals);
        Py_XDECREF(pair);
    }
    if (originals)
        wrapped =
            PyObject_CallFunctionObjArgs(linked.rewrap, call->prototype, originals, result, NULL);
    Py_XDECREF(originals);
    Py_DECREF(result);
    return wrapped;
}

static PyObject *rewrap_ndarray(Call *call, PyObject *result)
{
    PyArrayObject *array = (PyArrayObject *)result;
    PyObject *base = PyArray_BASE(array);
    for (int i = 0; i < call->count; i++)
        if (call->plain[i] == array && (call->given[i] != result || call->may_write)) {
            Py_DECREF(result);
            return Py_NewRef(call->given[i]);
        }
    if (base && !has_simple_elements(array))
        return rewrap_in_python(call, result);
    bool is_small = size_of(array) < call->limit;
    for (int i = 0; base && i < call->count; i++) {
        PyObject *plain = (PyObject *)call->plain[i];
        Array *parent = (Array *)call->given[i];
        if (call->given[i] != plain && (base == plain || base == PyArray_BASE(call->plain[i])) &&
            (is_small || parent->storage != Py_None))
            return new_view_of(parent, result);
    }
    if (base || !has_simple_elements(array)) /* It may be, or hold, a view that we cannot trace. */
        expose_operands(call);
    if (!is_small)
        return rewrap_in_python(call, result);
    /* Only its address can tell whether any other view lies in a storage. */
    if (base && call->has_storage &&
        !(Py_REFCNT(base) == 1 && PyArray_CheckExact(base) && !PyArray_BASE((PyArrayObject *)base)))
        return rewrap_in_python(call, result);
    return new_like(call->prototype, result);
}

/* This takes over the reference to `result`, and passes NULL and MISS on. */
PyObject *rewrap(Call *call, PyObject *result)
{
    if (!is_result(result))
        return result;
    if (PyArray_CheckExact(result))
        return rewrap_ndarray(call, result);
    if (!PyTuple_Check(result) && !PyList_CheckExact(result))
        return result;
    if (Py_REFCNT(result) > 1 || !(PyTuple_CheckExact(result) || PyList_CheckExact(result)))
        return rewrap_in_python(call, result);
    Py_ssize_t length = Py_SIZE(result);
    PyObject *parts = PyList_CheckExact(result) ? PyList_New(length) : PyTuple_New(length);
    for (Py_ssize_t i = 0; parts && i < length; i++) {
        PyObject *part = rewrap(call, Py_NewRef(PySequence_Fast_GET_ITEM(result, i)));
        if (part)
            PySequence_Fast_ITEMS(parts)[i] = part;
        else
            Py_CLEAR(parts);
    }
    Py_DECREF(result);
    return parts;
}

int count_fallback(Call *call, PyObject *function)
{
    PyObject *key = PyTuple_Pack(2, function, Py_TYPE(call->prototype));
    PyObject *before = key ? PyDict_GetItemWithError(linked.counts, key) : NULL;
    Py_ssize_t count = before ? PyLong_AsSsize_t(before) : 0;
    PyObject *after = PyErr_Occurred() ? NULL : PyLong_FromSsize_t(count + 1);
    int status = after ? PyDict_SetItem(linked.counts, key, after) : -1;
    Py_XDECREF(key);
    Py_XDECREF(after);
    return status;
}
