/* Calling a ufunc's inner loop directly, which spares NumPy's dispatch and its iterator.
 *
 * A loop may pick its instructions by the strides, and so differ in the last bit. It is therefore
 * given the very row that NumPy would give it, unless its results are exact. */
#include "storage.h"

#define UNKNOWN 0
#define NO_LOOP 255
#define LONG_ENOUGH_TO_SHARE 4096 /* From this many elements, other threads may run meanwhile. */
#define FEW_ROWS 64
#define LONG_ROW 32 /* NumPy's buffers are quicker for many rows that are shorter. */

enum { VARYING, STEADY, EXACT }; /* This is `Bits` in backends/interface/shortcuts.py. */

/* Each of NumPy's ufuncs has a table with one byte for each pair of kinds, which Python fills in as
 * they occur. One more byte has its `Bits`, at best steady on complex numbers.
 * Return 1, 0 or -1. */
int find_loop(PyObject *object, int first_kind, int second_kind, Loop *loop)
{
    PyObject *table = PyDict_GetItemWithError(linked.loops, object);
    if (table == NULL)
        return PyErr_Occurred() ? -1 : 0;
    unsigned char *entries = (unsigned char *)PyByteArray_AS_STRING(table);
    unsigned char *entry = &entries[first_kind * KINDS + second_kind];
    PyUFuncObject *ufunc = (PyUFuncObject *)object;
    if (*entry == UNKNOWN) {
        PyObject *found =
            PyObject_CallFunction(linked.find_loop, "Oii", object, first_kind, second_kind);
        long position = found ? PyLong_AsLong(found) : -1;
        Py_XDECREF(found);
        if (PyErr_Occurred())
            return -1;
        bool exists = 0 <= position && position < ufunc->ntypes && position + 1 < NO_LOOP &&
                      ufunc->functions && ufunc->functions[position];
        *entry = exists ? (unsigned char)(position + 1) : NO_LOOP;
    }
    if (*entry == NO_LOOP)
        return 0;
    int position = *entry - 1;
    loop->function = ufunc->functions[position];
    loop->data = ufunc->data ? ufunc->data[position] : NULL;
    loop->types = ufunc->types + position * ufunc->nargs;
    int bits = entries[KINDS * KINDS];
    loop->is_exact = bits == EXACT && !PyTypeNum_ISCOMPLEX(loop->types[0]);
    loop->is_steady = bits != VARYING;
    if (bits == STEADY)
        improve_remainder(object, loop);
    return 1;
}

/* The operands of one call. The output comes after the inputs, and a number has no array. */
typedef struct {
    int inputs, ndim;
    PyArrayObject *arrays[3];
    char *data[3];
    npy_intp shape[MAX_AXES], strides[MAX_AXES][3];
} Nest;

static bool has_axes(PyArrayObject *array) { return array && PyArray_NDIM(array) > 0; }

static bool broadcast_shapes(Nest *nest)
{
    nest->ndim = 0;
    for (int i = 0; i <= nest->inputs; i++)
        if (nest->arrays[i] && PyArray_NDIM(nest->arrays[i]) > nest->ndim)
            nest->ndim = PyArray_NDIM(nest->arrays[i]);
    if (nest->ndim > MAX_AXES)
        return false;
    for (int axis = 0; axis < nest->ndim; axis++) {
        npy_intp extent = 1;
        for (int i = 0; i <= nest->inputs; i++) {
            int own = nest->arrays[i] ? axis - nest->ndim + PyArray_NDIM(nest->arrays[i]) : -1;
            npy_intp length = own < 0 ? 1 : PyArray_DIM(nest->arrays[i], own);
            if (length == 0 || (length != 1 && extent != 1 && length != extent))
                return false;
            extent = length == 1 ? extent : length;
            nest->strides[axis][i] = length == 1 ? 0 : PyArray_STRIDE(nest->arrays[i], own);
        }
        nest->shape[axis] = extent;
    }
    return true;
}

