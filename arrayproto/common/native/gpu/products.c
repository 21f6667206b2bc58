/* Large products of floats, which go to cuBLAS as they do in ops/cupy/stacks.py. */
#include "gpu.h"

#define TINY_PRODUCT 64 /* Python fuses a stack of those with this many multiplications. */

/* Describe one operand. Tell whether its matrices are evenly spaced in C's order, and each has
 * adjacent elements along a row or a column. */
static bool describe(Gemm *gemm, int operand, PyArrayObject *view)
{
    int last = PyArray_NDIM(view) - 1;
    npy_intp *shape = PyArray_DIMS(view), *strides = PyArray_STRIDES(view);
    npy_intp size = PyArray_ITEMSIZE(view), rows = shape[last - 1], columns = shape[last];
    bool is_transposed = strides[last] != size;
    npy_intp step = strides[last - !is_transposed] / size, between = 0, expected = 0;
    for (int axis = last - 2; axis >= 0; axis--) {
        if (shape[axis] == 1)
            continue;
        if (strides[axis] <= 0 || (expected && strides[axis] != expected))
            return false;
        between = between ? between : strides[axis] / size;
        expected = strides[axis] * shape[axis];
    }
    gemm->is_transposed[operand] = is_transposed;
    gemm->line_steps[operand] = (int)step;
    gemm->matrix_steps[operand] = between;
    return rows > 1 && columns > 1 && Py_MAX(step, Py_MAX(rows, columns)) <= INT_MAX &&
           strides[last - is_transposed] == size && step >= (is_transposed ? rows : columns);
}

/* Fill in all but the addresses, and tell whether cuBLAS should take the product. In its order of
 * elements, the result is the product the other way round. */
static bool plan_product(Gemm *gemm, PyArrayObject *a, PyArrayObject *b)
{
    int ndim = PyArray_NDIM(a), type = PyArray_TYPE(a);
    if ((type != NPY_FLOAT && type != NPY_DOUBLE) || PyArray_TYPE(b) != type ||
        !has_plain_numbers(a) || !has_plain_numbers(b) || ndim < 2 || ndim > MAX_AXES ||
        PyArray_NDIM(b) != ndim || PyArray_DIM(a, ndim - 1) != PyArray_DIM(b, ndim - 2) ||
        !PyArray_CompareLists(PyArray_DIMS(a), PyArray_DIMS(b), ndim - 2) ||
        !describe(gemm, 0, b) || !describe(gemm, 1, a))
        return false;
    npy_intp count = product_of(PyArray_DIMS(a), ndim - 2);
    gemm->is_double = type == NPY_DOUBLE;
    gemm->count = (int)count;
    gemm->rows = (int)PyArray_DIM(b, ndim - 1);
    gemm->columns = (int)PyArray_DIM(a, ndim - 2);
    gemm->inner = (int)PyArray_DIM(a, ndim - 1);
    double work = (double)gemm->rows * gemm->columns * gemm->inner;
    return count <= INT_MAX && work > TINY_PRODUCT &&
           work * (double)count > limit_named(names.SUMMED_PRODUCT_SIZE);
}

/* Find an operand's first element. It is a miss if a signal handler has left it out of date. */
static int locate(const Launcher *launcher, Storage *storage, npy_intp offset, npy_int64 *address)
{
    int status = storage->origin == Py_None ? 0 : start_of(launcher, storage->buffer, address);
    *address += offset;
    return status;
}

/* Return an array over a buffer that a kernel is filling. */
static PyObject *array_over(Array *prototype, PyObject *buffer, const Elements *elements)
{
    Node *node = node_of(linked.cast_op, Py_NewRef(no_arguments), elements, 0);
    PyObject *array = node ? pending_array(prototype, node, elements) : NULL;
    if (array && fulfil(node, buffer) < 0)
        Py_CLEAR(array);
    Py_XDECREF(node);
    return array;
}

/* Start the product into a new buffer, which is MISS or NULL if that could not be done. */
static PyObject *multiplied(const Launcher *launcher, PyObject *cublas, Gemm *gemm,
                            Array *const *operands, npy_intp nbytes)
{
    PyObject *storages[2], *buffer = NULL;
    npy_intp offsets[2];
    for (int i = 0; i < 2; i++) {
        PyArrayObject *view = geometry_of(operands[i]);
        offsets[i] = PyArray_BYTES(view) - PyArray_BYTES((PyArrayObject *)PyArray_BASE(view));
        storages[i] = Py_NewRef(operands[i]->storage);
    }
    int status = evaluate_storage(launcher, (Storage *)storages[1]);
    if (status == 1 && (status = evaluate_storage(launcher, (Storage *)storages[0])) == 1)
        status = is_result(buffer = new_buffer(launcher, nbytes)) ? 1 : buffer ? 0 : -1;
    for (int i = 0; status == 1 && i < 2; i++)
        status = locate(launcher, (Storage *)storages[i], offsets[i], &gemm->addresses[i]);
    if (status == 1 && (status = start_of(launcher, buffer, &gemm->addresses[2])) == 1)
        status = start_gemm(launcher, cublas, gemm);
    if (status == 1 && nbytes > limit_named(names.TRANSFER_BYTES) &&
        comes_to(PyObject_CallMethod(part_of(launcher, GPU), "note_filled", "[O]", buffer), NULL))
        status = -1;
    release_all(storages, 2);
    if (status != 1 && is_result(buffer))
        Py_DECREF(buffer);
    return status == 1 ? buffer : status ? NULL : MISS;
}

PyObject *product_in_library(Array *left, PyObject *right)
{
    Array *operands[] = {(Array *)right, left};
    Gemm gemm = {0};
    if (!Py_IS_TYPE(right, Py_TYPE(left)) || !geometry_of(operands[0]) ||
        operands[0]->backend != left->backend || !Py_IS_TYPE(left->storage, StorageType) ||
        !Py_IS_TYPE(operands[0]->storage, StorageType) ||
        !plan_product(&gemm, geometry_of(left), geometry_of(operands[0])))
        return MISS;
    npy_intp shape[MAX_AXES], size = 1;
    Elements elements = {.ndim = PyArray_NDIM(geometry_of(left)), .shape = shape};
    elements.dtype = dtype_of(gemm.is_double ? NPY_DOUBLE : NPY_FLOAT);
    for (int axis = elements.ndim - 1; axis >= 0; size *= shape[axis--]) {
        shape[axis] = axis == elements.ndim - 1 ? gemm.rows : PyArray_DIM(geometry_of(left), axis);
        elements.strides[axis] = size;
    }
    Launcher launcher;
    PyObject *cublas = PyObject_GetAttr(left->backend, names.cublas), *result = MISS;
    int warns, status = cublas ? cublas != Py_None : -1;
    if (status == 1 && (status = wanted_warnings(&warns)) == 1 &&
        (status = begin_direct(left->backend, &launcher)) == 1) {
        npy_intp nbytes = size * PyDataType_ELSIZE(elements.dtype);
        if (is_result(result = multiplied(&launcher, cublas, &gemm, operands, nbytes)))
            Py_SETREF(result, array_over(left, result, &elements));
        status = end_direct(&launcher, 1);
    }
    Py_XDECREF(cublas);
    if (status < 0 && is_result(result))
        Py_DECREF(result);
    return status < 0 ? NULL : result;
}
