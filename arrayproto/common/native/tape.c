/* Recording on the tape, and deciding which operands are safe to read later. */
#include "storage.h"

#define SHORTEST_ROW 16 /* NumPy's buffers are quicker for many rows that are shorter. */

Tape tape;
static PyObject *late_error;

static npy_intp deferred_size(void)
{
    PyObject *size = PyDict_GetItemWithError(PyModule_GetDict(linked.limits), names.DEFERRED_SIZE);
    return size && PyLong_CheckExact(size) ? PyLong_AsSsize_t(size) : NPY_MAX_INTP;
}

/* Return what `signals.wanted_warnings` does, with -1 for None and -2 for an error. Its answer is
 * kept for as long as the error state and the filters look the same. */
static int wanted_warnings(void)
{
    static PyObject *seen[3];
    static Py_ssize_t seen_length;
    static int answer;
    PyObject *filters = PyDict_GetItemWithError(PyModule_GetDict(linked.warnings), names.filters);
    PyObject *state = NULL;
    if (filters == NULL || !PyList_CheckExact(filters) ||
        !PyContextVar_CheckExact(linked.error_state) ||
        PyContextVar_Get(linked.error_state, Py_None, &state) < 0)
        return PyErr_Occurred() ? -2 : -1;
    Py_ssize_t length = PyList_GET_SIZE(filters);
    PyObject *now[3] = {state, filters, length ? PyList_GET_ITEM(filters, 0) : Py_None};
    if (length != seen_length || memcmp(now, seen, sizeof now)) {
        for (int i = 0; i < 3; i++)
            Py_INCREF(now[i]);
        PyObject *wanted = PyObject_CallNoArgs(linked.wanted_warnings), *before[3];
        memcpy(before, seen, sizeof seen);
        memcpy(seen, now, sizeof seen);
        answer = wanted == NULL ? -2 : wanted == Py_None ? -1 : (int)PyLong_AsLong(wanted);
        seen_length = wanted ? length : -1;
        Py_XDECREF(wanted);
        for (int i = 0; i < 3; i++)
            Py_XDECREF(before[i]);
    }
    Py_DECREF(state);
    return answer;
}

/* Tell whether every write to an array's memory has to pass through us. A -1 is an error. */
static int is_private(Array *array)
{
    if (array->storage != Py_None)
        return has_private_storage(array);
    Array *owner = owner_of_memory(array);
    if (owner == array && Py_REFCNT(array->view) == 1)
        note_sole_owner(array);
    return owner && owner->is_private;
}

typedef struct {
    int count, kinds[2], ndim;
    PyObject *values[2];
    PyArrayObject *views[2]; /* A number has none. */
    npy_intp shape[MAX_AXES], strides[2][MAX_AXES];
} Operands;

static bool take_operands(Operands *given, Array *prototype)
{
    given->ndim = 0;
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        given->views[i] = NULL;
        if (!Py_IS_TYPE(array, Py_TYPE(prototype))) {
            if ((given->kinds[i] = kind_of_number(given->values[i])) < 0)
                return false;
            continue;
        }
        PyArrayObject *view = given->views[i] = geometry_of(array);
        if (!view || array->backend != prototype->backend || !has_plain_numbers(view) ||
            PyArray_NDIM(view) > MAX_AXES || PyArray_TYPE(view) == NPY_HALF)
            return false;
        given->kinds[i] = PyArray_TYPE(view);
        given->ndim = Py_MAX(given->ndim, PyArray_NDIM(view));
    }
    return given->ndim > 0;
}