static bool fills(const Nest *nest, PyArrayObject *array)
{
    if (PyArray_NDIM(array) != nest->ndim)
        return false;
    for (int axis = 0; axis < nest->ndim; axis++)
        if (PyArray_DIM(array, axis) != nest->shape[axis])
            return false;
    return true;
}

/* Return the orders in which NumPy would pass all the elements as one row, as flags. */
static int orders_as_one_row(const Nest *nest)
{
    int orders = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS;
    for (int i = 0; i <= nest->inputs; i++) {
        if (!has_axes(nest->arrays[i]))
            continue;
        if (!fills(nest, nest->arrays[i]))
            return 0;
        if (nest->ndim > 1)
            orders &= PyArray_FLAGS(nest->arrays[i]);
    }
    return orders;
}

/* Tell whether no operand would make NumPy choose another order than C's for the result. */
static bool is_in_c_order(const Nest *nest)
{
    for (int i = 0; i <= nest->inputs; i++) {
        npy_intp outer = NPY_MAX_INTP;
        for (int axis = 0; axis < nest->ndim; axis++) {
            npy_intp stride = nest->strides[axis][i];
            stride = stride < 0 ? -stride : stride;
            if (stride > outer)
                return false;
            outer = stride ? stride : outer;
        }
    }
    return true;
}

/* Return the first of the last axes that make one row in every operand, and the row's length. */
static int first_axis_of_row(const Nest *nest, npy_intp *length, npy_intp *steps)
{
    int axis = nest->ndim - 1, operands = nest->inputs + (nest->arrays[nest->inputs] != NULL);
    for (*length = 1; axis >= 0; *length *= nest->shape[axis--])
        for (int i = 0; i < operands && nest->shape[axis] > 1; i++) {
            if (*length == 1)
                steps[i] = nest->strides[axis][i];
            else if (nest->strides[axis][i] != steps[i] * *length)
                return axis + 1;
        }
    return 0;
}

/* An output may only be an input that it matches exactly, and may not repeat its own elements. */
static bool is_safe_output(const Nest *nest, PyArrayObject *out)
{
    Region region;
    if (!nest->ndim || !fills(nest, out) || !is_freely_writeable(out) ||
        !has_rows_in_order(region_of(out, &region), out))
        return false;
    for (int i = 0; i < nest->inputs; i++) {
        PyArrayObject *input = nest->arrays[i];
        bool matches =
            input && is_same_region(&region, input) && PyArray_TYPE(input) == PyArray_TYPE(out);
        if (input && !matches && may_overlap(&region, PyArray_ITEMSIZE(out), input))
            return false;
    }
    return true;
}

static void run_rows(const Nest *nest, const Loop *loop, int outer_axes, npy_intp length,
                     const npy_intp *steps)
{
    npy_intp counters[MAX_AXES] = {0}, offsets[3] = {0};
    for (int axis = 0; axis >= 0;) {
        char *row[3];
        for (int i = 0; i <= nest->inputs; i++)
            row[i] = nest->data[i] + offsets[i];
        loop->function(row, &length, steps, loop->data);
        for (axis = outer_axes - 1; axis >= 0; axis--) {
            bool is_done = ++counters[axis] == nest->shape[axis];
            for (int i = 0; i <= nest->inputs; i++)
                offsets[i] += nest->strides[axis][i] * (is_done ? 1 - nest->shape[axis] : 1);
            if (!is_done)
                break;
            counters[axis] = 0;
        }
    }
}

