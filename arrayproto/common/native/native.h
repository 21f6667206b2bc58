/* The compiled core serves the common cases. For any other it calls the Python method, which is the
 * general implementation and the reference. All of its state is guarded by the GIL. */
#ifndef ARRAYPROTO_NATIVE_H
#define ARRAYPROTO_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL arrayproto_array_api
#define PY_UFUNC_UNIQUE_SYMBOL arrayproto_ufunc_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

/* Returned in place of a result when nothing has been done, and Python has to take the call.
 * It is not a reference. */
extern PyObject miss_marker;
#define MISS (&miss_marker)

static inline bool is_result(PyObject *value) { return value != NULL && value != MISS; }

/* module.c */

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#define HAS_SSE2
#endif

/* What Python's modules hand to `link`, by keyword. */
#define LINKED(X) \
    X(limits) X(listeners) X(main_thread) X(settings) X(setting_blocks) X(acquire) X(release) \
    X(is_owned) X(leave) X(come_back) X(claims) X(exclusive) X(meter) X(node_share) X(cast_op) \
    X(load_op) X(scalar_op) X(view_op) X(scalar) X(phantom_origin) X(computes_anything) \
    X(finished) X(pending) X(forget) X(queue) X(batch_type) X(limit_pending) X(enforce_caps) \
    X(store) X(general) X(overrides) X(counts) X(loops) X(find_loop) X(plans) X(find_plan) \
    X(rewrap) X(ufuncs) X(warnings) X(warnings_context) X(error_state) X(wanted_warnings) \
    X(report) X(tape_kernels) X(compile_tape) X(needs_by_file) X(needs_in) X(openers) X(judge) \
    X(partial) X(begin_visit) X(handed_over) X(disguised_for_users) X(at_hot_loop) \
    X(reports_underflow) X(get_tool) X(enclosing_grads) X(sequences_of) X(loop_prototypes) \
    X(matmul) X(overridden_types) X(where_op) X(bitcast_op) X(gather_op) X(index_op) X(reduce_op) \
    X(select_op) X(scatter_op) X(gather_selections) \
    X(not_on_host) X(progress) X(unsupported_error) X(commit_small_writes) \
    X(compile_flat) X(write_recipe) X(with_siblings) X(keeps_arrays) X(read_scalar) \
    X(lent_operators) X(tracked_type) X(variable_type) X(spec_type) \
    X(is_recording) X(tape_numbers) X(tracked_ufuncs) X(packed) X(unpacked) X(heappush)

#define NAMES(X) \
    X(LAZY_SIZE) X(LAUNCH_SIZE) X(DEFERRED_SIZE) X(SHARE_SIZE) X(COMPILE_SECONDS) \
    X(LOAD_LLVM_SECONDS) X(MAX_DEPTH) X(MAX_PENDING) X(MAX_RETAINED_BYTES) X(threads) \
    X(pool_bytes) X(sizes) X(is_auto_placed) X(is_remote) X(location) X(computes_on_host) \
    X(has_status) \
    X(kernel_threads) X(retained_bytes) X(can_compute) X(generator) X(prepare_for_writing) \
    X(is_shared) X(is_pending) X(nbytes) X(address) X(host) X(on_host) X(site) X(account) \
    X(is_new) X(_idle) X(prepared) X(reasons) X(actions) X(writes) X(is_open) X(_read) \
    X(filters) X(_filters) \
    X(_plan) X(out) X(where) X(device) X(like) X(array) X(indices) X(overwrite_input) \
    X(reduce) X(accumulate) X(axis) X(shift) X(dtype) \
    X(outer) X(at) X(shape) X(__call__) X(__file__) X(__getitem__) X(__setitem__) X(__delitem__) \
    X(__iter__) X(__bool__) X(__int__) X(__float__) X(__index__) X(__class__) X(_as_buffer) \
    X(RETURNED_SIZE) X(func) X(arguments) X(end) X(start) X(stop) X(step) X(SHARE_WORK) \
    X(HOT_LOOP_SECONDS) X(MOST_LOOP_DEBT) X(compile_loops) X(DIRECT_SIZE) \
    X(SUMMED_PRODUCT_SIZE) X(launcher) X(has_foreign_work) X(changes) X(lease) X(pointer) \
    X(filled) X(keepdims) X(DIRECT_WRITE_SIZE) X(guest_launcher) X(is_on_device) X(copy) \
    X(stand_in) X(number) X(cublas) X(TRANSFER_BYTES) \
    X(current) X(discard) X(add) X(_apply) X(K) X(C)

