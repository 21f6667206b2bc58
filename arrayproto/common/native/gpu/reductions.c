/* Recording the usual reductions on a GPU, as ops/fused/reductions.py does for any. Products with
 * a vector and small products are recorded as sums too, which spares them a call of cuBLAS. */
#include "gpu.h"

typedef struct {
    PyObject *ufunc;
    enum { SUM, MEAN, EXTREME, LOGIC } kind;
    bool keeps_axes, is_reduced[MAX_AXES];
} Reduction;

static PyObject *ufunc_for(const char *name, PyObject **known)
{
    return *known ? *known : (*known = ufunc_named(name));
}

/* Take over a node, or pass NULL or MISS on, and return an operation on it. */
static PyObject *applied(PyObject *op, PyObject *node, PyObject *other, const Elements *elements)
{
    if (!is_result(node))
        return node;
    PyObject *args = op ? PyTuple_Pack(other ? 2 : 1, node, other) : NULL;
    Py_DECREF(node);
    return (PyObject *)node_of(op, args, elements, 0);
}

static PyObject *reduced(const Reduction *reduction, PyObject *terms, int ndim,
                         const Elements *result)
{
    npy_intp axes[MAX_AXES];
    int count = 0;
    for (int axis = 0; axis < ndim; axis++)
        if (reduction->is_reduced[axis])
            axes[count++] = axis;
    PyObject *node = applied(linked.reduce_op, terms, NULL, result);
    PyObject *param =
        is_result(node) ? Py_BuildValue("ON", reduction->ufunc, tuple_of(axes, count)) : NULL;
    if (param)
        Py_SETREF(((Node *)node)->param, param);
    else if (is_result(node))
        Py_CLEAR(node);
    return node;
}

/* Take over a node, end the recording, and return an array, or a scalar if there are no axes. */
static PyObject *result_for(Array *prototype, PyObject *node, const Elements *elements)
{
    if (is_result(node))
        Py_SETREF(node, pending_array(prototype, (Node *)node, elements));
    PyObject *array = end_recording(node);
    if (!is_result(array) || elements->ndim || keeps_arrays())
        return array;
    PyObject *scalar = element_on_gpu((Array *)array, PyArray_BYTES(geometry_of((Array *)array)));
    if (scalar == MISS)
        scalar = PyObject_CallOneArg(linked.read_scalar, array);
    Py_DECREF(array);
    return scalar;
}

static bool take_axes(Reduction *reduction, PyObject *axes, int ndim)
{
    bool is_tuple = PyTuple_CheckExact(axes);
    for (int axis = 0; axes == Py_None && axis < ndim; axis++)
        reduction->is_reduced[axis] = true;
    for (Py_ssize_t i = 0; axes != Py_None && i < (is_tuple ? PyTuple_GET_SIZE(axes) : 1); i++) {
        npy_intp axis;
        if (!read_index(is_tuple ? PyTuple_GET_ITEM(axes, i) : axes, &axis) || axis < -ndim ||
            axis >= ndim || reduction->is_reduced[axis += axis < 0 ? ndim : 0])
            return false;
        reduction->is_reduced[axis] = true;
    }
    return true;
}

static bool take_options(Reduction *reduction, int ndim, PyObject *const *args, Py_ssize_t count,
                         PyObject *keys)
{
    PyObject *axes = count == 2 ? args[1] : Py_None;
    for (Py_ssize_t i = 0; i < count_of(keys); i++) {
        PyObject *name = PyTuple_GET_ITEM(keys, i), *value = args[count + i];
        if (count == 1 && is_name(name, names.axis))
            axes = value;
        else if (is_name(name, names.keepdims) && PyBool_Check(value))
            reduction->keeps_axes = value == Py_True;
        else
            return false;
    }
    return count <= 2 && take_axes(reduction, axes, ndim);
}

/* Return the type that a reduction runs in, or -1 if Python has more to do for it. */
static int type_for(const Reduction *reduction, int given, npy_intp count)
{
    switch (reduction->kind) {
    case LOGIC: return NPY_BOOL;
    case MEAN: return given == NPY_DOUBLE || (given == NPY_FLOAT && count <= 1 << 24) ? given : -1;
    case EXTREME: return given == NPY_HALF || PyTypeNum_ISCOMPLEX(given) ? -1 : given;
    default:
        if (given < NPY_INTP)
            return PyTypeNum_ISUNSIGNED(given) ? NPY_UINTP : NPY_INTP;
        return given == NPY_HALF ? -1 : given;
    }
}

