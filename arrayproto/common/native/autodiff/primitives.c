/* Calling a `Primitive`, and applying its rules. */
#include "autodiff.h"

/* Fill the places of a primitive's saved values that one of its rules reads. */
static int save_for(PyObject *rule, PyObject *saved, PyObject *const *args, Py_ssize_t count,
                    PyObject *out)
{
    PyObject *sources = PyTuple_GET_ITEM(rule, SOURCES);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sources); i++) {
        Py_ssize_t at = index_in(sources, i);
        if (PyList_GET_ITEM(saved, at) != Py_None)
            continue;
        PyObject *own = args[index_in(rule, ARGUMENT)];
        PyObject *value = at < count    ? packed(args[at], Py_None)
                          : at == count ? packed(out, zero)
                                        : PyObject_GetAttr(own, names.shape);
        if (value == NULL || PyList_SetItem(saved, at, value) < 0)
            return -1;
    }
    return 0;
}

static PyObject *list_of_none(Py_ssize_t length)
{
    PyObject *list = PyList_New(length);
    for (Py_ssize_t i = 0; list && i < length; i++)
        PyList_SET_ITEM(list, i, Py_NewRef(Py_None));
    return list;
}

/* Do as `Primitive._record` does, for one array of floats. */
static PyObject *record_call(Primitive *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *out)
{
    Py_ssize_t rule_count = PyTuple_GET_SIZE(self->_rules);
    PyObject *inputs = list_of_none(rule_count), *result = NULL;
    PyObject *saved = inputs ? list_of_none(count + 1 + rule_count) : NULL;
    bool has_failed = saved == NULL, is_constant = true;
    for (Py_ssize_t i = 0; !has_failed && i < rule_count; i++) {
        PyObject *rule = PyTuple_GET_ITEM(self->_rules, i);
        PyObject *variable = variable_of(args[index_in(rule, ARGUMENT)]);
        is_constant &= variable == Py_None;
        has_failed = variable == NULL || PyList_SetItem(inputs, i, variable) < 0 ||
                     (variable != Py_None && save_for(rule, saved, args, count, out) < 0);
    }
    TapeNode *node =
        has_failed || is_constant ? NULL : new_tape_node(self->_name, self->_pullback, inputs, out);
    if (node)
        Py_SETREF(node->saved, Py_NewRef(saved));
    if (node || (is_constant && !has_failed))
        result = tracked_result(out, node);
    Py_XDECREF(node);
    Py_XDECREF(inputs);
    Py_XDECREF(saved);
    return result;
}

static PyObject *run_forward(Primitive *self, PyObject *const *args, Py_ssize_t count)
{
    PyObject *values[MAX_ARGUMENTS], *out = NULL;
    Py_ssize_t taken = 0;
    while (taken < count && (values[taken] = value_of(args[taken])))
        taken++;
    if (taken == count)
        out = PyObject_Vectorcall(self->_forward, values, count, NULL);
    release_all(values, taken);
    return out;
}

static PyObject *call_primitive(Primitive *self, PyObject *const *args, Py_ssize_t count)
{
    if (count > MAX_ARGUMENTS || count != PyLong_AsSsize_t(self->_arity))
        return MISS;
    if (!is_recording())
        return run_forward(self, args, count);
    PyObject *token = PyContextVar_Set(linked.keeps_arrays, Py_True);
    PyObject *out = token ? run_forward(self, args, count) : NULL, *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (token && PyContextVar_Reset(linked.keeps_arrays, token) < 0)
        Py_CLEAR(out);
    if (type)
        PyErr_Restore(type, error, traceback);
    Py_XDECREF(token);
    PyArrayObject *view = out ? geometry_if_ours(out) : NULL;
    if (view && PyArray_ISFLOAT(view) && PyArray_NDIM(view) <= MAX_AXES) {
        Py_SETREF(out, record_call(self, args, count, out));
    } else if (out) {
        PyObject *given = PyTuple_New(count);
        for (Py_ssize_t i = 0; given && i < count; i++)
            PyTuple_SET_ITEM(given, i, Py_NewRef(args[i]));
        Py_SETREF(out, given ? PyObject_CallMethod((PyObject *)self, "_record", "OO", given, out)
                             : NULL);
        Py_XDECREF(given);
    }
    return out;
}

PyObject *try_primitive(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    return count && !count_of(keys) ? call_primitive((Primitive *)args[0], args + 1, count - 1)
                                    : MISS;
}