/* Broadcast the operands. Return false unless NumPy would give the result C's order. */
static bool lay_out(Operands *given)
{
    npy_intp outer[2] = {NPY_MAX_INTP, NPY_MAX_INTP};
    for (int axis = 0; axis < given->ndim; axis++) {
        npy_intp extent = 1;
        for (int i = 0; i < given->count; i++) {
            PyArrayObject *view = given->views[i];
            int own = view ? axis - given->ndim + PyArray_NDIM(view) : -1;
            npy_intp length = own < 0 ? 1 : PyArray_DIM(view, own);
            npy_intp stride = given->strides[i][axis] = length == 1 ? 0 : PyArray_STRIDE(view, own);
            if ((length != 1 && extent != 1 && length != extent) || Py_ABS(stride) > outer[i])
                return false;
            extent = length == 1 ? extent : length;
            outer[i] = stride ? Py_ABS(stride) : outer[i];
        }
        given->shape[axis] = extent;
    }
    return true;
}

static bool has_long_rows(const Operands *given, npy_intp size, npy_intp shortest)
{
    bool are_dense = true;
    for (int i = 0; i < given->count; i++) {
        PyArrayObject *view = given->views[i];
        are_dense &= !view || (PyArray_IS_C_CONTIGUOUS(view) && size_of(view) == size);
    }
    return are_dense || given->shape[given->ndim - 1] >= shortest;
}

/* Tell whether an operation can join those on the tape, rather than having to wait for them. */
static bool fits_on_tape(const Operands *given)
{
    if (tape.length == MAX_OPERATIONS || tape.input_count + given->count > MAX_INPUTS ||
        tape.ndim != given->ndim || memcmp(tape.shape, given->shape, tape.ndim * sizeof(npy_intp)))
        return false;
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        Array *owner = given->views[i] && array->storage == Py_None ? owner_of_memory(array) : NULL;
        if (owner && owner != array && owner->place_on_tape) /* It is a view of a result. */
            return false;
    }
    return true;
}

static int argument_for(const Operands *given, int i)
{
    PyArrayObject *view = given->views[i];
    if (view == NULL)
        return FIRST_SCALAR;
    if (((Array *)given->values[i])->place_on_tape)
        return ((Array *)given->values[i])->place_on_tape - 1;
    size_t nbytes = tape.ndim * sizeof(npy_intp);
    for (int k = 0; k < tape.input_count; k++)
        if (PyArray_BYTES(tape.inputs[k]) == PyArray_BYTES(view) &&
            PyArray_TYPE(tape.inputs[k]) == PyArray_TYPE(view) &&
            !memcmp(tape.strides[k], given->strides[i], nbytes))
            return FIRST_INPUT + k;
    memcpy(tape.strides[tape.input_count], given->strides[i], nbytes);
    tape.inputs[tape.input_count] = (PyArrayObject *)Py_NewRef(view);
    return FIRST_INPUT + tape.input_count++;
}

/* Find the loop, and convert a number for it. Return 1, 0 or -1. */
static int bind_loop(Operation *operation, const Operands *given)
{
    Loop *loop = &operation->loop;
    int status = find_loop((PyObject *)operation->ufunc, given->kinds[0], given->kinds[1], loop);
    for (int i = 0; status == 1 && i < given->count; i++)
        status = loop->is_exact &&
                 (given->views[i] ? given->kinds[i] == loop->types[i]
                                  : convert_number(given->values[i], given->kinds[i],
                                                   loop->types[i], &operation->scalar));
    return status == 1 && type_of(operation) == NPY_HALF ? 0 : status;
}

/* Tell whether the operands can still be read later. No Python code runs here. */
static bool are_safe(const Operands *given)
{
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        if (given->views[i] && ((PyObject *)given->views[i] != array->view || !stays_private(array)))
            return false;
    }
    return true;
}

static PyObject *record(Operation *operation, const Operands *given, Array *prototype)
{
    PyObject *result =
        new_like(prototype, empty_ndarray(type_of(operation), given->ndim, given->shape, false));
    if (result == NULL)
        return NULL;
    while (tape.length && are_safe(given) && !fits_on_tape(given))
        run_tape();
    if (!are_safe(given)) { /* A finaliser or another thread has run in the meantime. */
        Py_DECREF(result);
        return MISS;
    }
    if (tape.length == 0) {
        tape.ndim = given->ndim;
        memcpy(tape.shape, given->shape, sizeof tape.shape);
        tape.backend = Py_NewRef(prototype->backend);
    }
    for (int i = 0; i < given->count; i++)
        operation->args[i] = argument_for(given, i);
    operation->result = (Array *)result;
    operation->result->is_private = true;
    operation->result->place_on_tape = ++tape.length;
    tape.operations[tape.length - 1] = *operation;
    tape.results_alive++;
    return result;
}