#define AS_FIELD(name) PyObject *name;
extern struct Linked {
    LINKED(AS_FIELD)
} linked;
extern struct Names {
    NAMES(AS_FIELD)
} names;

/* Call the Python method of some name, whose first argument is the array. */
PyObject *call_general(PyObject *name, PyObject *const *args, size_t count);

/* Take over a reference, and tell whether it is some object. A NULL gives -1. */
static inline int comes_to(PyObject *value, PyObject *expected)
{
    int answer = value ? value == expected : -1;
    Py_XDECREF(value);
    return answer;
}

/* These return -1 for an error. */

static inline int has_attribute(PyObject *object, PyObject *name, PyObject *expected)
{
    return comes_to(PyObject_GetAttr(object, name), expected);
}

static inline int is_true(PyObject *object, PyObject *name)
{
    PyObject *value = PyObject_GetAttr(object, name);
    int answer = value ? PyObject_IsTrue(value) : -1;
    Py_XDECREF(value);
    return answer;
}

static inline double real_attribute(PyObject *object, PyObject *name)
{
    PyObject *value = PyObject_GetAttr(object, name);
    double real = value ? PyFloat_AsDouble(value) : -1;
    Py_XDECREF(value);
    return real;
}

static inline int call_for_effect(PyObject *function, PyObject *argument)
{
    return comes_to(PyObject_Vectorcall(function, &argument, argument != NULL, NULL), Py_None);
}

/* Compare with an interned name. A keyword that was built at run time may not be interned. */
static inline bool is_name(PyObject *text, PyObject *name)
{
    return text == name || (!PyUnicode_CHECK_INTERNED(text) && !PyUnicode_Compare(text, name));
}

static inline bool is_overridden(PyObject *function)
{
    return PyDict_GET_SIZE(linked.overrides) && PyDict_GetItem(linked.overrides, function);
}

/* Tell whether a value surely has no array in it, as with a number, a shape or some axes. */
static inline bool is_inert(PyObject *value)
{
    if (!PyTuple_CheckExact(value))
        return value == Py_None || PyLong_Check(value) || PyFloat_Check(value);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++)
        if (!PyLong_Check(PyTuple_GET_ITEM(value, i)))
            return false;
    return true;
}

static inline bool is_set(PyObject *context_variable)
{
    PyObject *value;
    return PyContextVar_Get(context_variable, NULL, &value) == 0 && comes_to(value, Py_True) == 1;
}

/* Tell whether a result with no axes is to stay an array, as while it is being tracked. */
static inline bool keeps_arrays(void) { return is_set(linked.keeps_arrays); }

static inline bool is_profiled(void) { return PyList_GET_SIZE(linked.listeners) > 0; }

/* state.c */

/* The fields of `Slots`. Python may leave any of them unset, or set it to anything. */
typedef struct {
    PyObject_HEAD
    PyObject *view, *storage, *backend, *base, *rounding, *stored, *track, *weak_references;
    int place_on_tape; /* It counts from one, and is zero once the array has its values. */
    bool is_private;   /* Only this array and its views can reach the memory that it owns. */
    Py_ssize_t serial; /* It counts from one if the array was made while the boundary was open. */
} Array;

