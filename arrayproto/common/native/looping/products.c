/* Products and `argmax`, through the functions that NumPy would reach, and so with its bits. */
#include "nests.h"

#define PRODUCTS_PER_FUEL 32
#define MOST_PRODUCTS 0x1p28 /* A longer call could keep Ctrl-C waiting for another like it. */
#define PRODUCTS_WITHOUT_GIL 0x1p21

static bool is_contiguous(const View *view, bool is_fortran)
{
    Word stride = element_bytes(view);
    for (int loop = 0, ndim = ndim_of(view); loop < ndim; loop++) {
        int axis = is_fortran ? loop : ndim - 1 - loop;
        if (view->axes[axis].extent != 1 && view->axes[axis].stride != stride)
            return false;
        stride *= view->axes[axis].extent;
    }
    return true;
}

/* `np.dot` copies an operand that BLAS cannot take as it is. `matmul` does without BLAS. */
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
        PyUFuncObject *matmul = (PyUFuncObject *)linked.matmul;
        for (int i = 0; i < matmul->ntypes; i++)
            if (matmul->types[3 * i] == type)
                loops[type] = (Loop){matmul->functions[i], matmul->data ? matmul->data[i] : NULL};
    }
    return loops[type].function ? &loops[type] : NULL;
}

/* Between these two, other threads may run if the work is long. */
static PyThreadState *begin_work(Run *run, double products)
{
    return products >= PRODUCTS_WITHOUT_GIL && !run->holds_objects ? PyEval_SaveThread() : NULL;
}

static Word end_work(Run *run, double products, PyThreadState *state)
{
    if (state)
        PyEval_RestoreThread(state);
    return has_error(run) ? DECLINED : FUEL_PER_CALL + (Word)products / PRODUCTS_PER_FUEL;
}

/* Two vectors of one dtype follow the result, which has its memory. */
Word multiply_vectors(Run *run, View *result, Word is_dot)
{
    static PyArray_DotFunc *functions[NPY_NTYPES_LEGACY];
    View *a = view_after(result), *b = view_after(a);
    npy_intp length = a->axes[0].extent;
    int type = element_type(a);
    if (length != b->axes[0].extent || (double)length > MOST_PRODUCTS ||
        (is_dot && !(prepare_for_dot(run, a) && prepare_for_dot(run, b))))
        return DECLINED;
    if (functions[type] == NULL)
        functions[type] = PyDataType_GetArrFuncs(dtype_of(type))->dotfunc;
    PyThreadState *state = begin_work(run, (double)length);
    if (length == 0)
        memset(result->data, 0, element_bytes(a));
    else if (length > 1 || !is_dot || !multiply_scalars(type, a->data, b->data, result->data))
        functions[type](a->data, core_stride(a, 0), b->data, core_stride(b, 0), result->data,
                        length, NULL);
    return end_work(run, (double)length, state);
}

/* Two operands of one dtype follow the result. One has two axes, and the other one or two. */
Word multiply_matrices(Run *run, View *result, Word is_dot)
{
    View *a = view_after(result), *b = view_after(a);
    int has_rows = ndim_of(a) - 1, has_columns = ndim_of(b) - 1;
    npy_intp rows = has_rows ? a->axes[0].extent : 1, columns = has_columns ? b->axes[1].extent : 1;
    npy_intp inner = b->axes[0].extent, itemsize = element_bytes(a);
    double products = (double)rows * (double)inner * (double)columns;
    const Loop *loop = matmul_loop(element_type(a));
    result->owner = a->owner | b->owner;
    result->axes[0].extent = has_rows ? rows : columns;
    result->axes[ndim_of(result) - 1].extent = has_columns ? columns : rows;
    if (inner != a->axes[has_rows].extent || products > MOST_PRODUCTS || loop == NULL ||
        !allocate(run, result, NULL) || is_large(run, result->owner, rows * columns) ||
        (is_dot && !(prepare_for_dot(run, a) && prepare_for_dot(run, b))))
        return DECLINED;
    char *data[] = {a->data, b->data, result->data};
    npy_intp extents[] = {1, rows, inner, columns};
    npy_intp steps[] = {0,
                        0,
                        0,
                        has_rows ? core_stride(a, 0) : 0,
                        core_stride(a, has_rows),
                        core_stride(b, 0),
                        has_columns ? core_stride(b, 1) : 0,
                        rows > 1 ? columns * itemsize : 0,
                        columns > 1 ? itemsize : 0};
    PyThreadState *state = begin_work(run, products);
    if (products)
        loop->function(data, extents, steps, loop->data);
    else
        memset(result->data, 0, rows * columns * itemsize);
    Word fuel = end_work(run, products, state);
    /* The loop may have wanted memory for a copy. */
    return PyErr_Occurred() ? (PyErr_Clear(), DECLINED) : fuel;
}

/* Find the flat position of the least or the greatest element. The result has its memory. */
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