/* Python reduces a selection without gathering it. */
static bool is_selection(Array *array)
{
    Node *node = (Node *)((Storage *)array->storage)->value;
    while (Py_IS_TYPE(node, NodeType) && node->op == linked.cast_op)
        node = argument(node, 0);
    return Py_IS_TYPE(node, NodeType) && node->op == linked.select_op;
}

static PyObject *divided(PyObject *total, npy_intp count, const Elements *elements)
{
    static PyObject *divide;
    Cell number = {.parts = {(double)count}};
    if (elements->dtype->type_num == NPY_FLOAT)
        number.single = (float)count;
    PyObject *divisor = is_result(total) ? scalar_node(&number, elements->dtype->type_num) : NULL;
    if (divisor == NULL && is_result(total))
        Py_CLEAR(total);
    total = applied(ufunc_for("divide", &divide), total, divisor, elements);
    Py_XDECREF(divisor);
    return total;
}

static PyObject *record_reduction(Reduction *reduction, Array *self, PyObject *const *args,
                                  Py_ssize_t count, PyObject *keys)
{
    Operands given, remaining;
    if (args[0] != (PyObject *)self || !Py_IS_TYPE(self->storage, StorageType) ||
        !has_launcher(self->backend) || is_selection(self) ||
        !take_operands(name_operands(&given, NULL, self, args[0], NULL)) ||
        !take_options(reduction, given.ndim, args, count, keys))
        return MISS;
    remaining = given;
    for (int axis = 0; axis < given.ndim; axis++)
        remaining.shape[axis] = reduction->is_reduced[axis] ? 1 : given.shape[axis];
    npy_intp terms = given.size / product_of(remaining.shape, given.ndim), shape[MAX_AXES];
    int type = type_for(reduction, given.kinds[0], terms), status;
    if (type < 0 || terms < 2)
        return MISS;
    Elements with_axes, result = {.shape = shape, .dtype = dtype_of(type)};
    lay_out(&remaining, type, &with_axes);
    for (int axis = 0; axis < given.ndim; axis++)
        if (!reduction->is_reduced[axis]) {
            shape[result.ndim] = given.shape[axis];
            result.strides[result.ndim++] = with_axes.strides[axis];
        }
    int warns;
    if ((status = begin_recording(self, &warns)) != 1)
        return status ? NULL : MISS;
    hold_operands(&given);
    PyObject *node =
        reduced(reduction, argument_for(&given, 0, type, NULL, 0), given.ndim, &result);
    release_operands(&given);
    if (reduction->kind == MEAN)
        node = divided(node, terms, &result);
    if (!reduction->keeps_axes)
        return result_for(self, node, &result);
    node = applied(linked.view_op, node, NULL, &with_axes);
    return result_for(self, applied(linked.cast_op, node, NULL, &with_axes), &with_axes);
}

#define REDUCTION(function, name, kind) \
    PyObject *function(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys) \
    { \
        static PyObject *ufunc; \
        Reduction reduction = {ufunc_for(name, &ufunc), kind}; \
        return ufunc ? record_reduction(&reduction, self, args, count, keys) : NULL; \
    }
REDUCTION(defer_sum, "add", SUM)
REDUCTION(defer_mean, "add", MEAN)
REDUCTION(defer_max, "maximum", EXTREME)
REDUCTION(defer_min, "minimum", EXTREME)
REDUCTION(defer_any, "logical_or", LOGIC)
REDUCTION(defer_all, "logical_and", LOGIC)

static PyArrayObject *factor(PyObject *value, Array *model)
{
    Array *array = (Array *)value;
    PyArrayObject *view = Py_IS_TYPE(value, Py_TYPE(model)) ? geometry_of(array) : NULL;
    bool fits = view && array->backend == model->backend && has_plain_numbers(view) &&
                PyArray_TYPE(view) >= NPY_FLOAT && PyArray_TYPE(view) <= NPY_CDOUBLE &&
                1 <= PyArray_NDIM(view) && PyArray_NDIM(view) <= 2;
    return fits ? view : NULL;
}

/* Lay out the terms of a product, whose axes are the rows, the inner one, and the columns. Threads
 * then follow the larger factor through memory, and the result has C's order. */
