/* NumPy's ufuncs and functions, and ndarray's methods, when all their operands are small. */
#include "selection.h"
#include "storage.h"

/* Return the position of a keyword among the keys, or -1. */
static Py_ssize_t position_of(PyObject *keys, PyObject *name)
{
    for (Py_ssize_t i = 0; i < count_of(keys); i++)
        if (is_name(PyTuple_GET_ITEM(keys, i), name))
            return i;
    return -1;
}

static PyObject *call_plainly(Call *call, PyObject *ufunc, PyObject *const *args, Py_ssize_t count)
{
    PyObject *inputs[MAX_ARGUMENTS], *result = MISS;
    PyUFuncObject *details = (PyUFuncObject *)ufunc;
    if (!unwrap_all(call, args, count, inputs))
        return MISS;
    if (details->core_enabled || broadcasts_small(call)) {
        if (!details->core_enabled)
            result = run_elementwise(ufunc, inputs, NULL, NULL);
        else if (!strcmp(details->name, "matmul") && PyDict_GetItem(linked.loops, ufunc))
            result = run_matmul(inputs[0], inputs[1]);
        if (result == MISS)
            result = PyObject_Vectorcall(ufunc, inputs, count, NULL);
    }
    release_all(inputs, count);
    return rewrap(call, result);
}

/* Call `function`, which writes into `owner` if that is not NULL. */
static PyObject *call_writing(PyObject *function, Array *owner, PyObject *const *plain,
                              Py_ssize_t count, PyObject *keys)
{
    bool is_locked = false;
    int status = owner ? begin_write(owner, &is_locked) : 1;
    if (status != 1)
        return status ? NULL : MISS;
    PyObject *result = PyObject_Vectorcall(function, plain, count, keys);
    if (end_write(is_locked) < 0)
        Py_CLEAR(result);
    return result;
}

static PyObject *call_with_options(Call *call, PyObject *ufunc, PyObject *method,
                                   PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_call = is_name(method, names.__call__), is_outer = is_name(method, names.outer);
    Py_ssize_t out_at = position_of(keys, names.out), total = count + count_of(keys);
    PyObject *target = is_name(method, names.at) ? args[0] : NULL;
    if (out_at >= 0) {
        PyObject *outputs = args[count + out_at];
        if (!PyTuple_CheckExact(outputs) || PyTuple_GET_SIZE(outputs) != 1)
            return MISS;
        target = PyTuple_GET_ITEM(outputs, 0);
        call->may_write = true;
    }
    /* Python mends the keywords that NumPy drops or repeats on the way here. */
    if (is_profiled() || (out_at < 0 && position_of(keys, names.where) >= 0) ||
        (!is_call &&
         (position_of(keys, names.array) >= 0 || position_of(keys, names.indices) >= 0 ||
          !PyDict_GetItem(linked.loops, ufunc))))
        return MISS;
    PyObject *plain[MAX_ARGUMENTS], *result = MISS;
    if (!unwrap_all(call, args, total, plain))
        return MISS;
    PyObject *key = is_name(method, names.at) && count > 1 ? without_lists(plain[1]) : NULL;
    if (key)
        Py_SETREF(plain[1], key);
    else
        PyErr_Clear(); /* NumPy can still convert the lists. */
    Array *owner = target && is_ours(target) ? (Array *)target : NULL;
    bool stays_small = is_outer ? multiplies_small(call) : !is_call || broadcasts_small(call);
    if (stays_small && is_call && out_at >= 0 && total == count + 1) {
        PyObject *out = PyTuple_GET_ITEM(plain[count], 0);
        if (PyArray_CheckExact(out))
            result = run_elementwise(ufunc, plain, (PyArrayObject *)out, owner);
    }
    if (stays_small && result == MISS) {
        PyObject *function = is_call ? Py_NewRef(ufunc) : PyObject_GetAttr(ufunc, method);
        result = function ? call_writing(function, owner, plain, count, keys) : NULL;
        bool has_no_kernel = !is_call && !is_outer && !is_name(method, names.reduce) &&
                             !is_name(method, names.accumulate);
        if (is_result(result) && has_no_kernel && count_fallback(call, function) < 0)
            Py_CLEAR(result);
        Py_XDECREF(function);
    }
    release_all(plain, total);
    return rewrap(call, result);
}

