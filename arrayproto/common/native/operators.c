/* Python's operators. Small operands go to an inner loop, or else to ndarray's own operator. */
#include "gpu/gpu.h"
#include "storage.h"

/* Each row has the name of the slot, that of the method, the ufunc, and Python's function. */
#define ARITHMETIC(X) \
    X(add, add, add, Add) \
    X(subtract, sub, subtract, Subtract) \
    X(multiply, mul, multiply, Multiply) \
    X(true_divide, truediv, divide, TrueDivide) \
    X(floor_divide, floordiv, floor_divide, FloorDivide) \
    X(remainder, mod, remainder, Remainder) \
    X(matrix_multiply, matmul, matmul, MatrixMultiply) \
    X(lshift, lshift, left_shift, Lshift) \
    X(rshift, rshift, right_shift, Rshift) \
    X(and, and, bitwise_and, And) \
    X(or, or, bitwise_or, Or) \
    X(xor, xor, bitwise_xor, Xor)
#define UNARY(X) \
    X(negative, neg, negative, Negative) \
    X(positive, pos, positive, Positive) \
    X(absolute, abs, absolute, Absolute) \
    X(invert, invert, invert, Invert)
#define COMPARISONS(X) \
    X(LT, lt, less, _) \
    X(LE, le, less_equal, _) \
    X(EQ, eq, equal, _) \
    X(NE, ne, not_equal, _) \
    X(GT, gt, greater, _) \
    X(GE, ge, greater_equal, _)

typedef enum { FORWARD, REFLECTED, IN_PLACE } Form;

typedef struct {
    const char *method_name, *ufunc_name;
    binaryfunc plain, plain_in_place;
    unaryfunc plain_unary;
    PyObject *ufunc, *methods[3];
} Operator;

static PyObject *plain_power(PyObject *a, PyObject *b) { return PyNumber_Power(a, b, Py_None); }

static PyObject *plain_ipower(PyObject *a, PyObject *b)
{
    return PyNumber_InPlacePower(a, b, Py_None);
}

