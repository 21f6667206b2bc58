/* The commonest functions on their simplest arguments, where NumPy's result is certain.
 * Each takes unwrapped positional arguments, and misses for anything else. */
#include "gpu/gpu.h"
#include "selection.h"
#include "storage.h"

static PyObject *add, *maximum, *minimum;

int prepare_shortcuts(void)
{
    bool are_found = (add = ufunc_named("add")) && (maximum = ufunc_named("maximum")) &&
                     (minimum = ufunc_named("minimum"));
    return are_found ? 0 : -1;
}

static PyArrayObject *as_numbers(PyObject *value)
{
    PyArrayObject *array = (PyArrayObject *)value;
    return PyArray_CheckExact(value) && has_plain_numbers(array) ? array : NULL;
}

/* Reduce all the elements by one call of the loop, as NumPy does. Return 1, 0 or -1. */
static int reduce_row(PyObject *ufunc, PyObject *const *args, Py_ssize_t count, Cell *total)
{
    PyArrayObject *array = count == 1 ? as_numbers(args[0]) : NULL;
    if (array == NULL || !(PyArray_NDIM(array) == 1 || PyArray_IS_C_CONTIGUOUS(array)))
        return 0;
    int type = PyArray_TYPE(array);
    npy_intp length = size_of(array), itemsize = PyArray_ITEMSIZE(array);
    npy_intp steps[] = {0, PyArray_NDIM(array) == 1 ? PyArray_STRIDE(array, 0) : itemsize, 0};
    bool keeps_dtype = type == NPY_DOUBLE || type == NPY_FLOAT || type == NPY_INTP;
    if (!keeps_dtype || length < 2 || length > ONE_BUFFER || steps[1] <= 0)
        return 0;
    Loop loop;
    int status = find_loop(ufunc, type, type, &loop);
    if (status != 1)
        return status;
    char *data[] = {total->bytes, PyArray_BYTES(array), total->bytes};
    *total = (Cell){.parts = {0.0, 0.0}};
    if (ufunc != add) { /* With no identity, it starts from the first element. */
        memcpy(total, data[1], itemsize);
        data[1] += steps[1];
        length--;
    }
    PyUFunc_clearfperr();
    loop.function(data, &length, steps, loop.data);
    return !PyUFunc_getfperr();
}

static PyObject *reduced(PyObject *ufunc, PyObject *const *args, Py_ssize_t count)
{
    Cell total;
    int status = reduce_row(ufunc, args, count, &total);
    if (status != 1)
        return status ? NULL : MISS;
    return scalar_from(&total, PyArray_TYPE((PyArrayObject *)args[0]));
}

static PyObject *sum_of(PyObject *const *args, Py_ssize_t n) { return reduced(add, args, n); }
static PyObject *max_of(PyObject *const *args, Py_ssize_t n) { return reduced(maximum, args, n); }
static PyObject *min_of(PyObject *const *args, Py_ssize_t n) { return reduced(minimum, args, n); }

static PyObject *mean_of(PyObject *const *args, Py_ssize_t count)
{
    Cell total;
    int status = reduce_row(add, args, count, &total);
    PyArrayObject *array = (PyArrayObject *)args[0];
    if (status != 1 || !PyArray_ISFLOAT(array))
        return status < 0 ? NULL : MISS;
    /* NumPy divides by an intp, and so in double precision. */
    if (PyArray_TYPE(array) == NPY_FLOAT)
        total.single = (float)((double)total.single / (double)size_of(array));
    else
        total.parts[0] /= (double)size_of(array);
    PyObject *mean = scalar_from(&total, PyArray_TYPE(array));
    if (mean && PyUFunc_getfperr())
        Py_SETREF(mean, MISS);
    return mean;
}

static PyObject *dot_of(PyObject *const *args, Py_ssize_t count)
{
    return count == 2 ? run_dot(args[0], args[1]) : MISS;
}