static PyObject *try_deferring(PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Array *self = (Array *)args[0];
    PyObject *ufunc = args[1], *right = count == 5 ? args[4] : NULL, *out = NULL;
    if (!is_name(args[2], names.__call__))
        return right && !count_of(keys) && is_name(args[2], names.outer)
                   ? defer_outer(ufunc, self, args[3], right)
                   : MISS;
    if (count_of(keys) == 1 && position_of(keys, names.out) == 0 &&
        PyTuple_CheckExact(args[count]) && PyTuple_GET_SIZE(args[count]) == 1)
        out = PyTuple_GET_ITEM(args[count], 0);
    if (count_of(keys) && !(out && is_ours(out)))
        return MISS;
    return defer(ufunc, self, args[3], right, (Array *)out);
}

/* The arguments are the array, the ufunc, the name of its method, and the inputs. */
PyObject *try_ufunc(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count < 4 || count + count_of(keys) > MAX_ARGUMENTS || !is_ours(args[0]) ||
        !Py_IS_TYPE(args[1], &PyUFunc_Type) || !PyUnicode_CheckExact(args[2]))
        return MISS;
    Call call;
    PyObject *ufunc = args[1], *method = args[2];
    bool is_call = is_name(method, names.__call__);
    PyObject *result = count <= 5 ? try_deferring(args, count, keys) : MISS;
    if (result != MISS)
        return result;
    if ((is_call && count - 3 != ((PyUFuncObject *)ufunc)->nin) || !readable((Array *)args[0]) ||
        is_overridden(ufunc) || !begin_call(&call, (Array *)args[0]))
        return MISS;
    if (is_call && !count_of(keys))
        return end_call(&call, call_plainly(&call, ufunc, args + 3, count - 3));
    return end_call(&call, call_with_options(&call, ufunc, method, args + 3, count - 3, keys));
}

/* The fields of `Plan`, and the values of `Action`, in backends/interface/shortcuts.py. */
enum { IMPLEMENTATION, METHOD, SHORTCUT, ACTION, HARMLESS_POSITIONS, IS_COUNTED, PLAN_FIELDS };
enum { COMPUTES, BROADCASTS, MULTIPLIES, VIEWS, RESHAPES, UPDATES, SHARES, REPEATS };

static Py_ssize_t number_in(PyObject *plan, int field)
{
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(plan, field));
}

/* Tell whether a call surely reads no element of its first argument, which may then be large. */
static bool only_views(Py_ssize_t action, Array *self, PyObject *const *args, Py_ssize_t count,
                       PyObject *keys)
{
    if (!count || args[0] != (PyObject *)self || self->storage == Py_None)
        return false;
    for (Py_ssize_t i = 1; action == RESHAPES && i < count; i++)
        if (PyUnicode_Check(args[i])) /* It names an order. */
            return false;
    return action == VIEWS ||
           (action == RESHAPES && !count_of(keys) && PyArray_IS_C_CONTIGUOUS(geometry_of(self)));
}

/* Return the one argument that a call writes, None if there is none, or NULL if that is unknown. */
static PyObject *target_of(PyObject *plan, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (number_in(plan, ACTION) == UPDATES)
        return count ? args[0] : NULL;
    Py_ssize_t harmless = number_in(plan, HARMLESS_POSITIONS),
               out_at = position_of(keys, names.out);
    if (!harmless || count > harmless || position_of(keys, names.overwrite_input) >= 0)
        return NULL;
    return out_at < 0 ? Py_None : PyTuple_Check(args[count + out_at]) ? NULL : args[count + out_at];
}

