/* Rolls and fills of arrays below the graph's size. The threads cut them as they do the tape. */
#include "graph.h"
#include "storage.h"
#include "workers.h"

#define SECONDS_PER_ELEMENT 0.3e-9

/* Along each axis, an element of the source moves on by its shift, and wraps around. */
typedef struct {
    Region to, from;
    npy_intp shifts[MAX_AXES], itemsize;
    int pieces;
} Copy;

/* Copy into the positions from `start` to `stop` along an axis, and all along the later ones. */
static void copy_along(const Copy *copy, int axis, char *to, const char *from, npy_intp start,
                       npy_intp stop)
{
    npy_intp to_step = copy->to.strides[axis], from_step = copy->from.strides[axis];
    npy_intp shift = copy->shifts[axis];
    while (start < stop) {
        npy_intp source = start < shift ? start - shift + copy->to.shape[axis] : start - shift;
        npy_intp count = 1;
        if (axis + 1 < copy->to.ndim) {
            copy_along(copy, axis + 1, to + start * to_step, from + source * from_step, 0,
                       copy->to.shape[axis + 1]);
        } else {
            count = (start < shift ? Py_MIN(shift, stop) : stop) - start;
            copy_row(to + start * to_step, to_step, from + source * from_step, from_step, count,
                     copy->itemsize);
        }
        start += count;
    }
}

static void copy_piece(void *context, int piece, char *scratch)
{
    const Copy *copy = context;
    npy_intp extent = copy->to.shape[0];
    copy_along(copy, 0, copy->to.data, copy->from.data, extent * piece / copy->pieces,
               extent * (piece + 1) / copy->pieces);
}

static void merge_last_axes(Copy *copy)
{
    for (int last = copy->to.ndim - 1; last > 0 && !copy->shifts[last]; last--) {
        npy_intp extent = copy->to.shape[last], *to = copy->to.strides, *from = copy->from.strides;
        if (extent > 1 &&
            (to[last - 1] != to[last] * extent || from[last - 1] != from[last] * extent))
            return;
        if (extent > 1) {
            to[last - 1] = to[last];
            from[last - 1] = from[last];
        }
        copy->to.shape[last - 1] *= extent;
        copy->shifts[last - 1] *= extent;
        copy->to.ndim = last;
    }
}

static void run_copy(Copy *copy, PyObject *backend)
{
    merge_last_axes(copy);
    double size = (double)product_of(copy->to.shape, copy->to.ndim);
    copy->pieces = size < 64 ? 1 : threads_for_size(backend, size);
    double start = copy->pieces > 1 ? clock_seconds() : 0;
    share_briefly(copy_piece, copy, copy->pieces, size * SECONDS_PER_ELEMENT, false);
    seconds_on_tape += start ? clock_seconds() - start : 0;
}

void fill_region(Array *array, const Region *region, const Cell *value)
{
    Copy copy = {*region, {(char *)value}, .itemsize = PyArray_ITEMSIZE(geometry_of(array))};
    run_copy(&copy, array->backend);
}

/* Add a shift along an axis, unless either is not an integer or the axis is missing. */
static bool add_shift(Copy *copy, PyObject *shift, PyObject *given_axis)
{
    npy_intp amount, axis, ndim = copy->from.ndim;
    if (!read_index(shift, &amount) || !read_index(given_axis, &axis) || axis < -ndim ||
        axis >= ndim)
        return false;
    npy_intp extent = copy->from.shape[axis += axis < 0 ? ndim : 0];
    copy->shifts[axis] = (copy->shifts[axis] + amount % extent + extent) % extent;
    return true;
}

static bool read_shifts(Copy *copy, PyObject *shift, PyObject *axis)
{
    if (!PyTuple_CheckExact(shift) || !PyTuple_CheckExact(axis))
        return add_shift(copy, shift, axis);
    bool are_read = Py_SIZE(shift) && Py_SIZE(shift) == Py_SIZE(axis);
    for (Py_ssize_t i = 0; are_read && i < Py_SIZE(shift); i++)
        are_read = add_shift(copy, PyTuple_GET_ITEM(shift, i), PyTuple_GET_ITEM(axis, i));
    return are_read;
}

PyObject *rolled(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    PyArrayObject *view = geometry_of(self);
    Py_ssize_t total = count + count_of(keys);
    Copy copy = {.itemsize = PyArray_ITEMSIZE(view)};
    for (Py_ssize_t i = count; i < total; i++)
        if (!is_name(PyTuple_GET_ITEM(keys, i - count), i == 1 ? names.shift : names.axis))
            return MISS;
    if (args[0] != (PyObject *)self || !(total == 3 || (total == 2 && PyArray_NDIM(view) == 1)) ||
        !PyArray_NDIM(view) || PyArray_NDIM(view) > MAX_AXES || !has_plain_numbers(view) ||
        !size_of(view) || size_of(view) >= lazy_size(self) ||
        !has_rows_in_order(region_of(view, &copy.from), view) ||
        !read_shifts(&copy, args[1], total == 3 ? args[2] : zero))
        return MISS;
    Py_INCREF(view);
    PyObject *result =
        new_like(self, empty_ndarray(PyArray_TYPE(view), copy.from.ndim, copy.from.shape, false));
    if (result && view_apart_from_tape(self) == view) {
        region_of(geometry_of((Array *)result), &copy.to);
        run_copy(&copy, self->backend);
    } else if (result) {
        Py_SETREF(result, MISS);
    }
    Py_DECREF(view);
    return result;
}