PyObject *defer(PyObject *object, Array *prototype, PyObject *left, PyObject *right)
{
    PyUFuncObject *ufunc = (PyUFuncObject *)object;
    Operands given = {.count = ufunc->nin, .values = {left, right}};
    if (ufunc->nout != 1 || ufunc->core_enabled || given.count != 1 + (right != NULL) ||
        !take_operands(&given, prototype) || !lay_out(&given))
        return MISS;
    npy_intp size = product_of(given.shape, given.ndim), least = deferred_size();
    if (size < least || size >= lazy_size(prototype) || is_profiled() || is_overridden(object) ||
        !has_long_rows(&given, size, Py_MIN(least, SHORTEST_ROW)))
        return MISS;
    Operation operation = {.ufunc = ufunc};
    int status = bind_loop(&operation, &given);
    for (int i = 0; status == 1 && i < given.count; i++)
        if (given.views[i])
            status = is_private((Array *)given.values[i]);
    if (status == 1 && (operation.warns = wanted_warnings()) < 0)
        status = operation.warns + 1;
    return status == 1 ? record(&operation, &given, prototype) : status ? NULL : MISS;
}

/* Empty the tape before letting go of what it holds, since that can run finalisers. */
static void clear_tape(void)
{
    PyArrayObject *inputs[MAX_INPUTS];
    PyObject *backend = tape.backend;
    int count = tape.input_count;
    memcpy(inputs, tape.inputs, count * sizeof *inputs);
    for (int i = 0; i < tape.length; i++)
        if (tape.operations[i].result)
            tape.operations[i].result->place_on_tape = 0;
    tape.length = tape.input_count = tape.results_alive = 0;
    while (count)
        release_view((PyObject *)inputs[--count]);
    Py_DECREF(backend);
}

void drop_result(Array *array)
{
    tape.operations[array->place_on_tape - 1].result = NULL;
    array->place_on_tape = 0;
    if (--tape.results_alive == 0)
        clear_tape();
}

int raise_late_error(void)
{
    if (late_error == NULL)
        return 0;
    PyErr_SetObject((PyObject *)Py_TYPE(late_error), late_error);
    Py_CLEAR(late_error);
    return -1;
}

static int raise_if_left(void *unused) { return raise_late_error(); }

/* The error may be a signal handler's, and a loop that stays in the core would never ask for it. */
static void check_call(PyObject *result)
{
    if (result == NULL) {
        Py_XSETREF(late_error, take_error());
        if (PyLong_AsUnsignedLong(linked.main_thread) == PyThread_get_thread_ident())
            Py_AddPendingCall(raise_if_left, NULL);
    }
    Py_XDECREF(result);
}

void run_tape(void)
{
    int errors[MAX_OPERATIONS] = {0}, length = tape.length;
    const char *culprits[MAX_OPERATIONS];
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *request = replay(errors), *backend = Py_NewRef(tape.backend);
    for (int i = 0; i < length; i++)
        culprits[i] = tape.operations[i].ufunc->name;
    clear_tape();
    for (int i = 0; i < length; i++)
        if (errors[i])
            check_call(PyObject_CallFunction(linked.report, "i((sii))", errors[i], culprits[i],
                                             errors[i], errors[i]));
    if (request)
        check_call(PyObject_CallFunctionObjArgs(linked.compile_tape, request, backend, NULL));
    Py_XDECREF(request);
    Py_DECREF(backend);
    PyErr_Restore(type, error, traceback);
}