/* `data` holds a primitive, which is called only if an argument is tracked. */
PyObject *try_if_tracked(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Primitive *primitive = (Primitive *)PyTuple_GET_ITEM(data, 0);
    for (Py_ssize_t i = 0; i < count; i++)
        if (is_tracked(args[i]))
            return count_of(keys) ? MISS : call_primitive(primitive, args, count);
    return PyObject_Vectorcall(primitive->_forward, args, count, keys);
}

static PyObject *call_tracked_ufunc(PyObject *ufunc, PyObject *const *operands, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_tracked(operands[i]) && !is_ours(operands[i]) && kind_of_number(operands[i]) < 0)
            return MISS;
    PyObject *primitive = PyDict_GetItem(linked.tracked_ufuncs, ufunc);
    return primitive ? call_primitive((Primitive *)primitive, operands, count) : MISS;
}

/* The arguments are those of `__array_ufunc__`. */
PyObject *try_tracked_ufunc(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_call = count > 3 && !count_of(keys) && PyUnicode_CheckExact(args[2]) &&
                   is_name(args[2], names.__call__);
    return is_call ? call_tracked_ufunc(args[1], args + 3, count - 3) : MISS;
}

/* `data` holds the ufunc, and whether the operator is reflected. */
PyObject *try_tracked_operator(PyObject *data, PyObject *const *args, Py_ssize_t count,
                               PyObject *keys)
{
    if (count != 2 || count_of(keys))
        return MISS;
    bool is_reflected = PyTuple_GET_ITEM(data, 1) == Py_True;
    PyObject *operands[] = {args[is_reflected], args[!is_reflected]};
    return call_tracked_ufunc(PyTuple_GET_ITEM(data, 0), operands, 2);
}

/* `Primitive._apply` passes such a value to a rule as it is. */
static bool needs_no_conversion(PyObject *value)
{
    PyArrayObject *view = geometry_if_ours(value);
    if (view)
        return PyArray_ISFLOAT(view) || PyArray_ISBOOL(view);
    return value == Py_None || PyLong_Check(value) || PyFloat_Check(value) || PyTuple_Check(value);
}

static PyObject *apply_rule(PyObject *self, PyObject *rule, PyObject *g, TapeNode *node,
                            PyObject *saved)
{
    PyObject *sources = PyTuple_GET_ITEM(rule, SOURCES), *term = NULL;
    PyObject *args[MAX_ARGUMENTS + 5] = {self, PyTuple_GET_ITEM(rule, DERIVATIVE), g};
    PyObject **values = args + 3;
    Py_ssize_t taken = 0, count = PyTuple_GET_SIZE(sources);
    bool is_plain = true;
    while (taken < count &&
           (values[taken] = unpacked(PyList_GET_ITEM(saved, index_in(sources, taken)), node)))
        is_plain &= needs_no_conversion(values[taken++]);
    if (taken == count)
        term = is_plain ? PyObject_Vectorcall(args[1], args + 2, count + 1, NULL)
                        : PyObject_VectorcallMethod(names._apply, args, count + 3, NULL);
    release_all(values, taken);
    return term;
}

PyObject *pull_primitive(TapeNode *node, PyObject *gradients, PyObject *wanted)
{
    PyObject *self = PyMethod_Check(node->pullback) ? PyMethod_GET_SELF(node->pullback) : NULL;
    if (self == NULL || !PyObject_TypeCheck(self, PrimitiveType) ||
        PyList_GET_SIZE(gradients) != 1 ||
        PyLong_AsSsize_t(((Primitive *)self)->_arity) > MAX_ARGUMENTS)
        return MISS;
    /* A rule may run any code, which could even release the node. */
    PyObject *held[] = {Py_NewRef(self), Py_NewRef(node->saved),
                        Py_NewRef(((Gradient *)PyList_GET_ITEM(gradients, 0))->value)};
    PyObject *rules = ((Primitive *)self)->_rules, *terms = list_of_none(PyTuple_GET_SIZE(rules));
    for (Py_ssize_t i = 0; terms && i < PyTuple_GET_SIZE(rules); i++) {
        if (PyList_GET_ITEM(wanted, i) != Py_True)
            continue;
        PyObject *term = apply_rule(self, PyTuple_GET_ITEM(rules, i), held[2], node, held[1]);
        if (term == NULL || PyList_SetItem(terms, i, term) < 0)
            Py_CLEAR(terms);
    }
    release_all(held, 3);
    return terms;
}
