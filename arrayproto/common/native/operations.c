/* The operations that the tape can have: NumPy's loops, casts and `where`. */
#include "gpu/gpu.h"
#include "tape.h"

#define CAST_BLOCK 256

/* NumPy's casts take contiguous elements, so any others go through a buffer. */
static void cast_row(char **rows, const npy_intp *count, const npy_intp *steps, void *data)
{
    int from = (int)((npy_uintp)data / KINDS), to = (int)((npy_uintp)data % KINDS);
    npy_intp sizes[2] = {itemsize_of(from), itemsize_of(to)};
    if (from == to) {
        if (rows[0] != rows[1])
            copy_row(rows[1], steps[1], rows[0], steps[0], *count, sizes[0]);
        return;
    }
    Cell buffers[2][CAST_BLOCK];
    for (npy_intp done = 0; done < *count; done += CAST_BLOCK) {
        npy_intp length = Py_MIN(*count - done, CAST_BLOCK);
        char *source = rows[0] + done * steps[0], *target = rows[1] + done * steps[1];
        char *given = steps[0] == sizes[0] ? source : (char *)buffers[0];
        char *made = steps[1] == sizes[1] ? target : (char *)buffers[1];
        if (given != source)
            copy_row(given, sizes[0], source, steps[0], length, sizes[0]);
        PyDataType_GetArrFuncs(dtype_of(from))->cast[to](given, made, length, NULL, NULL);
        if (made != target)
            copy_row(target, steps[1], made, sizes[1], length, sizes[1]);
    }
}

static void choose_row(char **rows, const npy_intp *count, const npy_intp *steps, void *itemsize)
{
    const char *mask = rows[0], *first = rows[1], *second = rows[2];
    char *to = rows[3];
    npy_intp step[4] = {steps[0], steps[1], steps[2], steps[3]};
    FOR_EACH_SIZE(itemsize, for (npy_intp left = *count; left > 0; left--) {
        /* A branch would be mispredicted for a mask with no pattern. */
        const char *both[2];
        both[0] = second;
        both[1] = first;
        memmove(to, both[*mask != 0], SIZE);
        mask += step[0];
        first += step[1];
        second += step[2];
        to += step[3];
    })
}

/* A kernel would turn any true byte into a one, where NumPy copies it. */
static bool is_copied_alike(int type) { return type != NPY_BOOL && type != NPY_HALF; }

bool describe_cast(Operation *operation, int from, int to)
{
    bool truncates = PyTypeNum_ISFLOAT(from) && PyTypeNum_ISINTEGER(to);
    /* NumPy warns of a lost imaginary part. Narrow integers overflow as its compiler chose. */
    if (from == NPY_HALF || to == NPY_HALF || (from == to && !is_copied_alike(to)) ||
        (PyTypeNum_ISCOMPLEX(from) && !PyTypeNum_ISCOMPLEX(to)) ||
        (truncates && !(PyTypeNum_ISSIGNED(to) && itemsize_of(to) >= 4)) ||
        !PyDataType_GetArrFuncs(dtype_of(from))->cast[to])
        return false;
    operation->op = linked.cast_op;
    operation->function = cast_row;
    operation->data = (void *)(npy_uintp)(from * KINDS + to);
    operation->arity = 1;
    operation->types[0] = (char)from;
    operation->types[1] = (char)to;
    operation->is_exact = !PyTypeNum_ISCOMPLEX(to);
#ifndef HAS_SSE2 /* Out of range, NumPy's result depends on where in a row an element lies. */
    operation->is_exact &= !truncates;
#endif
    return true;
}

static bool describe_where(Operation *operation, int type)
{
    operation->op = linked.where_op;
    operation->function = choose_row;
    operation->data = (void *)itemsize_of(type);
    operation->arity = 3;
    memcpy(operation->types, (char[]){NPY_BOOL, (char)type, (char)type, (char)type}, 4);
    operation->is_exact = !PyTypeNum_ISCOMPLEX(type);
    return is_copied_alike(type);
}

PyObject *ufunc_on_tape(const Operands *given, Array *out)
{
    Loop loop;
    int status = find_loop(given->ufunc, given->kinds[0], given->kinds[1], &loop);
    if (status != 1)
        return status ? NULL : MISS;
    Operation operation;
    operation.op = given->ufunc;
    operation.function = loop.function;
    operation.data = loop.data;
    operation.arity = given->count;
    operation.is_exact = loop.is_exact;
    memcpy(operation.types, loop.types, given->count + 1);
    /* The loop for a power of integers can raise an exception. */
    if (!loop.is_steady || loop.types[0] == NPY_HALF || type_of(&operation) == NPY_HALF ||
        (PyTypeNum_ISINTEGER(loop.types[0]) &&
         !strcmp(((PyUFuncObject *)given->ufunc)->name, "power")))
        return MISS;
    return put_on_tape(&operation, given, out);
}

/* Take operands that have been named, and tell whether their result is of middle size. */
static bool take_middle_sized(Operands *given)
{
    return take_operands(given) && given->size >= limit_named(names.DEFERRED_SIZE) &&
           given->size < lazy_size(given->prototype);
}

