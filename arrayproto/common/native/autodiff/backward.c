/* Visiting a node in a backward pass that is not itself recorded. */
#include "autodiff.h"

static PyObject *wanted_among(PyObject *inputs, PyObject *origin)
{
    PyObject *wanted = PyList_New(PyTuple_GET_SIZE(inputs));
    for (Py_ssize_t i = 0; wanted && i < PyTuple_GET_SIZE(inputs); i++) {
        PyObject *variable = PyTuple_GET_ITEM(inputs, i);
        bool is_wanted =
            variable != Py_None && PySet_Contains(node_in(variable)->origins, origin) == 1;
        PyList_SET_ITEM(wanted, i, PyBool_FromLong(is_wanted));
    }
    return wanted;
}

static PyObject *terms_of(TapeNode *node, PyObject *gradients, PyObject *wanted)
{
    PyObject *terms = pull_primitive(node, gradients, wanted);
    if (terms != MISS)
        return terms;
    PyObject *pullback = Py_NewRef(node->pullback), *saved = unpacked(node->saved, node);
    terms = saved ? PyObject_CallFunctionObjArgs(pullback, gradients, saved, wanted, NULL) : NULL;
    Py_DECREF(pullback);
    Py_XDECREF(saved);
    if (terms)
        Py_SETREF(terms, PySequence_List(terms));
    if (terms && PyList_GET_SIZE(terms) != PyList_GET_SIZE(wanted))
        Py_SETREF(terms, PyErr_Format(PyExc_ValueError, "a pullback gave too many or too few"));
    return terms;
}

/* Return the `Gradient` of a node's only result. It is new if nothing has reached it yet. */
static Gradient *total_for(BackwardPass *pass, TapeNode *node)
{
    PyObject *totals = PyDict_GetItem(pass->totals, (PyObject *)node);
    if (totals)
        return (Gradient *)Py_NewRef(PyList_GET_ITEM(totals, 0));
    Gradient *total = (Gradient *)GradientType->tp_alloc(GradientType, 0);
    if (total == NULL)
        return NULL;
    total->_spec = Py_NewRef(PyList_GET_ITEM(node->specs, 0));
    total->_is_own = Py_NewRef(Py_False);
    total->value = Py_NewRef(Py_None);
    totals = Py_BuildValue("[O]", total);
    if (totals == NULL || PyDict_SetItem(pass->totals, (PyObject *)node, totals) < 0 ||
        comes_to(PyObject_CallFunction(linked.heappush, "O(NO)", pass->waiting,
                                       PyNumber_Negative(node->number), node), NULL))
        Py_CLEAR(total);
    Py_XDECREF(totals);
    return total;
}

static bool is_among(PyObject *term, PyObject *gradients)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(gradients); i++) {
        PyObject *gradient = PyList_GET_ITEM(gradients, i);
        if (gradient != Py_None && ((Gradient *)gradient)->value == term)
            return true;
    }
    return false;
}

/* Do as `BackwardPass.add` does, which takes over unless the term fits its variable as it is. */
static int add(BackwardPass *pass, PyObject *variable, PyObject *term, PyObject *gradients)
{
    TapeNode *node = node_in(variable);
    PyArrayObject *view = geometry_if_ours(term);
    PyObject *spec = PyList_GET_ITEM(node->specs, 0);
    if (view == NULL || PyList_GET_SIZE(node->specs) != 1 || !PyArray_NDIM(view) ||
        PyTuple_GET_ITEM(spec, DTYPE) != (PyObject *)PyArray_DESCR(view) ||
        !has_values(PyTuple_GET_ITEM(spec, SHAPE), PyArray_DIMS(view), PyArray_NDIM(view)))
        return comes_to(PyObject_CallMethodObjArgs((PyObject *)pass, names.add, variable, term,
                                                   gradients, NULL), NULL);
    bool may_write = ((Array *)term)->base == Py_None && PyArray_ISWRITEABLE(view);
    Gradient *total = total_for(pass, node);
    if (total == NULL)
        return -1;
    bool is_first = total->value == Py_None;
    PyObject *sum = is_first ? Py_NewRef(term) : PyNumber_Add(total->value, term);
    if (sum) {
        bool is_own = !is_first || (may_write && !is_among(term, gradients));
        Py_SETREF(total->_is_own, PyBool_FromLong(is_own));
        Py_SETREF(total->value, sum);
    }
    Py_DECREF(total);
    return sum ? 0 : -1;
}

/* The arguments are those of `BackwardPass.visit`. */
PyObject *try_visit(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 3 || ((TapeNode *)args[1])->pullback == Py_None || is_recording())
        return MISS;
    BackwardPass *pass = (BackwardPass *)args[0];
    TapeNode *node = (TapeNode *)args[1];
    PyObject *inputs = PySequence_Tuple(node->inputs);
    PyObject *wanted = inputs ? wanted_among(inputs, pass->origin) : NULL;
    PyObject *terms = wanted ? terms_of(node, args[2], wanted) : NULL;
    int status = terms ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(terms); i++)
        if (PyList_GET_ITEM(wanted, i) == Py_True && PyList_GET_ITEM(terms, i) != Py_None)
            status = add(pass, PyTuple_GET_ITEM(inputs, i), PyList_GET_ITEM(terms, i), args[2]);
    if (status == 0 && pass->retains != Py_True && node->is_reusable != Py_True) {
        Py_SETREF(node->pullback, Py_NewRef(Py_None));
        Py_SETREF(node->saved, Py_NewRef(no_arguments));
        Py_SETREF(node->inputs, Py_NewRef(no_arguments));
    }
    Py_XDECREF(inputs);
    Py_XDECREF(wanted);
    Py_XDECREF(terms);
    return status ? NULL : Py_NewRef(Py_None);
}
