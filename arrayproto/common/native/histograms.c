/* Histograms with equal bins, in one pass where NumPy makes a dozen. */
#include "native.h"

#define BLOCK 65536 /* NumPy adds up the weights of so many values at a time. */

/* Return the bin of a value between the first edge and the last. The estimate is nearly right. */
static inline npy_intp bin_of(double value, const double *edges, npy_intp bins, double scale)
{
    npy_intp bin = Py_MIN((npy_intp)((value - edges[0]) * scale), bins - 1);
    while (value < edges[bin])
        bin--;
    while (bin < bins - 1 && value >= edges[bin + 1])
        bin++;
    return bin;
}

/* All are contiguous vectors of doubles, but for counts with no weights, which are integers. */
PyObject *fill_histogram(PyObject *module, PyObject *args)
{
    PyArrayObject *values, *borders, *counts;
    PyObject *given_weights;
    if (!PyArg_ParseTuple(args, "O!O!O!O", &PyArray_Type, &values, &PyArray_Type, &borders,
                          &PyArray_Type, &counts, &given_weights))
        return NULL;
    npy_intp size = PyArray_SIZE(values), bins = PyArray_SIZE(counts);
    const double *data = PyArray_DATA(values), *edges = PyArray_DATA(borders);
    const double *weights =
        given_weights == Py_None ? NULL : PyArray_DATA((PyArrayObject *)given_weights);
    double low = edges[0], high = edges[bins], scale = (double)bins / (high - low);
    double *sums = PyMem_Calloc(weights ? bins : 1, sizeof(double));
    if (sums == NULL)
        return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (npy_intp start = 0; start < size; start += BLOCK) {
        for (npy_intp i = start; i < Py_MIN(start + BLOCK, size); i++) {
            if (!(data[i] >= low && data[i] <= high))
                continue;
            npy_intp bin = bin_of(data[i], edges, bins, scale);
            if (weights)
                sums[bin] += weights[i];
            else
                ((npy_intp *)PyArray_DATA(counts))[bin]++;
        }
        for (npy_intp bin = 0; weights && bin < bins; sums[bin++] = 0)
            ((double *)PyArray_DATA(counts))[bin] += sums[bin];
    }
    Py_END_ALLOW_THREADS
    PyMem_Free(sums);
    Py_RETURN_NONE;
}
