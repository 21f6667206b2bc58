/* A gufunc that maps each line of an array to a line of another, on all threads. */
#include "workers.h"
#include <errno.h>

#define ELEMENT_COST 4 /* An element of a line counts as this many of the tape's. */

/* The lines lie along the last axis of both regions, and pieces are cut along the first. */
typedef struct {
    Loop loop;
    Region from, to;
    char *parameter;
    int pieces;
    atomic_bool has_failed;
} Lines;

static void map_from(const Lines *lines, int axis, char *from, char *to, npy_intp count)
{
    const Region *source = &lines->from, *target = &lines->to;
    int last = source->ndim - 1;
    if (axis + 1 < last) {
        for (npy_intp i = 0; i < count; i++)
            map_from(lines, axis + 1, from + i * source->strides[axis],
                     to + i * target->strides[axis], source->shape[axis + 1]);
        return;
    }
    npy_intp extents[] = {count, source->shape[last], target->shape[last]};
    npy_intp steps[] = {source->strides[axis], 0, target->strides[axis], source->strides[last],
                        target->strides[last]};
    lines->loop.function((char *[]){from, lines->parameter, to}, extents, steps, lines->loop.data);
}

static void map_piece(void *context, int piece, char *scratch)
{
    Lines *lines = context;
    npy_intp start = lines->from.shape[0] * piece / lines->pieces;
    npy_intp stop = lines->from.shape[0] * (piece + 1) / lines->pieces;
    PyUFunc_clearfperr();
    errno = 0; /* The MemoryError of a loop on another thread would go unseen. */
    map_from(lines, 0, lines->from.data + start * lines->from.strides[0],
             lines->to.data + start * lines->to.strides[0], stop - start);
    if (errno == ENOMEM || PyUFunc_getfperr())
        atomic_store(&lines->has_failed, true);
}

static void swap_axes(Lines *lines, int first, int second)
{
    npy_intp *rows[] = {lines->from.shape, lines->from.strides, lines->to.shape, lines->to.strides};
    for (int i = 0; i < 4; i++) {
        npy_intp kept = rows[i][first];
        rows[i][first] = rows[i][second];
        rows[i][second] = kept;
    }
}

/* Return False if NumPy has to do it all again, as it does to report an error. */
PyObject *map_lines(PyObject *module, PyObject *args)
{
    PyUFuncObject *gufunc;
    PyArrayObject *source, *parameter, *target;
    PyObject *backend;
    int axis;
    if (!PyArg_ParseTuple(args, "O!O!O!O!iO", &PyUFunc_Type, &gufunc, &PyArray_Type, &source,
                          &PyArray_Type, &parameter, &PyArray_Type, &target, &axis, &backend))
        return NULL;
    Lines lines = {.parameter = PyArray_BYTES(parameter)};
    char types[] = {PyArray_TYPE(source), PyArray_TYPE(parameter), PyArray_TYPE(target)};
    for (int i = 0; gufunc->nargs == 3 && gufunc->functions && i < gufunc->ntypes; i++)
        if (!memcmp(gufunc->types + 3 * i, types, 3))
            lines.loop = (Loop){gufunc->functions[i], gufunc->data ? gufunc->data[i] : NULL};
    int last = PyArray_NDIM(source) - 1;
    if (!lines.loop.function || gufunc->core_num_dim_ix != 2 || last >= MAX_AXES ||
        !size_of(source))
        Py_RETURN_FALSE;
    region_of(source, &lines.from);
    region_of(target, &lines.to);
    for (; axis < last; axis++)
        swap_axes(&lines, axis, axis + 1);
    lines.pieces = threads_for_size(backend, (double)size_of(source) * ELEMENT_COST);
    for (axis = 1; axis < last && lines.from.shape[0] < 4 * lines.pieces; axis++)
        if (lines.from.shape[axis] > lines.from.shape[0])
            swap_axes(&lines, 0, axis);
    lines.pieces = (int)Py_MIN(lines.pieces, lines.from.shape[0]);
    share_out(map_piece, &lines, lines.pieces, lines.pieces, true);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(!atomic_load(&lines.has_failed));
}