#define PLAIN_COMPARISON(op, method, ufunc, _) \
    static PyObject *plain_##op(PyObject *a, PyObject *b) \
    { \
        return PyObject_RichCompare(a, b, Py_##op); \
    }
COMPARISONS(PLAIN_COMPARISON)

#define AS_NUMBER(slot, method, ufunc, plain) OP_##slot,
enum {
    COMPARISONS(AS_NUMBER)
    ARITHMETIC(AS_NUMBER)
    UNARY(AS_NUMBER)
    OP_power,
    OP_divmod,
    OPERATORS
};

#define COMPARISON_ROW(op, method, ufunc, _) {#method, #ufunc, plain_##op},
#define ARITHMETIC_ROW(slot, method, ufunc, name) \
    {#method, #ufunc, PyNumber_##name, PyNumber_InPlace##name},
#define UNARY_ROW(slot, method, ufunc, name) {#method, #ufunc, .plain_unary = PyNumber_##name},
static Operator operators[] = {
    COMPARISONS(COMPARISON_ROW)
    ARITHMETIC(ARITHMETIC_ROW)
    UNARY(UNARY_ROW)
    {"pow", "power", plain_power, plain_ipower},
    {"divmod", "divmod", PyNumber_Divmod},
};

static PyObject *square, *reciprocal, *square_root;

PyObject *ufunc_named(const char *name)
{
    PyObject *ufunc = PyMapping_GetItemString(linked.ufuncs, name);
    if (ufunc && !PyObject_TypeCheck(ufunc, &PyUFunc_Type)) {
        Py_DECREF(ufunc);
        return PyErr_Format(PyExc_TypeError, "numpy.%s is not a ufunc", name);
    }
    return ufunc;
}

int prepare_operators(void)
{
    static const char *prefixes[] = {"", "r", "i"};
    for (Operator *op = operators; op < operators + OPERATORS; op++) {
        if ((op->ufunc = ufunc_named(op->ufunc_name)) == NULL)
            return -1;
        for (int form = FORWARD; form <= IN_PLACE; form++)
            if (!(op->methods[form] =
                      PyUnicode_FromFormat("__%s%s__", prefixes[form], op->method_name)))
                return -1;
    }
    bool are_found = (square = ufunc_named("square")) && (reciprocal = ufunc_named("reciprocal")) &&
                     (square_root = ufunc_named("sqrt"));
    return are_found ? 0 : -1;
}

/* Return the ufunc that ``**`` calls in every version of NumPy, or NULL if they differ. */
static PyObject *ufunc_for_power(PyObject *base, PyObject *exponent)
{
    npy_intp whole;
    bool is_float = PyFloat_CheckExact(exponent);
    if (!PyArray_CheckExact(base) ||
        !(is_float || (PyLong_CheckExact(exponent) && read_index(exponent, &whole))))
        return NULL;
    double value = is_float ? PyFloat_AS_DOUBLE(exponent) : (double)whole;
    if (value != -1 && value != 0 && value != 0.5 && value != 1 && value != 2)
        return operators[OP_power].ufunc;
    if (!PyArray_ISFLOAT((PyArrayObject *)base) && !PyArray_ISCOMPLEX((PyArrayObject *)base))
        return NULL;
    return value == 0.5  ? square_root
           : is_float    ? NULL
           : value == 2  ? square
           : value == -1 ? reciprocal
                         : NULL;
}

static PyObject *update_in_numpy(const Operator *op, Array *self, PyObject *const *inputs)
{
    bool is_locked;
    int status = begin_write(self, &is_locked);
    if (status != 1)
        return status ? NULL : MISS;
    PyObject *result = op->plain_in_place(inputs[0], inputs[1]);
    if (end_write(is_locked) < 0)
        Py_CLEAR(result);
    return result;
}

static PyObject *apply(Call *call, const Operator *op, Form form, PyObject *self, PyObject *other)
{
    PyObject *inputs[2] = {NULL, NULL}, *ufunc = op->ufunc, *result = MISS;
    int own = form == REFLECTED;
    if (!(inputs[own] = small_operand(call, self)) ||
        (other && !(inputs[!own] = small_operand(call, other))))
        return MISS;
    PyArrayObject *out = form == IN_PLACE ? (PyArrayObject *)inputs[0] : NULL;
    if (op == &operators[OP_matrix_multiply]) {
        result = out ? MISS : run_matmul(inputs[0], inputs[1]);
    } else {
        if (op == &operators[OP_power])
            ufunc = ufunc_for_power(inputs[0], inputs[1]);
        if (!broadcasts_small(call) || (ufunc && ufunc != op->ufunc && is_overridden(ufunc)))
            return MISS;
        if (ufunc)
            result = run_elementwise(ufunc, inputs, out, out ? (Array *)self : NULL);
    }
    if (result == MISS && out)
        result = update_in_numpy(op, (Array *)self, inputs);
    else if (result == MISS)
        result = other ? op->plain(inputs[0], inputs[1]) : op->plain_unary(inputs[0]);
    if (out == NULL)
        return rewrap(call, result);
    if (is_result(result))
        Py_SETREF(result, Py_NewRef(self));
    return result;
}

/* A vector times a matrix of any size is BLAS's work, unless another device might take it. */
static PyObject *multiply_by_vector(PyObject *left, PyObject *right)
{
    if (!Py_IS_TYPE(left, Py_TYPE(right)) || ((Array *)left)->backend != ((Array *)right)->backend)
        return MISS;
    PyArrayObject *a = geometry_of((Array *)left), *b = geometry_of((Array *)right);
    if (!a || !b || PyArray_NDIM(a) * PyArray_NDIM(b) != 2 || is_profiled())
        return MISS;
    PyObject *stays = PyObject_GetAttr(((Array *)left)->backend, names.computes_on_host);
    Py_XDECREF(stays);
    Call call;
    if (stays != Py_True || !begin_call(&call, (Array *)left))
        return stays ? MISS : NULL;
    PyObject *factors[2] = {left, right};
    for (int i = 0; i < 2; i++)
        if (!(factors[i] = small_operand(&call, call.of_any_size = factors[i])))
            return end_call(&call, MISS);
    return end_call(&call, rewrap(&call, PyNumber_MatrixMultiply(factors[0], factors[1])));
}

static PyObject *try_deferring(const Operator *op, Form form, PyObject *self, PyObject *other)
{
    Array *array = (Array *)self, *out = form == IN_PLACE ? array : NULL;
    if (geometry_of(array) == NULL)
        return MISS;
    if (op == &operators[OP_matrix_multiply])
        return form == FORWARD && !is_overridden(op->ufunc) ? record_product(self, other) : MISS;
    if (op != &operators[OP_power])
        return form == REFLECTED ? defer(op->ufunc, array, other, self, NULL)
                                 : defer(op->ufunc, array, self, other, out);
    PyObject *ufunc = form == REFLECTED ? NULL : ufunc_for_power(array->view, other);
    if (ufunc == NULL || is_overridden(op->ufunc))
        return MISS;
    return defer(ufunc, array, self, ufunc == op->ufunc ? other : NULL, out);
}

/* `other` is NULL for a unary operator. Every operator that misses goes to Python here. */
static PyObject *operate(int number, Form form, PyObject *self, PyObject *other)
{
    const Operator *op = &operators[number];
    Call call;
    PyObject *result = try_deferring(op, form, self, other);
    if (result == MISS && readable((Array *)self) && !is_overridden(op->ufunc) &&
        begin_call(&call, (Array *)self))
        result = end_call(&call, apply(&call, op, form, self, other));
    if (result == MISS && number == OP_matrix_multiply && form == FORWARD &&
        !is_overridden(op->ufunc))
        result = multiply_by_vector(self, other);
    if (result != MISS)
        return result;
    return call_general(op->methods[form], (PyObject *[]){self, other}, other ? 2 : 1);
}

/* One slot serves both forms. A subclass with its own reflected method is asked before its base,
 * so such a call comes from that method's super(). */
static bool goes_first(int number, PyObject *left, PyObject *right)
{
    if (Py_IS_TYPE(right, Py_TYPE(left)) ||
        !PyType_HasFeature(Py_TYPE(right), Py_TPFLAGS_HEAPTYPE) ||
        !PyObject_TypeCheck(right, Py_TYPE(left)))
        return false;
    PyObject *method =
        PyObject_GetAttr((PyObject *)Py_TYPE(right), operators[number].methods[REFLECTED]);
    bool is_its_own = method && !Py_IS_TYPE(method, &PyWrapperDescr_Type);
    Py_XDECREF(method);
    PyErr_Clear();
    return is_its_own;
}

static PyObject *binary(int number, PyObject *left, PyObject *right)
{
    if (is_ours(left) && !goes_first(number, left, right))
        return operate(number, FORWARD, left, right);
    return operate(number, REFLECTED, right, left);
}

#define ARITHMETIC_FUNCTIONS(slot, method, ufunc, name) \
    static PyObject *nb_##slot(PyObject *a, PyObject *b) { return binary(OP_##slot, a, b); } \
    static PyObject *nb_i##slot(PyObject *a, PyObject *b) \
    { \
        return operate(OP_##slot, IN_PLACE, a, b); \
    }
#define UNARY_FUNCTION(slot, method, ufunc, name) \
    static PyObject *nb_##slot(PyObject *a) { return operate(OP_##slot, FORWARD, a, NULL); }
ARITHMETIC(ARITHMETIC_FUNCTIONS)
UNARY(UNARY_FUNCTION)

static PyObject *nb_divmod(PyObject *a, PyObject *b) { return binary(OP_divmod, a, b); }

static PyObject *nb_power(PyObject *a, PyObject *b, PyObject *modulus)
{
    return modulus == Py_None ? binary(OP_power, a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *nb_ipower(PyObject *a, PyObject *b, PyObject *modulus)
{
    return operate(OP_power, IN_PLACE, a, b);
}

_Static_assert(OP_LT == Py_LT && OP_EQ == Py_EQ && OP_GE == Py_GE, "comparisons come first");

static PyObject *compare(PyObject *a, PyObject *b, int op) { return operate(op, FORWARD, a, b); }

#define ARITHMETIC_SLOTS(slot, method, ufunc, name) \
    {Py_nb_##slot, nb_##slot}, {Py_nb_inplace_##slot, nb_i##slot},
#define UNARY_SLOT(slot, method, ufunc, name) {Py_nb_##slot, nb_##slot},
const PyType_Slot operator_slots[] = {
    ARITHMETIC(ARITHMETIC_SLOTS)
    UNARY(UNARY_SLOT)
    {Py_nb_divmod, nb_divmod},
    {Py_nb_power, nb_power},
    {Py_nb_inplace_power, nb_ipower},
    {Py_tp_richcompare, compare},
    {0, NULL},
};