static PyObject *copy_of(PyObject *const *args, Py_ssize_t count)
{
    PyArrayObject *array = count == 1 ? as_numbers(args[0]) : NULL;
    if (array == NULL || !PyArray_IS_C_CONTIGUOUS(array) || !size_of(array))
        return MISS;
    PyObject *copy =
        empty_ndarray(PyArray_TYPE(array), PyArray_NDIM(array), PyArray_DIMS(array), false);
    if (copy)
        memcpy(PyArray_DATA((PyArrayObject *)copy), PyArray_DATA(array),
               size_of(array) * PyArray_ITEMSIZE(array));
    return copy;
}

static PyObject *reshaped(PyObject *const *args, Py_ssize_t count)
{
    PyArrayObject *array = count > 1 ? as_numbers(args[0]) : NULL;
    if (array == NULL || !PyArray_IS_C_CONTIGUOUS(array))
        return MISS;
    bool is_packed = count == 2 && PyTuple_CheckExact(args[1]);
    PyObject *const *extents = is_packed ? PySequence_Fast_ITEMS(args[1]) : args + 1;
    Py_ssize_t ndim = is_packed ? PyTuple_GET_SIZE(args[1]) : count - 1;
    if (ndim > MAX_AXES)
        return MISS;
    Region region = {.data = PyArray_BYTES(array), .ndim = (int)ndim};
    npy_intp left = size_of(array), stride = PyArray_ITEMSIZE(array), *unknown = NULL;
    for (npy_intp *extent = region.shape; extent < region.shape + ndim; extent++) {
        if (!read_index(*extents++, extent))
            return MISS;
        if (*extent == -1 && unknown == NULL)
            unknown = extent;
        else if (*extent > 0 && left % *extent == 0)
            left /= *extent;
        else
            return MISS;
    }
    if (unknown)
        *unknown = left;
    /* For its own shape, an array keeps its strides. */
    if ((unknown ? left == 0 : left != 1) ||
        (ndim == PyArray_NDIM(array) &&
         PyArray_CompareLists(region.shape, PyArray_DIMS(array), (int)ndim)))
        return MISS;
    for (int axis = region.ndim - 1; axis >= 0; stride *= region.shape[axis--])
        region.strides[axis] = stride;
    return view_over(array, &region);
}

static PyObject *reshaped_by_function(PyObject *const *args, Py_ssize_t count)
{
    return count == 2 ? reshaped(args, count) : MISS;
}

static PyObject *raveled(PyObject *const *args, Py_ssize_t count)
{
    PyArrayObject *array = count == 1 ? as_numbers(args[0]) : NULL;
    if (array == NULL || !PyArray_IS_C_CONTIGUOUS(array) || size_of(array) < 2)
        return MISS;
    Region region = {PyArray_BYTES(array), 1, {size_of(array)}, {PyArray_ITEMSIZE(array)}};
    return view_over(array, &region);
}

static PyObject *flipped(PyObject *const *args, Py_ssize_t count)
{
    PyArrayObject *array = count == 1 ? as_numbers(args[0]) : NULL;
    if (array == NULL || !PyArray_NDIM(array) || PyArray_NDIM(array) > MAX_AXES || !size_of(array))
        return MISS;
    Region region = {.data = PyArray_BYTES(array), .ndim = PyArray_NDIM(array)};
    for (int axis = 0; axis < region.ndim; axis++) {
        region.shape[axis] = PyArray_DIM(array, axis);
        region.strides[axis] = -PyArray_STRIDE(array, axis);
        region.data -= (region.shape[axis] - 1) * region.strides[axis];
    }
    return view_over(array, &region);
}