extern PyTypeObject *SlotsType, *ArrayType;
extern PyType_Spec slots_spec;
void slots_dealloc(PyObject *self);
int slots_traverse(PyObject *self, visitproc visit, void *arg);
int slots_clear(PyObject *self);
PyObject *census(PyObject *module, PyObject *unused);
PyObject *new_array(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* These two take over the reference to `view`, and pass a NULL on. */
PyObject *new_like(Array *prototype, PyObject *view);
PyObject *new_view_of(Array *parent, PyObject *view);

PyObject *array_iter(PyObject *self);

/* Only a subclass can have this slot, which is quicker to test than the bases are to search. */
static inline bool is_ours(PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    return type->tp_iter == array_iter ||
           (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && PyType_IsSubtype(type, ArrayType));
}

/* Return the view, which may lie over a phantom, or NULL if the array is not fully made. */
static inline PyArrayObject *geometry_of(Array *array)
{
    bool is_made = array->view && array->storage && array->backend && array->base;
    return is_made && PyArray_CheckExact(array->view) ? (PyArrayObject *)array->view : NULL;
}

/* Return the array whose ndarray owns the memory of one with no storage, or NULL if none does. */
static inline Array *owner_of_memory(Array *array)
{
    if (array->base == Py_None)
        return array;
    Array *base = (Array *)array->base;
    bool owns = is_ours(array->base) && base->view == PyArray_BASE((PyArrayObject *)array->view);
    return owns ? base : NULL;
}

/* Note that nothing but an array, and perhaps one new view, refers to its ndarray. */
static inline void note_sole_owner(Array *array)
{
    array->is_private = PyArray_CHKFLAGS((PyArrayObject *)array->view, NPY_ARRAY_OWNDATA);
}

/* Note that other code may keep a reference to an array's memory. */
static inline void expose(Array *array)
{
    array->is_private = false;
    if (array->base && PyObject_TypeCheck(array->base, SlotsType))
        ((Array *)array->base)->is_private = false;
}

/* settings.c */

double limit_named(PyObject *name);
npy_intp size_named(Array *array, PyObject *name);
static inline npy_intp lazy_size(Array *array) { return size_named(array, names.LAZY_SIZE); }
PyObject *setting(PyObject *name);
Py_ssize_t thread_count(PyObject *backend);
int wanted_warnings(int *warns);

/* locking.c */

int try_lock(void);
int unlock(void);
PyObject *leave_lock(void);
void return_to_lock(PyObject *levels);

/* views.c */

#define MAX_AXES 8 /* Arrays with more are left to NumPy. */
#define ONE_BUFFER 8192 /* Before 2.3, NumPy reduces a longer row in parts. */
#define NUMPY_2_3 0x14 /* Its C API's version, which earlier headers do not name. */
#define WARNS_ON_WRITE (1u << 31) /* NumPy's private flag on the results of broadcast_arrays. */

/* Some elements of an ndarray, for which no object has been made. */
typedef struct {
    char *data;
    int ndim;
    npy_intp shape[MAX_AXES], strides[MAX_AXES];
} Region;

PyObject *view_as(PyArrayObject *parent, const Region *region, PyArray_Descr *dtype);

static inline PyObject *view_over(PyArrayObject *parent, const Region *region)
{
    return view_as(parent, region, PyArray_DESCR(parent));
}

void release_view(PyObject *view);
PyObject *empty_ndarray(int type, int ndim, const npy_intp *shape, bool is_fortran);
Region *region_of(PyArrayObject *array, Region *region);
bool has_rows_in_order(const Region *region, PyArrayObject *array);
bool is_same_region(const Region *region, PyArrayObject *array);
bool may_overlap(const Region *region, npy_intp itemsize, PyArrayObject *array);
void copy_row(char *to, npy_intp to_step, const char *from, npy_intp from_step, npy_intp count,
              npy_intp itemsize);

static inline void copy_element(void *to, const void *from, npy_intp itemsize)
{
    if (itemsize == 8)
        memcpy(to, from, 8);
    else if (itemsize == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, itemsize);
}

static inline void prefetch(const char *address)
{
#ifdef HAS_SSE2
    _mm_prefetch(address, _MM_HINT_T0);
#endif
}

static inline npy_intp product_of(const npy_intp *shape, int ndim)
{
    npy_intp size = 1;
    for (int axis = 0; axis < ndim; axis++)
        size *= shape[axis];
    return size;
}

static inline npy_intp size_of(PyArrayObject *array)
{
    return product_of(PyArray_DIMS(array), PyArray_NDIM(array));
}

static inline bool have_same_shape(PyArrayObject *a, PyArrayObject *b)
{
    bool are_equal = PyArray_NDIM(a) == PyArray_NDIM(b);
    for (int axis = 0; are_equal && axis < PyArray_NDIM(a); axis++)
        are_equal = PyArray_DIM(a, axis) == PyArray_DIM(b, axis);
    return are_equal;
}

static inline bool is_number_type(int type)
{
    return type <= NPY_DOUBLE || type == NPY_CFLOAT || type == NPY_CDOUBLE || type == NPY_HALF;
}

/* Repeat a statement for each size of element, so that its `memcpy` becomes one move. */
#define FOR_EACH_SIZE(itemsize, ...) \
    switch ((npy_intp)(itemsize)) { \
    case 1: { enum { SIZE = 1 }; __VA_ARGS__; break; } \
    case 2: { enum { SIZE = 2 }; __VA_ARGS__; break; } \
    case 4: { enum { SIZE = 4 }; __VA_ARGS__; break; } \
    case 8: { enum { SIZE = 8 }; __VA_ARGS__; break; } \
    default: { enum { SIZE = 16 }; __VA_ARGS__; } \
    }

/* Tell whether C can read the elements as they are. */
static inline bool has_plain_numbers(PyArrayObject *array)
{
    PyArray_Descr *dtype = PyArray_DESCR(array);
    return is_number_type(dtype->type_num) && PyArray_ISNBO(dtype->byteorder) &&
           PyArray_ISALIGNED(array) && !PyDataType_METADATA(dtype) && !PyDataType_HASFIELDS(dtype);
}

/* Objects and records can refer to other memory, so Python has its own rules for them. */
static inline bool has_simple_elements(PyArrayObject *array)
{
    int type = PyArray_TYPE(array);
    return type < NPY_NTYPES_LEGACY && type != NPY_OBJECT && type != NPY_VOID;
}

static inline bool is_freely_writeable(PyArrayObject *array)
{
    unsigned flags = (unsigned)PyArray_FLAGS(array);
    return (flags & (NPY_ARRAY_WRITEABLE | WARNS_ON_WRITE)) == NPY_ARRAY_WRITEABLE;
}

/* numbers.c */

/* Room for one element of any type for which `is_number_type` holds. */
typedef union {
    double parts[2];
    float single;
    long long whole;
    char bytes[16];
} Cell;

/* A kind is NumPy's number for a dtype, or one of these for Python's numbers. */
enum { WEAK_INT = NPY_NTYPES_LEGACY, WEAK_FLOAT, WEAK_COMPLEX, KINDS };

int prepare_numbers(void);
int kind_of_number(PyObject *value); /* It is -1 for anything else. */
bool read_index(PyObject *value, npy_intp *index);
bool convert_number(PyObject *value, int kind, int type, Cell *cell);
PyObject *scalar_from(const void *data, int type);
PyArray_Descr *dtype_of(int type);
npy_intp itemsize_of(int type);

/* calls.c */

#define MAX_ARGUMENTS 16
#define MAX_OPERANDS 32

/* The arrays among one call's arguments, each with the ndarray that stands in for it. */
typedef struct {
    Array *prototype;
    PyObject *of_any_size; /* This operand need not be small. */
    npy_intp limit;        /* Arrays with fewer elements are small. */
    bool has_storage, may_write;
    int count;
    PyObject *given[MAX_OPERANDS];
    PyArrayObject *plain[MAX_OPERANDS];
} Call;

bool begin_call(Call *call, Array *prototype);
PyObject *end_call(Call *call, PyObject *result);
PyObject *note_operand(Call *call, PyObject *given, PyArrayObject *plain);
PyObject *small_operand(Call *call, PyObject *value);
PyObject *unwrap(Call *call, PyObject *value);
bool unwrap_all(Call *call, PyObject *const *values, Py_ssize_t count, PyObject **plain);
void release_all(PyObject **values, Py_ssize_t count);
bool broadcasts_small(const Call *call);
bool multiplies_small(const Call *call);
void expose_operands(Call *call);
PyObject *rewrap(Call *call, PyObject *result);
int count_fallback(Call *call, PyObject *function);

/* loops.c, remainders.c and products.c take ndarrays and numbers, and return those or MISS. */

typedef struct {
    PyUFuncGenericFunction function;
    void *data;
    const char *types;
    bool is_exact;  /* Its bits do not depend on how the elements are cut into rows. */
    bool is_steady; /* That holds at least while the rows have no gaps. */
} Loop;

int find_loop(PyObject *ufunc, int first_kind, int second_kind, Loop *loop);
void improve_remainder(PyObject *ufunc, Loop *loop);
PyObject *own_loop(PyObject *module, PyObject *args);
PyObject *run_elementwise(PyObject *ufunc, PyObject *const *inputs, PyArrayObject *out,
                          Array *owner);
PyObject *run_matmul(PyObject *left, PyObject *right);
PyObject *run_dot(PyObject *left, PyObject *right);

/* operands.c returns a result that lacks its values, or MISS. `right` and `out` may be NULL. */

PyObject *defer(PyObject *ufunc, Array *prototype, PyObject *left, PyObject *right, Array *out);
PyObject *defer_outer(PyObject *ufunc, Array *prototype, PyObject *left, PyObject *right);

/* histograms.c */

PyObject *fill_histogram(PyObject *module, PyObject *args);

/* lines.c */

PyObject *map_lines(PyObject *module, PyObject *args);

/* shortcuts.c */

typedef PyObject *(*Shortcut)(PyObject *const *args, Py_ssize_t count);

/* A function that can leave the tape as it is. It takes the arguments as they are given. */
typedef PyObject *Deferral(Array *self, PyObject *const *args, Py_ssize_t count, PyObject *keys);
PyObject *run_deferral(Py_ssize_t number, Array *self, PyObject *const *args, Py_ssize_t count,
                       PyObject *keys);
int prepare_shortcuts(void);
PyObject *shortcut_names(void);
PyObject *run_shortcut(Py_ssize_t number, PyObject *const *args, Py_ssize_t count);
PyObject *run_method_shortcut(Py_ssize_t number, PyObject *const *args, Py_ssize_t count);

/* copies.c */

Deferral rolled;

/* Set a region of an array that is ready for it to one value. */
void fill_region(Array *array, const Region *region, const Cell *value);

/* indexing.c */

PyObject *array_getitem(PyObject *self, PyObject *key);
int array_setitem(PyObject *self, PyObject *key, PyObject *value);

/* operators.c and array.c */

extern const PyType_Slot operator_slots[];
int prepare_operators(void);
PyObject *ufunc_named(const char *name);
PyTypeObject *make_array_type(void);
extern PyType_Spec iterator_spec;
extern PyTypeObject *IteratorType;

/* libraries.c, and the types of boundary.h */

enum { NDARRAYS = 1, PLAIN_RESULTS = 4 }; /* They are from `Needs`. */
int needs_in(PyObject *globals);
PyObject *get_class(PyObject *self, void *closure);
int array_getbuffer(PyObject *self, Py_buffer *buffer, int flags);
extern PyTypeObject SiteType, CrossingType;

/* hook.c, and the functions that a hook tries first. */

typedef PyObject *Attempt(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys);
Attempt try_ufunc, try_function, try_method, try_conversion, try_maker, try_finaliser;
Attempt try_node, try_walk, try_outline, try_arguments, try_forget, try_span, try_is_stale;
Attempt try_address, try_offset, try_take, try_give_back, try_step;
Attempt try_materialise, try_store, try_scalar, try_operator, try_bitcast;
Attempt try_subscript, try_assignment, try_compaction, try_positions, try_key;
Attempt try_value_of, try_variable_of, try_primitive, try_tracked_ufunc, try_tracked_operator;
Attempt try_if_tracked, try_visit;
PyObject *run_job(PyObject *module, PyObject *args);
PyObject *take_error(void);
extern PyTypeObject HookType;

static inline Py_ssize_t count_of(PyObject *keys) { return keys ? PyTuple_GET_SIZE(keys) : 0; }

#endif