static PyObject *put_while_held(Operation *operation, Operands *given, Array *out)
{
    hold_operands(given);
    PyObject *result = put_on_tape(operation, given, out);
    release_operands(given);
    return result;
}

/* The graph takes those of any size on a GPU, and the tape those of middle size elsewhere. */
static bool take_deferred(Operands *given)
{
    return has_launcher(given->prototype->backend) ? take_operands(given)
                                                   : take_middle_sized(given);
}

static PyObject *record_while_held(PyObject *op, Operands *given, const char *types)
{
    hold_operands(given);
    PyObject *result = record_operation(op, given, types);
    release_operands(given);
    return result;
}

/* With its rows in order, an array's copy has C's order whichever is the default. */
static PyObject *defer_cast(Array *array, int type)
{
    Operands given;
    Operation operation;
    Region region;
    if (!take_deferred(name_operands(&given, NULL, array, (PyObject *)array, NULL)) ||
        !has_rows_in_order(region_of(given.views[0], &region), given.views[0]))
        return MISS;
    int from = given.kinds[0];
    if (has_launcher(array->backend) && (!PyTypeNum_ISCOMPLEX(from) || PyTypeNum_ISCOMPLEX(type)))
        return record_while_held(linked.cast_op, &given, (char[]){(char)from, (char)type});
    return describe_cast(&operation, from, type) ? put_while_held(&operation, &given, NULL) : MISS;
}

PyObject *defer_copy(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_plain = count == 1 && !count_of(keys) && args[0] == (PyObject *)self;
    return is_plain ? defer_cast(self, PyArray_TYPE(geometry_of(self))) : MISS;
}

/* Return the number type that an object plainly names, or else -1. */
static int type_named(PyObject *wanted)
{
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++)
        if (is_number_type(type) &&
            (wanted == (PyObject *)dtype_of(type) || wanted == (PyObject *)dtype_of(type)->typeobj))
            return type;
    if (wanted == (PyObject *)&PyLong_Type)
        return NPY_INTP;
    return wanted == (PyObject *)&PyFloat_Type ? NPY_DOUBLE : -1;
}

PyObject *defer_astype(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_plain = count == 2 && !count_of(keys) && args[0] == (PyObject *)self;
    int type = is_plain ? type_named(args[1]) : -1;
    return type < 0 ? MISS : defer_cast(self, type);
}

/* The arguments are those of `narrow.bitcast`. */
PyObject *try_bitcast(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Operands given;
    Array *array = count == 2 && is_ours(args[0]) ? (Array *)args[0] : NULL;
    if (!array || !geometry_of(array) || !has_launcher(array->backend) ||
        !take_operands(name_operands(&given, NULL, array, args[0], NULL)))
        return MISS;
    int type = type_named(args[1]);
    if (type < 0 || itemsize_of(type) != itemsize_of(given.kinds[0]))
        return MISS;
    return record_while_held(linked.bitcast_op, &given, (char[]){(char)given.kinds[0], (char)type});
}

/* Return the type that NumPy promotes two kinds to, which is that of their sum, or else -1. */
static int promoted(int first, int second)
{
    static PyObject *add;
    Loop loop;
    if (first >= WEAK_INT && second >= WEAK_INT) {
        int wider = Py_MAX(first, second);
        return wider == WEAK_INT ? NPY_INTP : wider == WEAK_FLOAT ? NPY_DOUBLE : NPY_CDOUBLE;
    }
    add = add ? add : ufunc_named("add");
    return add && find_loop(add, first, second, &loop) == 1 ? loop.types[2] : -1;
}

PyObject *defer_where(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Operands given;
    Operation operation;
    if (count != 3 || count_of(keys))
        return MISS;
    name_operands(&given, NULL, self, args[0], args[1])->values[2] = args[2];
    if (!take_deferred(&given) || given.kinds[0] != NPY_BOOL || !given.views[0])
        return MISS;
    hold_operands(&given);
    int type = promoted(given.kinds[1], given.kinds[2]);
    PyObject *result = PyErr_Occurred() ? NULL : MISS;
    if (type >= 0 && describe_where(&operation, type))
        result = has_launcher(self->backend)
                     ? record_operation(operation.op, &given, operation.types)
                     : put_on_tape(&operation, &given, NULL);
    release_operands(&given);
    return result;
}

int store_where_by_tape(Array *array, PyObject *mask, PyObject *value)
{
    Operands given;
    Operation operation;
    if (!Py_IS_TYPE(mask, Py_TYPE(array)) || !((Array *)mask)->place_on_tape ||
        kind_of_number(value) < 0 || is_profiled())
        return 0;
    name_operands(&given, NULL, array, mask, value)->values[2] = (PyObject *)array;
    if (!take_middle_sized(&given) || given.kinds[0] != NPY_BOOL ||
        !have_same_shape(given.views[0], given.views[2]) ||
        !describe_where(&operation, given.kinds[2]))
        return 0;
    PyObject *result = put_while_held(&operation, &given, array);
    return result == MISS ? 0 : comes_to(result, (PyObject *)array);
}