/* Return how many times an integer or a tuple of them repeats an array. Any other counts as 1. */
static double repetitions(PyObject *counts)
{
    npy_intp count;
    double total = read_index(counts, &count) ? (double)count : 1;
    for (Py_ssize_t i = 0; PyTuple_CheckExact(counts) && i < PyTuple_GET_SIZE(counts); i++)
        total *= read_index(PyTuple_GET_ITEM(counts, i), &count) ? (double)count : 1;
    return total;
}

/* Tell whether Python has a better way for a call, by the size of the array that it is made on. */
static bool is_for_python(const Call *call, Py_ssize_t action, PyObject *second)
{
    PyArrayObject *view = geometry_of(call->prototype);
    double size = (double)size_of(view);
    return size >= (double)call->limit ||
           (action == REPEATS && second && size * repetitions(second) >= (double)call->limit) ||
           (action == SHARES && PyArray_NDIM(view) > 1 && size >= limit_named(names.SHARE_SIZE));
}

static PyObject *run_plan(Call *call, PyObject *function, PyObject *plan, PyObject *const *args,
                          Py_ssize_t count, PyObject *keys)
{
    Py_ssize_t total = count + count_of(keys), action = number_in(plan, ACTION);
    if (only_views(action, call->prototype, args, count, keys))
        call->of_any_size = args[0];
    else if (is_for_python(call, action, count > 1 ? args[1] : NULL))
        return MISS;
    PyObject *plain[MAX_ARGUMENTS], *result = MISS, *target = target_of(plan, args, count, keys);
    call->may_write = target != Py_None;
    if (position_of(keys, names.device) >= 0 || !unwrap_all(call, args, total, plain))
        return MISS;
    bool stays_small = action == MULTIPLIES ? multiplies_small(call)
                                            : action != BROADCASTS || broadcasts_small(call);
    /* An unknown function may also keep an argument, for which a storage must be exported. */
    if (stays_small && (target || !call->has_storage)) {
        if (target == NULL)
            expose_operands(call);
        PyObject *method = PyTuple_GET_ITEM(plan, METHOD);
        bool has_method = method != Py_None && count && count <= 2 && PyArray_CheckExact(plain[0]);
        if (total == count)
            result = run_shortcut(number_in(plan, SHORTCUT), plain, count);
        if (result == MISS)
            result = call_writing(has_method ? method : PyTuple_GET_ITEM(plan, IMPLEMENTATION),
                                  target && is_ours(target) ? (Array *)target : NULL, plain, count,
                                  keys);
        if (is_result(result) && PyTuple_GET_ITEM(plan, IS_COUNTED) == Py_True &&
            count_fallback(call, function) < 0)
            Py_CLEAR(result);
    }
    release_all(plain, total);
    return rewrap(call, result);
}

/* Make a view of an array that is pending or on a device. NumPy works it out over the phantom. */
static PyObject *view_without_values(Array *self, PyObject *plan, PyObject *const *args,
                                     Py_ssize_t count, PyObject *keys)
{
    PyArrayObject *view = geometry_of(self);
    if (!view || !only_views(number_in(plan, ACTION), self, args, count, keys) ||
        number_in(plan, ACTION) != VIEWS || !has_plain_numbers(view))
        return MISS;
    PyObject *plain[MAX_ARGUMENTS] = {(PyObject *)view};
    for (Py_ssize_t i = 1; i < count + count_of(keys); i++)
        if (!is_inert(plain[i] = args[i]))
            return MISS;
    Py_INCREF(view);
    PyObject *function = PyTuple_GET_ITEM(plan, IMPLEMENTATION);
    PyObject *made = PyObject_Vectorcall(function, plain, count, keys);
    PyArrayObject *part = (PyArrayObject *)made;
    PyObject *result = made ? MISS : NULL;
    if (made && PyArray_CheckExact(made) && part != view && self->view == (PyObject *)view &&
        PyArray_BASE(part) == PyArray_BASE(view))
        result = new_view_of(self, Py_NewRef(made));
    Py_XDECREF(made);
    Py_DECREF(view);
    return result;
}