static void lay_out_terms(PyArrayObject *a, PyArrayObject *b, npy_intp *shape, Elements *terms)
{
    int inner = PyArray_NDIM(a) - 1;
    *terms = (Elements){.ndim = inner + PyArray_NDIM(b), .shape = shape, .dtype = PyArray_DESCR(a)};
    memcpy(shape, PyArray_DIMS(a), inner * sizeof *shape);
    memcpy(shape + inner, PyArray_DIMS(b), PyArray_NDIM(b) * sizeof *shape);
    npy_intp rows = inner ? shape[0] : 1, length = shape[inner];
    npy_intp columns = PyArray_NDIM(b) == 2 ? shape[inner + 1] : 1;
    PyArrayObject *larger = columns > 1 ? b : a;
    bool is_transposed = rows * columns > 1 &&
                         Py_ABS(PyArray_STRIDE(larger, 0)) < Py_ABS(PyArray_STRIDE(larger, 1));
    bool is_inner_first = is_transposed && columns == 1;
    terms->strides[0] = is_inner_first ? 1 : length * columns;
    terms->strides[inner] = is_inner_first ? rows : is_transposed ? 1 : columns;
    terms->strides[inner + 1] = is_transposed && columns > 1 ? length : 1;
}

static PyObject *terms_of(Array *left, Array *right, const Elements *terms)
{
    static PyObject *multiply;
    PyArrayObject *a = geometry_of(left), *b = (PyArrayObject *)Py_NewRef(geometry_of(right));
    Region region;
    region_of(a, &region)->shape[PyArray_NDIM(a)] = 1;
    region.strides[region.ndim] = 0;
    region.ndim += PyArray_NDIM(b) - 1;
    PyObject *widened = view_over(a, &region);
    PyObject *first = widened ? node_for(left, (PyArrayObject *)widened) : NULL;
    PyObject *second = is_result(first) ? node_for(right, b) : first;
    Py_XDECREF(widened);
    Py_DECREF(b);
    if (!is_result(second)) {
        if (is_result(first))
            Py_DECREF(first);
        return second;
    }
    first = applied(ufunc_for("multiply", &multiply), first, second, terms);
    Py_DECREF(second);
    return first;
}

/* Take over a vector of one term. Adding it to zero gives the sign that a sum has. */
static PyObject *sum_of_one(PyObject *term, PyObject *add, const Elements *result)
{
    PyObject *nothing = scalar_node(&(Cell){0}, result->dtype->type_num);
    term = applied(linked.view_op, term, NULL, result);
    term = applied(nothing ? add : NULL, term, nothing, result);
    Py_XDECREF(nothing);
    return term;
}

PyObject *record_product(PyObject *left, PyObject *right)
{
    static PyObject *add;
    if (!is_ours(left) || !geometry_of((Array *)left) || !has_launcher(((Array *)left)->backend))
        return MISS;
    PyObject *large = product_in_library((Array *)left, right);
    if (large != MISS)
        return large;
    PyArrayObject *a = factor(left, (Array *)left), *b = factor(right, (Array *)left);
    int inner = a ? PyArray_NDIM(a) - 1 : 0;
    if (!a || !b || PyArray_TYPE(a) != PyArray_TYPE(b) ||
        PyArray_DIM(a, inner) != PyArray_DIM(b, 0))
        return MISS;
    npy_intp shape[3], kept[2];
    Elements terms, result = {.shape = kept, .dtype = PyArray_DESCR(a), .strides = {1, 1}};
    lay_out_terms(a, b, shape, &terms);
    npy_intp work = product_of(shape, terms.ndim);
    if (terms.ndim == 1 && work == 0)
        return keeps_arrays() ? MISS : scalar_from(&(Cell){0}, PyArray_TYPE(a));
    bool is_large = work > Py_MAX(size_of(a), size_of(b)) &&
                    work > limit_named(names.SUMMED_PRODUCT_SIZE);
    if (is_large || work == 0 || (shape[inner] == 1 && terms.ndim > 1))
        return MISS;
    for (int axis = 0; axis < terms.ndim; axis++)
        if (axis != inner)
            kept[result.ndim++] = shape[axis];
    result.strides[0] = result.ndim == 2 ? kept[1] : 1;
    Reduction sum = {ufunc_for("add", &add)};
    sum.is_reduced[inner] = true;
    int warns, status = add ? begin_recording((Array *)left, &warns) : -1;
    if (status != 1)
        return status ? NULL : MISS;
    PyObject *node = terms_of((Array *)left, (Array *)right, &terms);
    node = shape[inner] > 1 ? reduced(&sum, node, terms.ndim, &result)
                            : sum_of_one(node, add, &result);
    return result_for((Array *)left, node, &result);
}

PyObject *defer_dot(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_plain = count == 2 && !count_of(keys) && args[0] == (PyObject *)self &&
                    PyArray_NDIM(geometry_of(self)) <= 2; /* `dot` has no stacks. */
    return is_plain ? record_product(args[0], args[1]) : MISS;
}
