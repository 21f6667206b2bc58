/* Products and `argmax`, through the functions that NumPy itself would reach, and so with its bits. */
#include "looping.h"

#define FUEL_PER_CALL 20
#define PRODUCTS_PER_FUEL 32
#define MOST_PRODUCTS 0x1p28    /* A longer call could keep Ctrl-C waiting for another like it. */
#define PRODUCTS_WITHOUT_GIL 0x1p21

static bool is_contiguous(const View *view, bool is_fortran)
{
    Word stride = itemsize_of(element_type(view));
    for (int loop = 0, ndim = ndim_of(view); loop < ndim; loop++) {
        int axis = is_fortran ? loop : ndim - 1 - loop;
        if (view->axes[axis].extent != 1 && view->axes[axis].stride != stride)
            return false;
        stride *= view->axes[axis].extent;
    }
    return true;
}

/* `np.dot` copies an operand that BLAS cannot take as it is, where `matmul` would do without BLAS. */
static bool prepare_for_dot(Run *run, View *view)
{
    bool fits = ndim_of(view) == 1 ? view->axes[0].stride > 0
                                   : is_contiguous(view, false) || is_contiguous(view, true);
    return fits || elements_in(view) < 2 || copy_of(run, view, view, C_ORDER) >= 0;
}

/* `np.dot` takes one element for a scalar, and does not add its product to a zero. */
static bool multiply_scalars(int type, const char *a, const char *b, char *product)
{
#define MULTIPLY(real, complex, ctype) \
    if (type == real || type == complex) { \
        const ctype *x = (const ctype *)a, *y = (const ctype *)b; \
        ((ctype *)product)[0] = type == real ? x[0] * y[0] : x[0] * y[0] - x[1] * y[1]; \
        if (type == complex) \
            ((ctype *)product)[1] = x[0] * y[1] + x[1] * y[0]; \
        return true; \
    }
    MULTIPLY(NPY_DOUBLE, NPY_CDOUBLE, double)
    MULTIPLY(NPY_FLOAT, NPY_CFLOAT, float)
    return false;
}

/* NumPy gives a generalised ufunc no stride along an axis with one element. */
static npy_intp core_stride(const View *view, int axis)
{
    return view->axes[axis].extent == 1 ? 0 : view->axes[axis].stride;
}

static const Loop *matmul_loop(int type)
{
    static Loop loops[NPY_NTYPES_LEGACY];
    if (loops[type].function == NULL) {
        PyUFuncObject *matmul = (PyUFuncObject *)ufunc_named("matmul");
        for (int i = 0; matmul && i < matmul->ntypes; i++)
            if (matmul->types[3 * i] == type)
                loops[type] = (Loop){matmul->functions[i], matmul->data ? matmul->data[i] : NULL};
    }
    return loops[type].function ? &loops[type] : NULL;
}

/* The operands have one or two axes, and one dtype. A result with no axes has its memory. */
Word multiply_matrices(Run *run, View *result, Word is_dot)
{
    View *a = view_after(result), *b = view_after(a);
    int has_rows = ndim_of(a) - 1, has_columns = ndim_of(b) - 1, type = element_type(a);
    npy_intp rows = has_rows ? a->axes[0].extent : 1, columns = has_columns ? b->axes[1].extent : 1;
    npy_intp inner = b->axes[0].extent, itemsize = itemsize_of(type);
    double work = (double)rows * (double)inner * (double)columns;
    const Loop *loop = matmul_loop(type);
    if (inner != a->axes[has_rows].extent || work > MOST_PRODUCTS || loop == NULL)
        return DECLINED;
    if (ndim_of(result)) {
        result->owner = a->owner | b->owner;
        result->axes[0].extent = has_rows ? rows : columns;
        result->axes[ndim_of(result) - 1].extent = has_columns ? columns : rows;
        if (!allocate(run, result, NULL) || is_large(run, result->owner, rows * columns))
            return DECLINED;
    }
    if (is_dot && !(prepare_for_dot(run, a) && prepare_for_dot(run, b)))
        return DECLINED;

    PyThreadState *state = work >= PRODUCTS_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
    npy_intp a_step = core_stride(a, has_rows), b_step = core_stride(b, 0);
    if (inner == 0) {
        memset(result->data, 0, rows * columns * itemsize);
    } else if (is_dot && ndim_of(result) == 0) {
        if (inner > 1 || !multiply_scalars(type, a->data, b->data, result->data))
            PyDataType_GetArrFuncs(dtype_of(type))
                ->dotfunc(a->data, a_step, b->data, b_step, result->data, inner, NULL);
    } else if (work) {
        char *data[] = {a->data, b->data, result->data};
        npy_intp extents[] = {1, rows, inner, columns};
        npy_intp steps[] = {0, 0, 0, has_rows ? core_stride(a, 0) : 0, a_step, b_step,
                            has_columns ? core_stride(b, 1) : 0, rows > 1 ? columns * itemsize : 0,
                            columns > 1 ? itemsize : 0};
        loop->function(data, extents, steps, loop->data);
    }
    if (state)
        PyEval_RestoreThread(state);
    if (PyErr_Occurred()) /* The loop may have wanted memory for a copy. */
        return PyErr_Clear(), DECLINED;
    return has_error(run) ? DECLINED : FUEL_PER_CALL + (Word)work / PRODUCTS_PER_FUEL;
}

/* Find the position in C's order of the least or the greatest element. The result has its memory. */
Word find_extreme(Run *run, View *result, Word is_greatest)
{
    View *array = view_after(result);
    npy_intp size = elements_in(array), position;
    if (size == 0 || is_large(run, array->owner, size) || has_error(run) ||
        (!is_contiguous(array, false) && copy_of(run, array, array, C_ORDER) < 0))
        return DECLINED;
    PyArray_ArrFuncs *functions = PyDataType_GetArrFuncs(dtype_of(element_type(array)));
    (is_greatest ? functions->argmax : functions->argmin)(array->data, size, &position, NULL);
    *(Word *)result->data = position;
    if (has_error(run)) /* Comparing a NaN may have set a flag, which NumPy does not report. */
        feclearexcept(FE_ALL_EXCEPT);
    return FUEL_PER_CALL + size / 4;
}
