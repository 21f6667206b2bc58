/* Starting a PyTorch operator on arrays whose tensors are at hand, as torch_bridge/operators.py
 * does for any. Only the time until the operator starts counts, so Python takes its result. */
#include "gpu.h"

/* The fields of the hook's data. */
enum { CURRENT_STREAM, TAKE_RESULT };

static bool is_plain(PyObject *value)
{
    return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
           PyFloat_CheckExact(value) || PyUnicode_CheckExact(value);
}

static bool is_ready_for_writing(Storage *storage)
{
    return storage->origin != Py_None && storage->watchers == Py_None &&
           (storage->source == Py_None || comes_to(PyObject_CallNoArgs(storage->source), Py_None));
}

/* Return the tensor that an array's buffer keeps for it, or NULL with no error. */
static PyObject *tensor_for(Array *array, PyObject *backend)
{
    Storage *storage = (Storage *)array->storage;
    if (!geometry_of(array) || array->backend != backend || !Py_IS_TYPE(storage, StorageType) ||
        !is_ready_for_writing(storage) || !is_freely_writeable(geometry_of(array)))
        return NULL;
    PyObject *pair = PyObject_GetAttr(storage->buffer, names.stand_in), *tensor = NULL;
    if (pair && PyTuple_GET_ITEM(pair, 0) == array->view && is_lent(storage->buffer) == 0)
        tensor = Py_NewRef(PyTuple_GET_ITEM(pair, 1));
    PyErr_Clear();
    Py_XDECREF(pair);
    return tensor;
}

/* Return the arguments with tensors for our arrays, or MISS. */
static PyObject *with_tensors(PyObject *args, Array *first)
{
    PyObject *given = PyTuple_New(PyTuple_GET_SIZE(args));
    for (Py_ssize_t i = 0; given && i < PyTuple_GET_SIZE(args); i++) {
        PyObject *value = PyTuple_GET_ITEM(args, i);
        value = Py_IS_TYPE(value, Py_TYPE(first)) ? tensor_for((Array *)value, first->backend)
                : is_plain(value)                 ? Py_NewRef(value)
                                                  : NULL;
        if (value == NULL) {
            Py_DECREF(given);
            return MISS;
        }
        PyTuple_SET_ITEM(given, i, value);
    }
    return given;
}

static bool is_on_our_stream(PyObject *data, const Launcher *launcher)
{
    PyObject *number = PyObject_GetAttr(part_of(launcher, GPU), names.number);
    PyObject *ask = PyTuple_GET_ITEM(data, CURRENT_STREAM);
    bool is_default = number && comes_to(PyObject_CallOneArg(ask, number), zero) == 1;
    PyErr_Clear();
    Py_XDECREF(number);
    return is_default;
}

/* The loan ends even if the operator fails, since it may have written an operand first. */
static PyObject *call_on_loan(PyObject *data, PyObject *const *args, PyObject *given)
{
    PyObject *returned = PyObject_Call(args[0], given, args[2]), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(
        PyTuple_GET_ITEM(data, TAKE_RESULT), returned ? returned : Py_None, args[1], given, NULL);
    Py_XDECREF(returned);
    if (type) {
        Py_CLEAR(result);
        PyErr_Restore(type, error, traceback);
    }
    return result;
}

/* The arguments are an operator, a tuple and a dict, as for `operators.call`. */
PyObject *try_operator(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 3 || !PyTuple_CheckExact(args[1]) || !PyTuple_GET_SIZE(args[1]) ||
        !PyDict_CheckExact(args[2]) || PySet_Contains(linked.lent_operators, args[0]) != 1)
        return PyErr_Occurred() ? NULL : MISS;
    Array *first = (Array *)PyTuple_GET_ITEM(args[1], 0);
    PyObject *value, *result = MISS;
    for (Py_ssize_t at = 0; PyDict_Next(args[2], &at, NULL, &value);)
        if (!is_plain(value))
            return MISS;
    Launcher launcher;
    if (!is_ours((PyObject *)first) || !geometry_of(first) || !has_launcher(first->backend))
        return MISS;
    int status = begin_direct(first->backend, &launcher);
    if (status != 1)
        return status ? NULL : MISS;
    PyObject *given = is_on_our_stream(data, &launcher) ? with_tensors(args[1], first) : MISS;
    result = is_result(given) ? call_on_loan(data, args, given) : given;
    if (is_result(given))
        Py_DECREF(given);
    if (end_direct(&launcher, 1) < 0 && is_result(result))
        Py_CLEAR(result);
    if (result != Py_NotImplemented)
        return result;
    Py_DECREF(result);
    return MISS;
}
