/* The operands of a ufunc that is to run later, on the tape or in the graph. */
#include "gpu/gpu.h"
#include "tape.h"

static bool take_each(Operands *given)
{
    Array *prototype = given->prototype;
    given->ndim = 0;
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        given->views[i] = NULL;
        if (!Py_IS_TYPE(array, Py_TYPE(prototype))) {
            if ((given->kinds[i] = kind_of_number(given->values[i])) < 0)
                return false;
            continue;
        }
        PyArrayObject *view = given->views[i] = geometry_of(array);
        if (!view || array->backend != prototype->backend || !has_plain_numbers(view))
            return false;
        given->kinds[i] = PyArray_TYPE(view);
        given->ndim = given->is_outer ? given->ndim + PyArray_NDIM(view)
                                      : Py_MAX(given->ndim, PyArray_NDIM(view));
    }
    if (given->ndim > 0)
        return given->ndim <= MAX_AXES;
    /* Any other result with no axes is a scalar, which Python reads. */
    return (given->views[0] || (given->count > 1 && given->views[1])) &&
           has_launcher(prototype->backend) && keeps_arrays();
}

static bool broadcast(Operands *given)
{
    npy_intp outer[MAX_ARITY] = {NPY_MAX_INTP, NPY_MAX_INTP, NPY_MAX_INTP};
    double size = 1;
    given->is_in_c_order = true;
    for (int axis = 0; axis < given->ndim; axis++) {
        npy_intp extent = 1;
        for (int i = 0; i < given->count; i++) {
            PyArrayObject *view = given->views[i];
            int ndim = view ? PyArray_NDIM(view) : 0;
            int own = given->is_outer && i == 0 ? axis : axis - given->ndim + ndim;
            npy_intp length = own < 0 || own >= ndim ? 1 : PyArray_DIM(view, own);
            npy_intp stride = given->strides[i][axis] = length == 1 ? 0 : PyArray_STRIDE(view, own);
            if (length != 1 && extent != 1 && length != extent)
                return false;
            given->is_in_c_order &= Py_ABS(stride) <= outer[i];
            extent = length == 1 ? extent : length;
            outer[i] = stride ? Py_ABS(stride) : outer[i];
        }
        given->shape[axis] = extent;
        size *= (double)extent;
    }
    given->size = size < (double)(NPY_MAX_INTP / 32) ? (npy_intp)size : 0;
    return given->size > 0;
}

bool take_operands(Operands *given)
{
    PyUFuncObject *ufunc = (PyUFuncObject *)given->ufunc;
    given->count = given->values[2] ? 3 : given->values[1] ? 2 : 1;
    given->kinds[1] = 0;
    if (ufunc && (ufunc->nout != 1 || ufunc->core_enabled || ufunc->nin != given->count))
        return false;
    return take_each(given) && broadcast(given);
}

int bind_loop(const Operands *given, Loop *loop, Cell *number)
{
    int status = find_loop(given->ufunc, given->kinds[0], given->kinds[1], loop);
    for (int i = 0; status == 1 && i < given->count; i++)
        if (given->views[i] == NULL)
            status = convert_number(given->values[i], given->kinds[i], loop->types[i], number);
    return status;
}

bool can_take(PyArrayObject *view, const Region *target, const Operands *given)
{
    return target->ndim == given->ndim &&
           PyArray_CompareLists(target->shape, given->shape, given->ndim) &&
           has_plain_numbers(view) && is_freely_writeable(view) && has_rows_in_order(target, view);
}

void hold_operands(Operands *given)
{
    for (int i = 0; i < given->count; i++) {
        Array *array = (Array *)given->values[i];
        if (given->views[i] && Py_REFCNT(array->view) == 1 && owner_of_memory(array) == array)
            note_sole_owner(array);
    }
    for (int i = 0; i < given->count; i++)
        Py_XINCREF(given->views[i]);
}

void release_operands(const Operands *given)
{
    for (int i = 0; i < given->count; i++)
        Py_XDECREF(given->views[i]);
}

static PyObject *defer_operands(Operands *given, Array *out)
{
    if (!take_operands(given))
        return MISS;
    bool is_tiny = given->size < limit_named(names.DEFERRED_SIZE);
    if ((is_tiny && given->prototype->storage == Py_None) || is_profiled() ||
        is_overridden(given->ufunc))
        return MISS;
    bool is_large = given->size >= lazy_size(given->prototype);
    if (is_tiny && !is_large)
        return MISS;
    hold_operands(given);
    PyObject *result = is_large ? record(given, out) : ufunc_on_tape(given, out);
    release_operands(given);
    return result;
}

PyObject *defer(PyObject *ufunc, Array *prototype, PyObject *left, PyObject *right, Array *out)
{
    Operands given;
    return defer_operands(name_operands(&given, ufunc, prototype, left, right), out);
}

PyObject *defer_outer(PyObject *ufunc, Array *prototype, PyObject *left, PyObject *right)
{
    Operands given;
    name_operands(&given, ufunc, prototype, left, right)->is_outer = true;
    bool are_arrays = Py_IS_TYPE(left, Py_TYPE(prototype)) && Py_IS_TYPE(right, Py_TYPE(prototype));
    return are_arrays ? defer_operands(&given, NULL) : MISS;
}