static PyObject *concatenated(PyObject *const *args, Py_ssize_t count)
{
    if (count != 1 || !(PyList_CheckExact(args[0]) || PyTuple_CheckExact(args[0])))
        return MISS;
    PyArrayObject **parts = (PyArrayObject **)PySequence_Fast_ITEMS(args[0]);
    npy_intp length = 0;
    for (Py_ssize_t i = 0; i < Py_SIZE(args[0]); length += PyArray_DIM(parts[i++], 0))
        if (!as_numbers((PyObject *)parts[i]) || PyArray_NDIM(parts[i]) != 1 ||
            PyArray_TYPE(parts[i]) != PyArray_TYPE(parts[0]))
            return MISS;
    PyObject *joined = length ? empty_ndarray(PyArray_TYPE(parts[0]), 1, &length, false) : MISS;
    if (!is_result(joined))
        return joined;
    char *to = PyArray_BYTES((PyArrayObject *)joined);
    npy_intp itemsize = PyArray_ITEMSIZE(parts[0]);
    for (Py_ssize_t i = 0; i < Py_SIZE(args[0]); to += PyArray_DIM(parts[i++], 0) * itemsize)
        copy_row(to, itemsize, PyArray_BYTES(parts[i]), PyArray_STRIDE(parts[i], 0),
                 PyArray_DIM(parts[i], 0), itemsize);
    return joined;
}

/* Return the step between the elements of an array that makes one row like `mask`, or 0. */
static npy_intp step_along(PyArrayObject *array, PyArrayObject *mask)
{
    if (!have_same_shape(array, mask))
        return 0;
    if (PyArray_NDIM(array) == 1)
        return PyArray_STRIDE(array, 0);
    return PyArray_IS_C_CONTIGUOUS(array) ? PyArray_ITEMSIZE(array) : 0;
}

#define CHOOSE_EACH(size) \
    for (npy_intp i = 0; i < length; i++) { \
        int side = flags[i * flag_step] == 0; \
        memcpy(to + i * size, from[side] + i * steps[side], size); \
    }

static PyObject *chosen(PyObject *const *args, Py_ssize_t count)
{
    PyArrayObject *mask = count == 3 ? as_numbers(args[0]) : NULL;
    PyArrayObject *model = !mask ? NULL : as_numbers(args[1 + !PyArray_CheckExact(args[1])]);
    if (model == NULL || PyArray_TYPE(mask) != NPY_BOOL || !PyArray_NDIM(mask))
        return MISS;
    int type = PyArray_TYPE(model);
    npy_intp length = size_of(mask), flag_step = step_along(mask, mask), steps[2] = {0, 0};
    npy_intp itemsize = itemsize_of(type);
    if (!length || !flag_step || (itemsize != 4 && itemsize != 8))
        return MISS;
    Cell cell;
    const char *from[2], *flags = PyArray_BYTES(mask);
    for (int side = 0; side < 2; side++) {
        PyArrayObject *array = as_numbers(args[1 + side]);
        int kind = array ? PyArray_TYPE(array) : kind_of_number(args[1 + side]);
        bool keeps_dtype =
            kind == type || kind == WEAK_INT || (kind == WEAK_FLOAT && PyArray_ISFLOAT(model));
        if (!keeps_dtype || !(array ? (steps[side] = step_along(array, mask)) != 0
                                    : convert_number(args[1 + side], kind, type, &cell)))
            return MISS;
        from[side] = array ? PyArray_BYTES(array) : cell.bytes;
    }
    PyObject *result = empty_ndarray(type, PyArray_NDIM(mask), PyArray_DIMS(mask), false);
    if (result == NULL)
        return NULL;
    char *to = PyArray_BYTES((PyArrayObject *)result);
    if (itemsize == 8)
        CHOOSE_EACH(8)
    else
        CHOOSE_EACH(4)
    return result;
}

static PyObject *extracted(PyObject *const *args, Py_ssize_t count)
{
    PyArrayObject *values = count == 2 ? as_numbers(args[1]) : NULL;
    PyArrayObject *mask = values ? as_numbers(args[0]) : NULL;
    return mask && have_same_shape(mask, values) ? selected_from(values, args[0], NULL) : MISS;
}

