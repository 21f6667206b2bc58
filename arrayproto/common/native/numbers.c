/* Python's and NumPy's scalars, to and from the bytes of an element. */
#include "native.h"
#include <float.h>
#include <math.h>

/* Every scalar type that we handle keeps its value right after the header. */
#define VALUE_OF(scalar) ((char *)(scalar) + offsetof(PyDoubleScalarObject, obval))
#define EXACT_IN_DOUBLE (1LL << 53)

static PyTypeObject *scalar_types[NPY_NTYPES_LEGACY];
static PyArray_Descr *dtypes[NPY_NTYPES_LEGACY];
static npy_intp itemsizes[NPY_NTYPES_LEGACY];

int prepare_numbers(void)
{
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++) {
        if (!is_number_type(type))
            continue;
        PyArray_Descr *dtype = PyArray_DescrFromType(type);
        if (dtype == NULL)
            return -1;
        scalar_types[type] = dtype->typeobj;
        itemsizes[type] = PyDataType_ELSIZE(dtype);
        dtypes[type] = dtype;
    }
    return 0;
}

PyArray_Descr *dtype_of(int type) { return dtypes[type]; }
npy_intp itemsize_of(int type) { return itemsizes[type]; }

int kind_of_number(PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    if (type == scalar_types[NPY_DOUBLE])
        return NPY_DOUBLE;
    if (type == &PyFloat_Type)
        return WEAK_FLOAT;
    if (type == &PyLong_Type)
        return WEAK_INT;
    if (type == &PyArray_Type || PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE))
        return -1;
    for (int kind = 0; kind < NPY_NTYPES_LEGACY; kind++)
        if (type == scalar_types[kind])
            return kind;
    return type == &PyBool_Type ? NPY_BOOL : type == &PyComplex_Type ? WEAK_COMPLEX : -1;
}

PyObject *scalar_from(const void *data, int type)
{
    if (type == NPY_BOOL)
        return Py_NewRef(PyArrayScalar_FromLong(*(const npy_bool *)data != 0));
    PyObject *scalar = PyObject_New(PyObject, scalar_types[type]);
    if (scalar)
        copy_element(VALUE_OF(scalar), data, itemsizes[type]);
    return scalar;
}

static bool read_whole(PyObject *value, int kind, long long *whole)
{
    int overflow;
    switch (kind) {
#define READ(type, ctype) case type: *whole = (long long)*(ctype *)VALUE_OF(value); return true;
        READ(NPY_BYTE, npy_byte)
        READ(NPY_UBYTE, npy_ubyte)
        READ(NPY_SHORT, npy_short)
        READ(NPY_USHORT, npy_ushort)
        READ(NPY_INT, npy_int)
        READ(NPY_UINT, npy_uint)
        READ(NPY_LONG, npy_long)
        READ(NPY_LONGLONG, npy_longlong)
    case NPY_ULONG:
        *whole = (long long)*(npy_ulong *)VALUE_OF(value);
        return *whole >= 0;
    case NPY_ULONGLONG:
        *whole = (long long)*(npy_ulonglong *)VALUE_OF(value);
        return *whole >= 0;
    case NPY_BOOL:
        *whole = value == Py_True || value == PyArrayScalar_True;
        return true;
    case WEAK_INT:
        *whole = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    }
    return false;
}

/* A bool is no index: NumPy takes it for a mask. */
bool read_index(PyObject *value, npy_intp *index)
{
    long long whole;
    int kind = PyLong_CheckExact(value) ? WEAK_INT : kind_of_number(value);
    if (kind == NPY_BOOL || !read_whole(value, kind, &whole) || whole != (npy_intp)whole)
        return false;
    *index = (npy_intp)whole;
    return true;
}

static bool write_real(double real, int type, Cell *cell)
{
    if (type == NPY_DOUBLE || type == NPY_CDOUBLE) {
        *cell = (Cell){.parts = {real, 0.0}};
        return true;
    }
    /* NumPy may have to report a cast that leaves the normal range. */
    bool fits = real == 0 || (isgreaterequal(fabs(real), FLT_MIN) && fabs(real) <= FLT_MAX);
    if (!fits || (type != NPY_FLOAT && type != NPY_CFLOAT))
        return false;
    float parts[2] = {(float)real, 0.0f};
    memcpy(cell, parts, sizeof parts);
    return true;
}

static bool write_whole(long long whole, int type, Cell *cell)
{
    switch (type) {
#define WRITE(type, ctype, is_signed) \
    case type: { \
        ctype narrow = (ctype)whole; \
        memcpy(cell, &narrow, sizeof narrow); \
        return (long long)narrow == whole && (is_signed || whole >= 0); \
    }
        WRITE(NPY_BYTE, npy_byte, true)
        WRITE(NPY_UBYTE, npy_ubyte, false)
        WRITE(NPY_SHORT, npy_short, true)
        WRITE(NPY_USHORT, npy_ushort, false)
        WRITE(NPY_INT, npy_int, true)
        WRITE(NPY_UINT, npy_uint, false)
        WRITE(NPY_LONG, npy_long, true)
        WRITE(NPY_ULONG, npy_ulong, false)
        WRITE(NPY_LONGLONG, npy_longlong, true)
        WRITE(NPY_ULONGLONG, npy_ulonglong, false)
    case NPY_BOOL:
        cell->bytes[0] = whole != 0;
        return true;
    }
    return -EXACT_IN_DOUBLE <= whole && whole <= EXACT_IN_DOUBLE &&
           write_real((double)whole, type, cell);
}

/* Return false for any conversion that NumPy might refuse, warn of, or round in its own way. */
bool convert_number(PyObject *value, int kind, int type, Cell *cell)
{
    long long whole;
    if (kind == WEAK_FLOAT || kind == NPY_DOUBLE)
        return write_real(PyFloat_AS_DOUBLE(value), type, cell);
    if (kind == type && kind != NPY_BOOL) {
        copy_element(cell, VALUE_OF(value), itemsizes[type]);
        return true;
    }
    if (kind == NPY_FLOAT)
        return isfinite(PyArrayScalar_VAL(value, Float)) &&
               write_real(PyArrayScalar_VAL(value, Float), type, cell);
    if (kind == WEAK_COMPLEX) {
        *cell = (Cell){.parts = {PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value)}};
        return type == NPY_CDOUBLE;
    }
    return read_whole(value, kind, &whole) && write_whole(whole, type, cell);
}
