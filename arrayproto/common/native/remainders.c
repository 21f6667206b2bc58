/* The remainder of values that are within a period of their range, as positions in a periodic box
 * are. That takes one addition and has NumPy's bits, where its own loop divides. */
#include "native.h"
#include <float.h>
#include <math.h>

#define BLOCK 64

/* Return false, with nothing written, unless all of a block's values are that near. */
typedef bool Wrap(const char *from, npy_intp from_step, const char *divisor, char *to,
                  npy_intp to_step, npy_intp count);

#define IS_LESS(a, b) ((a) < (b))
#define WRAP(name, Type, is_less, largest) \
    static bool name(const char *from, npy_intp from_step, const char *divisor, char *to, \
                     npy_intp to_step, npy_intp count) \
    { \
        Type period = *(const Type *)divisor; \
        if (!(is_less(0, period) && is_less(period, largest / 2))) \
            return false; \
        for (npy_intp i = 0; i < count; i++) { \
            Type x = *(const Type *)(from + i * from_step); \
            if (is_less(x, -period) || !is_less(x, period + period)) \
                return false; \
        } \
        const Type corrections[] = {period, 0, -period}; \
        for (npy_intp i = 0; i < count; i++) { \
            Type x = *(const Type *)(from + i * from_step); \
            *(Type *)(to + i * to_step) = x + corrections[(x >= 0) + (x >= period)]; \
        } \
        return true; \
    }
#define IS_QUIETLY_LESS(a, b) isless((double)(a), (double)(b))
WRAP(wrap_doubles, double, IS_QUIETLY_LESS, DBL_MAX)
WRAP(wrap_floats, float, IS_QUIETLY_LESS, FLT_MAX)
WRAP(wrap_indices, npy_intp, IS_LESS, NPY_MAX_INTP)

static struct Remainder {
    int type;
    Wrap *wrap;
    PyUFuncGenericFunction numpys;
    void *data;
} remainders[] = {{NPY_DOUBLE, wrap_doubles}, {NPY_FLOAT, wrap_floats}, {NPY_INTP, wrap_indices}};
#define REMAINDERS (sizeof remainders / sizeof *remainders)

static void remainder_row(char **rows, const npy_intp *count, const npy_intp *steps, void *data)
{
    const struct Remainder *own = data;
    npy_intp done = 0, misses = 0;
    /* Values that keep missing are left to NumPy, as is a reduction, whose result does not move. */
    while (done < *count) {
        bool tries = steps[1] == 0 && steps[2] != 0 && misses < 4;
        npy_intp length = tries ? Py_MIN(*count - done, BLOCK) : *count - done;
        char *parts[] = {rows[0] + done * steps[0], rows[1] + done * steps[1],
                         rows[2] + done * steps[2]};
        if (tries && own->wrap(parts[0], steps[0], parts[1], parts[2], steps[2], length)) {
            misses = 0;
        } else {
            own->numpys(parts, &length, steps, own->data);
            misses++;
        }
        done += length;
    }
}

void improve_remainder(PyObject *ufunc, Loop *loop)
{
    if (strcmp(((PyUFuncObject *)ufunc)->name, "remainder"))
        return;
    for (struct Remainder *own = remainders; own < remainders + REMAINDERS; own++)
        if (own->type == loop->types[0] && own->type == loop->types[1]) {
            if (own->numpys == NULL) {
                own->numpys = loop->function;
                own->data = loop->data;
            }
            loop->function = remainder_row;
            loop->data = own;
        }
}

/* Kernels call loops with the signature of NumPy's newer ones. */
static int remainder_for_kernel(void *context, char **rows, const npy_intp *count,
                                const npy_intp *steps, void *data)
{
    remainder_row(rows, count, steps, data);
    return 0;
}

PyObject *own_loop(PyObject *module, PyObject *args)
{
    PyObject *ufunc;
    int first, second;
    Loop loop;
    if (!PyArg_ParseTuple(args, "Oii", &ufunc, &first, &second))
        return NULL;
    bool is_known = linked.loops && 0 <= Py_MIN(first, second) && is_number_type(first) &&
                    is_number_type(second) && PyObject_TypeCheck(ufunc, &PyUFunc_Type) &&
                    ((PyUFuncObject *)ufunc)->nin == 2;
    int status = is_known ? find_loop(ufunc, first, second, &loop) : 0;
    if (status != 1 || loop.function != remainder_row)
        return status < 0 ? NULL : Py_NewRef(Py_None);
    return Py_BuildValue("nnn", (Py_ssize_t)remainder_for_kernel, (Py_ssize_t)0, loop.data);
}
