/* Recording on the tape, and deciding which operands are safe to read later. */
#include "storage.h"

#define SHORTEST_ROW 16 /* NumPy's buffers are quicker for many rows that are shorter. */

Tape tape;
static PyObject *late_error;

/* Tell whether every write to an array's memory has to pass through us. A -1 is an error. */
static int is_private(Array *array)
{
    if (array->storage != Py_None)
        return has_private_storage(array);
    Array *owner = owner_of_memory(array);
    return owner && owner->is_private;
}

static bool is_dense(const Operands *given, int i)
{
    PyArrayObject *view = given->views[i];
    return !view || (PyArray_IS_C_CONTIGUOUS(view) && size_of(view) == given->size);
}

static bool has_long_rows(const Operands *given, bool is_target_dense)
{
    bool are_dense = is_target_dense;
    for (int i = 0; i < given->count; i++)
        are_dense &= is_dense(given, i);
    npy_intp row = given->shape[given->ndim - 1];
    return are_dense || row >= SHORTEST_ROW || row >= limit_named(names.DEFERRED_SIZE);
}

static bool has_shape(int ndim, const npy_intp *shape)
{
    return tape.ndim == ndim && !memcmp(tape.shape, shape, ndim * sizeof *shape);
}

/* Tell whether an array's memory is that of a result on the tape, its own or another's. */
static bool lies_in_result(Array *array)
{
    Array *owner = array->storage == Py_None ? owner_of_memory(array) : NULL;
    return owner && owner->place_on_tape;
}

PyArrayObject *view_apart_from_tape(Array *array)
{
    bool is_apart = !tape.store.array && array->storage == Py_None && geometry_of(array) &&
                    !lies_in_result(array);
    return is_apart ? geometry_of(array) : readable(array);
}

/* Tell whether an operation, and the casts that it may need, can join those on the tape. */
static bool fits_on_tape(const Operands *given)
{
    if (tape.length + given->count >= MAX_OPERATIONS ||
        tape.input_count + given->count > MAX_INPUTS || tape.store.array ||
        !has_shape(given->ndim, given->shape))
        return false;
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        if (given->views[i] && !array->place_on_tape && lies_in_result(array))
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

/* Convert an operation's numbers, unless it cannot be deferred. Return 1, 0 or -1. */
static int prepare(Operation *operation, const Operands *given, bool is_target_dense)
{
    Operation cast;
    int status = given->is_in_c_order && has_long_rows(given, is_target_dense) &&
                 (operation->is_exact || is_target_dense);
    for (int i = 0; status == 1 && i < given->count; i++) {
        int kind = given->kinds[i], type = operation->types[i];
        if (given->views[i] == NULL)
            status = convert_number(given->values[i], kind, type, &operation->scalars[i]);
        else if ((kind != type && !describe_cast(&cast, kind, type)) ||
                 (!operation->is_exact && !is_dense(given, i)))
            status = 0;
        else
            status = is_private((Array *)given->values[i]);
    }
    return status == 1 ? wanted_warnings(&operation->warns) : status;
}

/* Tell whether the operands can still be read later. A finaliser or another thread may have run
 * since `prepare`. No Python code runs here. */
static bool are_safe(const Operands *given)
{
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        if (given->views[i] &&
            ((PyObject *)given->views[i] != array->view || !stays_private(array)))
            return false;
    }
    return true;
}

static void begin_tape(Array *prototype, int ndim, const npy_intp *shape)
{
    tape.ndim = ndim;
    memcpy(tape.shape, shape, ndim * sizeof *shape);
    tape.backend = Py_NewRef(prototype->backend);
}

static void append(Operation *operation, const Operands *given, Array *result)
{
    if (tape.backend == NULL)
        begin_tape(given->prototype, given->ndim, given->shape);
    for (int i = 0; i < given->count; i++) {
        operation->args[i] = argument_for(given, i);
        if (given->views[i] && given->kinds[i] != operation->types[i]) {
            Operation *cast = &tape.operations[tape.length];
            describe_cast(cast, given->kinds[i], operation->types[i]);
            cast->args[0] = operation->args[i];
            cast->warns = operation->warns;
            cast->result = NULL;
            operation->args[i] = tape.length++;
        }
    }
    operation->result = result;
    tape.operations[tape.length++] = *operation;
}

static PyObject *new_result(Operation *operation, const Operands *given)
{
    int status = prepare(operation, given, true);
    if (status != 1)
        return status ? NULL : MISS;
    PyObject *view = empty_ndarray(type_of(operation), given->ndim, given->shape, false);
    Array *result = (Array *)new_like(given->prototype, view);
    if (result == NULL)
        return NULL;
    while (tape.length && are_safe(given) && !fits_on_tape(given))
        run_tape();
    if (!are_safe(given)) {
        Py_DECREF(result);
        return MISS;
    }
    append(operation, given, result);
    result->is_private = true;
    result->place_on_tape = tape.length;
    tape.results_alive++;
    return (PyObject *)result;
}

/* How a store lies against the elements that are read for it, from the best to the worst. */
typedef enum { APART, IN_PLACE, ACROSS } Overlap;

static Overlap overlap_of(const Region *target, int type, PyArrayObject *input,
                          const npy_intp *strides)
{
    if (!may_overlap(target, itemsize_of(type), input))
        return APART;
    bool is_same = target->data == PyArray_BYTES(input) && type == PyArray_TYPE(input);
    for (int axis = 0; is_same && axis < target->ndim; axis++)
        is_same = target->shape[axis] == 1 || target->strides[axis] == strides[axis];
    return is_same ? IN_PLACE : ACROSS;
}