static const struct {
    const char *name;
    Shortcut run;
    bool is_view;
    Deferral *deferral;
} shortcuts[] = {
    {"sum", sum_of, .deferral = defer_sum},
    {"max", max_of, .deferral = defer_max},
    {"min", min_of, .deferral = defer_min},
    {"mean", mean_of, .deferral = defer_mean},
    {"any", .deferral = defer_any},
    {"all", .deferral = defer_all},
    {"dot", dot_of, .deferral = defer_dot},
    {"copy", copy_of, .deferral = defer_copy},
    {"astype", .deferral = defer_astype},
    {"roll", .deferral = rolled},
    {"extract", extracted},
    {"concatenate", concatenated},
    {"where", chosen, .deferral = defer_where},
    {"reshape", reshaped, true},
    {"numpy.reshape", reshaped_by_function, true},
    {"ravel", raveled, true},
    {"flip", flipped, true},
};
#define SHORTCUTS ((Py_ssize_t)(sizeof shortcuts / sizeof *shortcuts))

PyObject *shortcut_names(void)
{
    PyObject *all = PyTuple_New(SHORTCUTS);
    for (Py_ssize_t i = 0; all && i < SHORTCUTS; i++) {
        PyObject *name = PyUnicode_FromString(shortcuts[i].name);
        if (name)
            PyTuple_SET_ITEM(all, i, name);
        else
            Py_CLEAR(all);
    }
    return all;
}

PyObject *run_shortcut(Py_ssize_t number, PyObject *const *args, Py_ssize_t count)
{
    bool exists = 0 <= number && number < SHORTCUTS && shortcuts[number].run;
    return count && exists ? shortcuts[number].run(args, count) : MISS;
}

/* Run a shortcut with an ndarray in the place of its first argument, and wrap its result. */
static PyObject *run_on_view(Py_ssize_t number, PyArrayObject *view, PyObject *const *args,
                             Py_ssize_t count)
{
    if (count > MAX_ARGUMENTS)
        return MISS;
    PyObject *plain[MAX_ARGUMENTS];
    plain[0] = Py_NewRef(view);
    for (Py_ssize_t i = 1; i < count; i++)
        plain[i] = args[i];
    PyObject *result = shortcuts[number].run(plain, count);
    Py_DECREF(view);
    if (!is_result(result) || !PyArray_CheckExact(result))
        return result;
    Array *self = (Array *)args[0];
    return shortcuts[number].is_view ? new_view_of(self, result) : new_like(self, result);
}

PyObject *run_deferral(Py_ssize_t number, Array *self, PyObject *const *args, Py_ssize_t count,
                       PyObject *keys)
{
    bool exists = 0 <= number && number < SHORTCUTS;
    if (!exists || !count || !geometry_of(self) || is_profiled())
        return MISS;
    if (shortcuts[number].deferral)
        return shortcuts[number].deferral(self, args, count, keys);
    /* A view on a GPU needs no values, and its array is never `readable`. */
    bool is_on_gpu = shortcuts[number].is_view && self->storage != Py_None && !count_of(keys) &&
                     args[0] == (PyObject *)self && has_launcher(self->backend);
    return is_on_gpu ? run_on_view(number, geometry_of(self), args, count) : MISS;
}

/* Run a method whose other arguments need no unwrapping, and wrap its result. */
PyObject *run_method_shortcut(Py_ssize_t number, PyObject *const *args, Py_ssize_t count)
{
    if (number < 0 || number >= SHORTCUTS || !shortcuts[number].run)
        return MISS;
    Array *self = (Array *)args[0];
    bool is_view = shortcuts[number].is_view;
    npy_intp limit = is_view ? NPY_MAX_INTP : count == 1 && geometry_of(self) ? lazy_size(self) : 0;
    PyArrayObject *view = readable(self);
    if (view == NULL || size_of(view) >= limit)
        return MISS;
    return run_on_view(number, view, args, count);
}