/* Find the loop, and the first element of each input. Return 1, 0 or -1. */
static int bind_inputs(Nest *nest, PyObject *ufunc, PyObject *const *inputs, Loop *loop,
                       Cell *cells)
{
    int kinds[2] = {0, 0};
    for (int i = 0; i < nest->inputs; i++) {
        PyArrayObject *array = PyArray_CheckExact(inputs[i]) ? (PyArrayObject *)inputs[i] : NULL;
        kinds[i] = array ? PyArray_TYPE(array) : kind_of_number(inputs[i]);
        if (array ? !has_plain_numbers(array) : kinds[i] < 0)
            return 0;
        nest->arrays[i] = array;
    }
    int status = find_loop(ufunc, kinds[0], kinds[1], loop);
    for (int i = 0; status == 1 && i < nest->inputs; i++) {
        PyArrayObject *array = nest->arrays[i];
        nest->data[i] = array ? PyArray_BYTES(array) : cells[i].bytes;
        status = array ? kinds[i] == loop->types[i]
                       : convert_number(inputs[i], kinds[i], loop->types[i], &cells[i]);
    }
    return status;
}

/* Apply a ufunc with one result. `out` may be NULL, and `owner` is the array that it belongs to, if
 * that is one of ours. The caller has made sure that the result is small. */
PyObject *run_elementwise(PyObject *object, PyObject *const *inputs, PyArrayObject *out,
                          Array *owner)
{
    PyUFuncObject *ufunc = (PyUFuncObject *)object;
    if (ufunc->nin > 2 || ufunc->nout != 1 || ufunc->core_enabled)
        return MISS;
    Nest nest;
    Loop loop;
    Cell cells[3];
    int last = nest.inputs = ufunc->nin;
    int status = bind_inputs(&nest, object, inputs, &loop, cells);
    if (status != 1)
        return status ? NULL : MISS;
    int type = loop.types[last];
    nest.arrays[last] = out;
    if (!broadcast_shapes(&nest) || (out && !(PyArray_TYPE(out) == type && has_plain_numbers(out) &&
                                              is_safe_output(&nest, out))))
        return MISS;

    npy_intp size = product_of(nest.shape, nest.ndim), length = size, steps[3] = {0};
    int orders = orders_as_one_row(&nest), outer_axes = 0;
    if (orders && out && size == 1 && !loop.is_exact)
        return MISS; /* NumPy may pass a single element through its iterator, with other strides. */
    if (orders) {
        for (int i = 0; i <= last; i++)
            if (has_axes(nest.arrays[i]))
                steps[i] = nest.ndim == 1 ? PyArray_STRIDE(nest.arrays[i], 0)
                                          : PyArray_ITEMSIZE(nest.arrays[i]);
    } else {
        if (!loop.is_exact || !is_in_c_order(&nest))
            return MISS;
        outer_axes = first_axis_of_row(&nest, &length, steps);
        if (length < LONG_ROW && size > FEW_ROWS * length)
            return MISS;
    }

    PyObject *result = (PyObject *)out;
    if (out) {
        if (owner && (status = writable(owner)) != 1)
            return status ? NULL : MISS;
        Py_INCREF(result);
    } else {
        steps[last] = itemsize_of(type);
        if (nest.ndim && !(result = empty_ndarray(type, nest.ndim, nest.shape,
                                                  orders == NPY_ARRAY_F_CONTIGUOUS)))
            return NULL;
        for (int axis = 0; axis < outer_axes; axis++)
            nest.strides[axis][last] = PyArray_STRIDE((PyArrayObject *)result, axis);
    }
    nest.data[last] = result ? PyArray_BYTES((PyArrayObject *)result) : cells[last].bytes;

    bool keeps_gil = size < LONG_ENOUGH_TO_SHARE || (owner && owner->storage != Py_None);
    PyThreadState *thread = keeps_gil ? NULL : PyEval_SaveThread();
    PyUFunc_clearfperr();
    run_rows(&nest, &loop, outer_axes, length, steps);
    int errors = PyUFunc_getfperr();
    if (thread)
        PyEval_RestoreThread(thread);
    if (PyErr_Occurred() || (errors && PyUFunc_GiveFloatingpointErrors(ufunc->name, errors) < 0)) {
        Py_XDECREF(result);
        return NULL;
    }
    return result ? result : scalar_from(cells[last].bytes, type);
}