static Overlap overlap_with_tape(const Region *target, int type)
{
    Overlap worst = APART;
    for (int k = 0; k < tape.input_count; k++) {
        Overlap overlap = overlap_of(target, type, tape.inputs[k], tape.strides[k]);
        worst = Py_MAX(worst, overlap);
    }
    return worst;
}

static void close_with_store(PyArrayObject *view, const Region *target)
{
    tape.store.array = (PyArrayObject *)Py_NewRef(view);
    tape.store.region = *target;
    tape.store.is_in_place = overlap_with_tape(target, PyArray_TYPE(view)) == IN_PLACE;
    tape.results_alive++;
}

/* Tell whether a store could follow the tape's operations in their kernel, whenever that runs. */
static bool may_store_later(Array *array, const Region *target)
{
    return !tape.store.array && has_shape(target->ndim, target->shape) && stays_private(array) &&
           is_open(array) && !lies_in_result(array) &&
           overlap_with_tape(target, PyArray_TYPE((PyArrayObject *)array->view)) != ACROSS;
}

static PyObject *update(Operation *operation, const Operands *given, Array *out)
{
    PyArrayObject *view = Py_IS_TYPE(out, Py_TYPE(given->prototype)) ? geometry_of(out) : NULL;
    Region target;
    if (!view || PyArray_NDIM(view) != given->ndim ||
        !can_take(view, region_of(view, &target), given))
        return MISS;
    for (int i = 0; i < given->count; i++)
        if (given->views[i] &&
            overlap_of(&target, PyArray_TYPE(view), given->views[i], given->strides[i]) == ACROSS)
            return MISS;
    int status = prepare(operation, given, PyArray_IS_C_CONTIGUOUS(view));
    if (status != 1 || out->view != (PyObject *)view || type_of(operation) != PyArray_TYPE(view))
        return status < 0 ? NULL : MISS;
    /* Unless it joins other operations it runs at once, after `writable` has emptied the tape. */
    bool waits = tape.length && fits_on_tape(given) && may_store_later(out, &target);
    if (!waits && (status = writable(out)) != 1)
        return status ? NULL : MISS;
    if ((!waits && tape.length) || !are_safe(given) || out->view != (PyObject *)view)
        return MISS;
    append(operation, given, NULL);
    close_with_store(view, &target);
    if (!waits)
        run_tape();
    return raise_late_error() < 0 ? NULL : Py_NewRef(out);
}

PyObject *put_on_tape(Operation *operation, const Operands *given, Array *out)
{
    return out ? update(operation, given, out) : new_result(operation, given);
}

int store_by_tape(Array *array, const Region *target, PyObject *value)
{
    Operands given;
    PyArrayObject *view = (PyArrayObject *)array->view;
    if (!take_operands(name_operands(&given, NULL, array, value, NULL)) ||
        given.size < limit_named(names.DEFERRED_SIZE) || !can_take(view, target, &given) ||
        given.kinds[0] != PyArray_TYPE(view) || !given.is_in_c_order ||
        !has_long_rows(&given, false) || is_profiled() || given.size >= lazy_size(array))
        return 0;
    if (tape.length && ((Array *)value)->place_on_tape == tape.length &&
        tape.operations[tape.length - 1].is_exact && may_store_later(array, target)) {
        close_with_store(view, target);
        return 1;
    }
    if (overlap_of(target, given.kinds[0], given.views[0], given.strides[0]) != APART ||
        readable((Array *)value) == NULL)
        return 0;
    int status = writable(array);
    if (status != 1 || tape.length || array->view != (PyObject *)view ||
        readable((Array *)value) != given.views[0])
        return status < 0 ? -1 : 0;
    begin_tape(array, given.ndim, given.shape);
    argument_for(&given, 0);
    close_with_store(view, target);
    run_tape();
    return 1;
}

/* Empty the tape before letting go of what it holds, since that can run finalisers. */
static void clear_tape(void)
{
    PyArrayObject *views[MAX_INPUTS + 1];
    PyObject *backend = tape.backend;
    int count = tape.input_count;
    memcpy(views, tape.inputs, count * sizeof *views);
    if (tape.store.array)
        views[count++] = tape.store.array;
    for (int i = 0; i < tape.length; i++)
        if (tape.operations[i].result)
            tape.operations[i].result->place_on_tape = 0;
    tape.length = tape.input_count = tape.results_alive = 0;
    tape.store.array = NULL;
    tape.backend = NULL;
    while (count)
        release_view((PyObject *)views[--count]);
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

/* Return, for `core/tape.report`, each op with its errors and those that it should warn of. */
static PyObject *list_errors(const int *errors, PyObject *const *ops, const int *warns,
                             int count)
{
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < count; i++) {
        PyObject *item = Py_BuildValue("Oii", ops[i], errors[i], warns[i]);
        if (item == NULL || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

void run_tape(void)
{
    Outcome outcome;
    PyObject *type, *error, *traceback, *ops[MAX_OPERATIONS];
    int length = tape.length, warns[MAX_OPERATIONS], found = 0;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *backend = Py_NewRef(tape.backend);
    replay(&outcome);
    for (int i = 0; i < length; i++) {
        ops[i] = tape.operations[i].op;
        warns[i] = tape.operations[i].warns;
        found |= outcome.errors[i] & warns[i];
    }
    clear_tape();
    if (found)
        check_call(PyObject_CallFunction(linked.report, "Ni",
                                         list_errors(outcome.errors, ops, warns, length),
                                         outcome.are_errors_pooled));
    if (outcome.request)
        check_call(
            PyObject_CallFunctionObjArgs(linked.compile_tape, outcome.request, backend, NULL));
    Py_XDECREF(outcome.request);
    Py_DECREF(backend);
    PyErr_Restore(type, error, traceback);
}
