/* Products of small vectors and matrices, through the functions that NumPy itself would reach.
 * After a floating-point error they miss, so that NumPy repeats the work and reports it. */
#include "native.h"

#define MOST_WORK 262144.0 /* A longer product is left to NumPy, which releases the GIL. */

static bool are_alike(PyObject *left, PyObject *right)
{
    PyArrayObject *a = (PyArrayObject *)left, *b = (PyArrayObject *)right;
    return PyArray_CheckExact(left) && PyArray_CheckExact(right) && has_plain_numbers(a) &&
           has_plain_numbers(b) && PyArray_TYPE(a) == PyArray_TYPE(b);
}

/* NumPy gives a generalised ufunc no stride along an axis with one element. */
static npy_intp core_stride(PyArrayObject *array, int axis)
{
    return PyArray_DIM(array, axis) == 1 ? 0 : PyArray_STRIDE(array, axis);
}

PyObject *run_matmul(PyObject *left, PyObject *right)
{
    static PyObject *matmul;
    PyArrayObject *a = (PyArrayObject *)left, *b = (PyArrayObject *)right;
    if (!are_alike(left, right) || PyArray_NDIM(a) < 1 || PyArray_NDIM(a) > 2 ||
        PyArray_NDIM(b) < 1 || PyArray_NDIM(b) > 2)
        return MISS;
    int has_rows = PyArray_NDIM(a) - 1, has_columns = PyArray_NDIM(b) - 1, type = PyArray_TYPE(a);
    npy_intp rows = has_rows ? PyArray_DIM(a, 0) : 1, columns = has_columns ? PyArray_DIM(b, 1) : 1;
    npy_intp inner = PyArray_DIM(b, 0);
    double work = (double)rows * (double)inner * (double)columns;
    if (inner != PyArray_DIM(a, has_rows) || work == 0 || work > MOST_WORK)
        return MISS;
    if (matmul == NULL && (matmul = ufunc_named("matmul")) == NULL)
        return NULL;
    Loop loop;
    int status = find_loop(matmul, type, type, &loop);
    if (status != 1 || loop.types[0] != type)
        return status < 0 ? NULL : MISS;

    Cell cell;
    PyObject *result = NULL;
    npy_intp shape[] = {rows, columns}, itemsize = itemsize_of(type);
    if ((has_rows || has_columns) &&
        !(result = empty_ndarray(type, has_rows + has_columns, shape + !has_rows, false)))
        return NULL;
    char *data[] = {
        PyArray_BYTES(a),
        PyArray_BYTES(b),
        result ? PyArray_BYTES((PyArrayObject *)result) : cell.bytes,
    };
    npy_intp extents[] = {1, rows, inner, columns};
    npy_intp steps[] = {
        0,
        0,
        0,
        has_rows ? core_stride(a, 0) : 0,
        core_stride(a, has_rows),
        core_stride(b, 0),
        has_columns ? core_stride(b, 1) : 0,
        rows > 1 ? columns * itemsize : 0,
        columns > 1 ? itemsize : 0,
    };
    PyUFunc_clearfperr();
    loop.function(data, extents, steps, loop.data);
    if (PyUFunc_getfperr() || PyErr_Occurred()) {
        Py_XDECREF(result);
        return PyErr_Occurred() ? NULL : MISS;
    }
    return result ? result : scalar_from(cell.bytes, type);
}

/* NumPy takes a single element for a scalar, and has its own ways for odd strides. */
static bool is_blas_vector(PyArrayObject *array)
{
    npy_intp itemsize = PyArray_ITEMSIZE(array);
    return PyArray_NDIM(array) == 1 && PyArray_DIM(array, 0) > 1 && PyArray_STRIDE(array, 0) != 0 &&
           ((PyArray_STRIDE(array, 0) | (npy_intp)PyArray_BYTES(array)) & (itemsize - 1)) == 0;
}

/* Return a new reference to a vector, or as NumPy does, to a copy of one that runs backwards. */
static PyArrayObject *running_forwards(PyArrayObject *vector)
{
    if (PyArray_STRIDE(vector, 0) > 0)
        return (PyArrayObject *)Py_NewRef(vector);
    npy_intp length = PyArray_DIM(vector, 0), itemsize = PyArray_ITEMSIZE(vector);
    PyArrayObject *copy = (PyArrayObject *)empty_ndarray(PyArray_TYPE(vector), 1, &length, false);
    if (copy)
        copy_row(PyArray_BYTES(copy), itemsize, PyArray_BYTES(vector), PyArray_STRIDE(vector, 0),
                 length, itemsize);
    return copy;
}

PyObject *run_dot(PyObject *left, PyObject *right)
{
    PyArrayObject *a = (PyArrayObject *)left, *b = (PyArrayObject *)right;
    if (!are_alike(left, right) || !is_blas_vector(a) || !is_blas_vector(b) ||
        PyArray_DIM(a, 0) != PyArray_DIM(b, 0))
        return MISS;
    if (!(a = running_forwards(a)) || !(b = running_forwards(b))) {
        Py_XDECREF(a);
        return NULL;
    }
    Cell cell;
    int type = PyArray_TYPE(a);
    PyArray_DotFunc *dot = PyDataType_GetArrFuncs(PyArray_DESCR(a))->dotfunc;
    PyUFunc_clearfperr();
    dot(PyArray_BYTES(a), PyArray_STRIDE(a, 0), PyArray_BYTES(b), PyArray_STRIDE(b, 0), cell.bytes,
        PyArray_DIM(a, 0), NULL);
    int errors = PyUFunc_getfperr();
    release_view((PyObject *)a);
    release_view((PyObject *)b);
    return errors ? MISS : scalar_from(cell.bytes, type);
}