static PyObject *call_function(PyObject *self, PyObject *function, PyObject *const *args,
                               Py_ssize_t count, PyObject *keys)
{
    Call call;
    if (count + count_of(keys) > MAX_ARGUMENTS || is_profiled())
        return MISS;
    PyObject *plan = Py_XNewRef(PyDict_GetItemWithError(linked.plans, function)), *result = MISS;
    if (plan == NULL &&
        (PyErr_Occurred() || !(plan = PyObject_CallOneArg(linked.find_plan, function))))
        return NULL;
    bool is_plan = PyTuple_Check(plan) && PyTuple_GET_SIZE(plan) == PLAN_FIELDS;
    if (is_plan)
        result = run_deferral(number_in(plan, SHORTCUT), (Array *)self, args, count, keys);
    if (is_plan && result == MISS && readable((Array *)self) && begin_call(&call, (Array *)self))
        result = end_call(&call, run_plan(&call, function, plan, args, count, keys));
    else if (is_plan && result == MISS)
        result = view_without_values((Array *)self, plan, args, count, keys);
    Py_DECREF(plan);
    return result;
}

/* The arguments are the array, the function, the types, a tuple and a dict. */
PyObject *try_function(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 5 || count_of(keys) || !is_ours(args[0]) || !PyTuple_CheckExact(args[2]) ||
        !PyTuple_CheckExact(args[3]) || !PyDict_CheckExact(args[4]) || is_overridden(args[1]))
        return MISS;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[2]); i++) {
        PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(args[2], i);
        if (type != Py_TYPE(args[0]) && type != &PyArray_Type &&
            !(PyType_Check(type) && PyType_IsSubtype(type, ArrayType)))
            return MISS;
    }
    int needs = needs_in(PyEval_GetGlobals());
    if (needs < 0 || needs & PLAIN_RESULTS)
        return needs < 0 ? NULL : MISS;
    PyObject **positional = ((PyTupleObject *)args[3])->ob_item;
    Py_ssize_t given = PyTuple_GET_SIZE(args[3]), named = PyDict_GET_SIZE(args[4]);
    if (named == 0)
        return call_function(args[0], args[1], positional, given, NULL);
    if (given + named > MAX_ARGUMENTS)
        return MISS;
    if ((keys = PyTuple_New(named)) == NULL)
        return NULL;
    PyObject *all[MAX_ARGUMENTS], *key, *value;
    Py_ssize_t filled = 0;
    memcpy(all, positional, given * sizeof *all);
    for (Py_ssize_t at = 0;
         filled < named && PyDict_Next(args[4], &at, &key, &value) && PyUnicode_CheckExact(key);
         filled++) {
        PyTuple_SET_ITEM(keys, filled, Py_NewRef(key));
        all[given + filled] = Py_NewRef(value);
    }
    PyObject *result = filled == named ? call_function(args[0], args[1], all, given, keys) : MISS;
    release_all(all + given, filled);
    Py_DECREF(keys);
    return result;
}

/* `data` holds ndarray's method, the function whose overrides it obeys, and its shortcut. */
PyObject *try_method(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (!count || !is_ours(args[0]) || is_overridden(PyTuple_GET_ITEM(data, 1)))
        return MISS;
    PyObject *result = run_deferral(number_in(data, 2), (Array *)args[0], args, count, keys);
    if (result == MISS && !count_of(keys))
        result = run_method_shortcut(number_in(data, 2), args, count);
    return result == MISS ? call_function(args[0], PyTuple_GET_ITEM(data, 0), args, count, keys)
                          : result;
}

/* `data` holds a method of ndarray whose result has no view in it. The array may be of any size. */
PyObject *try_conversion(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    PyObject *plain[MAX_ARGUMENTS];
    Py_ssize_t total = count + count_of(keys);
    if (!count || total > MAX_ARGUMENTS || !is_ours(args[0]) || !readable((Array *)args[0]))
        return MISS;
    memcpy(plain, args, total * sizeof *plain);
    plain[0] = Py_NewRef(((Array *)args[0])->view);
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(data, 0), plain, count, keys);
    Py_DECREF(plain[0]);
    return result;
}
