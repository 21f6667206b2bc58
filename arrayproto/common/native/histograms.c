/* Histograms with equal bins, in one pass where NumPy makes a dozen. */
#include "workers.h"

#define BLOCK 65536 /* NumPy adds up the weights of this many values at a time. */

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

/* In each round, every piece takes one block into bins of its own. */
typedef struct {
    const double *values, *weights, *edges;
    npy_intp size, bins, round_start;
    Cell *rooms;
} Histogram;

static npy_intp cells_for(npy_intp bins) { return bins / 2 + CACHE_LINE / sizeof(Cell) + 1; }

static void fill_piece(void *context, int piece, char *scratch)
{
    Histogram all = *(Histogram *)context;
    void *room = memset(all.rooms + piece * cells_for(all.bins), 0, all.bins * sizeof(double));
    double low = all.edges[0], high = all.edges[all.bins], scale = (double)all.bins / (high - low);
    npy_intp start = all.round_start + piece * (npy_intp)BLOCK;
    for (npy_intp i = start; i < Py_MIN(start + BLOCK, all.size); i++) {
        if (!(all.values[i] >= low && all.values[i] <= high))
            continue;
        npy_intp bin = bin_of(all.values[i], all.edges, all.bins, scale);
        if (all.weights)
            ((double *)room)[bin] += all.weights[i];
        else
            ((npy_intp *)room)[bin]++;
    }
}

/* All are contiguous vectors of doubles, but for counts with no weights, which are integers. */
PyObject *fill_histogram(PyObject *module, PyObject *args)
{
    PyArrayObject *values, *edges, *counts;
    PyObject *weights;
    int threads;
    if (!PyArg_ParseTuple(args, "O!O!O!Oi", &PyArray_Type, &values, &PyArray_Type, &edges,
                          &PyArray_Type, &counts, &weights, &threads))
        return NULL;
    Histogram all = {PyArray_DATA(values),
                     weights == Py_None ? NULL : PyArray_DATA((PyArrayObject *)weights),
                     PyArray_DATA(edges), size_of(values), size_of(counts)};
    int most = all.bins > BLOCK ? 1 : Py_MIN(4 * threads, MOST_PIECES);
    if ((all.rooms = PyMem_Malloc(most * cells_for(all.bins) * sizeof(Cell))) == NULL)
        return PyErr_NoMemory();
    for (; all.round_start < all.size; all.round_start += most * (npy_intp)BLOCK) {
        int pieces = (int)Py_MIN((all.size - all.round_start + BLOCK - 1) / BLOCK, most);
        share_out(fill_piece, &all, pieces, threads, true);
        for (Cell *room = all.rooms; pieces--; room += cells_for(all.bins))
            for (npy_intp bin = 0; bin < all.bins; bin++)
                if (all.weights)
                    ((double *)PyArray_DATA(counts))[bin] += ((double *)room)[bin];
                else
                    ((npy_intp *)PyArray_DATA(counts))[bin] += ((npy_intp *)room)[bin];
    }
    PyMem_Free(all.rooms);
    Py_RETURN_NONE;
}
