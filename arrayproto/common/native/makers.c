/* The drop-in's functions that make arrays, when NumPy is sure to be the one that makes them. */
#include "native.h"
#include <math.h>

/* What the hook holds, the fields of a maker's `_plan`, and its enums, all in numpy/_makers.py. */
enum { ENCLOSING, PROTOTYPES, WRAPPED };
enum { FUNCTION, SIZING, FROM_OURS, PLAN_FIELDS };
enum { NEVER_RECORDED, SHAPE, SQUARE, RANGE, ANY_SHAPE, UNKNOWN };
enum { IN_PYTHON, DISPATCHES, CONVERTS, KEEPS };

/* Return 1 if a context variable holds an empty tuple, 0 if it does not, and -1 for an error. */
static int is_empty(PyObject *variable)
{
    PyObject *value;
    if (PyContextVar_Get(variable, NULL, &value) < 0)
        return -1;
    int answer = value && PyTuple_Check(value) && PyTuple_GET_SIZE(value) == 0;
    Py_XDECREF(value);
    return answer;
}

/* Return the array that stands for the configured device, if that is in main memory. */
static PyObject *configured_prototype(PyObject *data)
{
    PyObject *device = setting(names.device);
    if (device == NULL)
        return NULL;
    PyObject *prototype = PyDict_GetItem(PyTuple_GET_ITEM(data, PROTOTYPES), device);
    Py_DECREF(device);
    return prototype && is_ours(prototype) && geometry_of((Array *)prototype) ? Py_NewRef(prototype)
                                                                              : MISS;
}

/* Do as `_first_of_ours` does, for one value. Return None for lists that are nested too deep. */
static PyObject *first_of_ours(PyObject *value)
{
    for (int depth = 0; (PyList_CheckExact(value) || PyTuple_CheckExact(value)) && Py_SIZE(value);
         depth++) {
        if (depth == NPY_MAXDIMS)
            return Py_None;
        value = PySequence_Fast_GET_ITEM(value, 0);
    }
    bool is_found = PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) &&
                    PyObject_TypeCheck(value, SlotsType);
    return is_found ? value : NULL;
}

/* Return NaN for anything but a real number. */
static double real_from(PyObject *value)
{
    Cell cell;
    int kind = kind_of_number(value);
    return kind >= 0 && convert_number(value, kind, NPY_DOUBLE, &cell) ? cell.parts[0] : NAN;
}

static double size_from(PyObject *shape)
{
    if (!PyTuple_CheckExact(shape) && !PyList_CheckExact(shape))
        return real_from(shape);
    double size = 1;
    for (Py_ssize_t i = 0; i < Py_SIZE(shape); i++)
        size *= real_from(PySequence_Fast_GET_ITEM(shape, i));
    return size;
}

/* Return no less than the size that a rule would see, or NaN if that is not plain. */
static double size_bound(Py_ssize_t sizing, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (sizing == NEVER_RECORDED || count == 0)
        return 0;
    if (sizing == SHAPE)
        return size_from(args[0]);
    if (sizing == ANY_SHAPE) {
        double largest = 0;
        for (Py_ssize_t i = 0; i < count + count_of(keys); i++)
            largest = fmax(largest, size_from(args[i]));
        return largest;
    }
    double first = real_from(args[0]);
    if (sizing == RANGE && count == 1)
        return ceil(first);
    if (sizing == RANGE)
        return ceil((real_from(args[1]) - first) / (count > 2 ? real_from(args[2]) : 1));
    for (Py_ssize_t i = 0; i < count_of(keys); i++)
        if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keys, i), "M"))
            return NAN;
    return sizing == SQUARE ? first * (count > 1 ? real_from(args[1]) : first) : NAN;
}

static PyObject *convert(PyObject *function, Array *prototype, PyObject *const *args,
                         Py_ssize_t count, PyObject *keys)
{
    Call call;
    PyObject *plain[MAX_ARGUMENTS], *result = MISS;
    Py_ssize_t total = count + count_of(keys);
    if (total > MAX_ARGUMENTS || !begin_call(&call, prototype))
        return MISS;
    if (unwrap_all(&call, args, total, plain)) {
        result = PyObject_Vectorcall(function, plain, count, keys);
        release_all(plain, total);
    }
    return end_call(&call, rewrap(&call, result));
}

static PyObject *make_from_ours(PyObject *data, PyObject *plan, PyObject *ours,
                                PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    PyObject *function = PyTuple_GET_ITEM(plan, FUNCTION);
    Py_ssize_t way = PyLong_AsSsize_t(PyTuple_GET_ITEM(plan, FROM_OURS));
    if (way == DISPATCHES) {
        PyObject *result = PyObject_Vectorcall(function, args, count, keys);
        if (result && !is_ours(result))
            Py_SETREF(result, PyObject_CallOneArg(PyTuple_GET_ITEM(data, WRAPPED), result));
        return result;
    }
    if (way == IN_PYTHON || !is_ours(ours) || is_overridden(function))
        return MISS;
    Py_INCREF(ours);
    if (way == KEEPS && count == 1 && !count_of(keys) && args[0] == ours)
        return ours;
    PyObject *result = convert(function, (Array *)ours, args, count, keys);
    Py_DECREF(ours);
    return result;
}

static PyObject *make(PyObject *data, PyObject *plan, PyObject *const *args, Py_ssize_t count,
                      PyObject *keys)
{
    PyObject *function = PyTuple_GET_ITEM(plan, FUNCTION), *result, *prototype, *ours;
    for (Py_ssize_t i = 0; i < count + count_of(keys); i++)
        if ((ours = first_of_ours(args[i])))
            return make_from_ours(data, plan, ours, args, count, keys);
    if (!is_result(prototype = configured_prototype(data)))
        return prototype;
    npy_intp limit = lazy_size((Array *)prototype);
    Py_ssize_t sizing = PyLong_AsSsize_t(PyTuple_GET_ITEM(plan, SIZING));
    bool is_small = size_bound(sizing, args, count, keys) < (double)limit;
    result = is_small ? PyObject_Vectorcall(function, args, count, keys) : MISS;
    if (is_result(result)) {
        PyArrayObject *array = (PyArrayObject *)result;
        if (PyArray_CheckExact(result) && has_plain_numbers(array) && size_of(array) < limit)
            result = new_like((Array *)prototype, result);
        else if (kind_of_number(result) < 0)
            Py_SETREF(result, PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(data, WRAPPED), result,
                                                           prototype, NULL));
    }
    Py_DECREF(prototype);
    return result;
}

/* The first argument is the maker. */
PyObject *try_maker(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (!count || linked.general == NULL || is_profiled())
        return MISS;
    for (Py_ssize_t i = 0; i < count_of(keys); i++) {
        PyObject *key = PyTuple_GET_ITEM(keys, i);
        if (is_name(key, names.like) || is_name(key, names.device) || is_name(key, names.out))
            return MISS;
    }
    int status = is_empty(PyTuple_GET_ITEM(data, ENCLOSING));
    if (status != 1)
        return status ? NULL : MISS;
    PyObject *plan = PyObject_GenericGetAttr(args[0], names._plan);
    if (plan == NULL)
        return NULL;
    bool is_plan = PyTuple_Check(plan) && PyTuple_GET_SIZE(plan) == PLAN_FIELDS;
    PyObject *result = is_plan ? make(data, plan, args + 1, count - 1, keys) : MISS;
    Py_DECREF(plan);
    return result;
}
