/* The functions that compiled loops call for scalars, and the table of all that they call. */
#include "nests.h"
#include <math.h>

#define OBJECT 0xFF /* It is the kind of an argument that is no number. */
#define CELL_BYTES 64 /* Operands lie so far apart that no loop takes them to overlap. */

/* The value is an argument so that it is computed before the status is read. */
static Word is_reported(Run *run, double real, double imaginary) { return has_error(run); }

/* Run one of NumPy's loops on scalars, which are followed by the result. */
static Word call_loop(Run *run, const Routine *routine, char *cells, Word result_stride)
{
    char *data[4];
    npy_intp strides[4] = {0}, count = 1, inputs = inputs_of(routine);
    for (int operand = 0; operand <= inputs; operand++)
        data[operand] = cells + operand * CELL_BYTES;
    strides[inputs] = result_stride;
    if (has_error(run))
        return DECLINED;
    int status = routine->function(routine->context, data, &count, strides, routine->extra);
    if (status < 0 || (routine->traits & MAY_RAISE && PyErr_Occurred()))
        return PyErr_Clear(), DECLINED;
    return has_error(run) ? DECLINED : FUEL_PER_CALL;
}

/* Call a function that has had no effect if it raises. `kinds` has a byte for each argument, and
 * then for the result, which follows them in the cells. */
static Word call_function(Run *run, PyObject *function, char *cells, Word count, Word kinds)
{
    PyObject *args[7] = {NULL}, *result = NULL;
    Word made = 0;
    for (; made < count; made++) {
        int kind = kinds >> 8 * made & 0xFF;
        char *cell = cells + made * CELL_BYTES;
        if (!(args[made] = kind == OBJECT ? Py_NewRef(*(PyObject **)cell) : box_number(cell, kind)))
            break;
    }
    if (made == count)
        result = PyObject_Vectorcall(function, args, count, NULL);
    while (made--)
        Py_DECREF(args[made]);
    if (result == NULL && !PyErr_ExceptionMatches(PyExc_ArithmeticError) &&
        !PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_TypeError))
        run->error = take_error();
    bool fits =
        result && unbox_number(result, kinds >> 8 * count & 0xFF, cells + count * CELL_BYTES);
    Py_XDECREF(result);
    return fits ? FUEL_PER_CALL : (PyErr_Clear(), DECLINED);
}

/* Python and NumPy agree on these, given a divisor that is not zero. */
#define DIVISIONS(ctype, suffix) \
    static ctype modulo##suffix(ctype x, ctype y) \
    { \
        ctype rest = fmod##suffix(x, y); \
        return !rest ? copysign##suffix(0, y) : isless(y, 0) != isless(rest, 0) ? rest + y : rest; \
    } \
    static ctype floor_quotient##suffix(ctype x, ctype y) \
    { \
        ctype rest = fmod##suffix(x, y), quotient = (x - rest) / y; \
        quotient -= rest && isless(y, 0) != isless(rest, 0); \
        if (!quotient) \
            return copysign##suffix(0, x / y); \
        ctype whole = floor##suffix(quotient); \
        return isgreater(quotient - whole, 0.5) ? whole + 1 : whole; \
    }
DIVISIONS(double, )
DIVISIONS(float, f)

#define HELPERS(X) \
    X(collect) X(is_reported) X(call_loop) X(call_function) X(sweep_new) X(sweep_into) \
    X(sweep_reduce) X(new_empty) X(multiply_vectors) X(multiply_matrices) X(find_extreme) \
    X(take_elements) X(offsets_of_mask) X(select_elements) X(place_elements) \
    X(offsets_of_indices) X(copy_elements) X(gather_elements) X(scatter_elements) X(modulo) \
    X(modulof) X(floor_quotient) X(floor_quotientf) X(pow) X(powf) X(hypot) X(hypotf) X(sin) \
    X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(exp) X(expm1) X(log) X(log2) \
    X(log10) X(list_length) X(list_get) X(list_set) X(list_append)

PyObject *loop_helpers(PyObject *module, PyObject *unused)
{
#define ENTRY(name) {#name, (void (*)(void))name},
    const struct {
        const char *name;
        void (*function)(void);
    } helpers[] = {HELPERS(ENTRY)};
    PyObject *table = PyDict_New();
    for (size_t i = 0; table && i < Py_ARRAY_LENGTH(helpers); i++) {
        PyObject *address = PyLong_FromSize_t((size_t)helpers[i].function);
        if (address == NULL || PyDict_SetItemString(table, helpers[i].name, address) < 0)
            Py_CLEAR(table);
        Py_XDECREF(address);
    }
    return table;
}
