/* Making ndarrays, and comparing the memory that they span. */
#include "native.h"

/* Making and freeing an ndarray is most of what a slice costs. So the views of dead arrays are
 * kept, by their number of axes, and pointed at other memory. */
#define SPARES 16
static struct {
    int count;
    PyArrayObject_fields *views[SPARES];
} spare[MAX_AXES + 1];

/* A loop soon needs a result of the same size again. So each of the last few that had to be
 * allocated reserves a place, where a dead result of that size is kept with its memory. */
#define PLACES 8
#define LARGEST_KEPT (1 << 19)
static struct Place {
    npy_intp nbytes;
    int ndim;
    PyArrayObject_fields *array;
} places[PLACES];

static struct Place *find_place(npy_intp nbytes, int ndim, bool is_filled)
{
    for (struct Place *place = places; nbytes && place < places + PLACES; place++)
        if (place->nbytes == nbytes && place->ndim == ndim && (place->array != NULL) == is_filled)
            return place;
    return NULL;
}

static void reserve_place(npy_intp nbytes, int ndim)
{
    static unsigned reserved;
    struct Place *place = &places[reserved++ % PLACES];
    PyArrayObject_fields *evicted = place->array;
    *place = (struct Place){nbytes, ndim, NULL};
    Py_XDECREF(evicted);
}

static bool keep_if_reusable(PyArrayObject_fields *view)
{
    PyArrayObject *array = (PyArrayObject *)view;
    if (view->weakreflist || view->_buffer_info || view->nd > MAX_AXES ||
        (view->flags & NPY_ARRAY_WRITEBACKIFCOPY) || !has_plain_numbers(array))
        return false;
    if (view->flags & NPY_ARRAY_OWNDATA) {
        struct Place *place = find_place(size_of(array) * PyArray_ITEMSIZE(array), view->nd, false);
        if (place == NULL || view->base || view->mem_handler != PyDataMem_DefaultHandler)
            return false;
        place->array = view;
        return true;
    }
    if (view->mem_handler || spare[view->nd].count == SPARES)
        return false;
    spare[view->nd].views[spare[view->nd].count++] = view;
    Py_CLEAR(view->base);
    return true;
}

/* Give up a reference. If it was the last, nobody can tell that the object lives on. */
void release_view(PyObject *view)
{
    if (Py_REFCNT(view) > 1 || !PyArray_CheckExact(view) ||
        !keep_if_reusable((PyArrayObject_fields *)view))
        Py_DECREF(view);
}

static int contiguity_of(const Region *region, npy_intp itemsize)
{
    int flags = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS;
    npy_intp c_stride = itemsize, f_stride = itemsize;
    for (int axis = 0, back = region->ndim - 1; back >= 0; axis++, back--) {
        if (region->shape[axis] == 0)
            return NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS;
        if (region->shape[back] != 1 && region->strides[back] != c_stride)
            flags &= ~NPY_ARRAY_C_CONTIGUOUS;
        if (region->shape[axis] != 1 && region->strides[axis] != f_stride)
            flags &= ~NPY_ARRAY_F_CONTIGUOUS;
        c_stride *= region->shape[back];
        f_stride *= region->shape[axis];
    }
    return flags;
}

/* NumPy makes a view refer to the last ndarray in the chain of bases. */
static PyObject *owner_of(PyArrayObject *array)
{
    while (!PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) && PyArray_BASE(array) &&
           PyArray_CheckExact(PyArray_BASE(array)))
        array = (PyArrayObject *)PyArray_BASE(array);
    return (PyObject *)array;
}

PyObject *view_as(PyArrayObject *parent, const Region *region, PyArray_Descr *dtype)
{
    int ndim = region->ndim, flags = PyArray_FLAGS(parent);
    Py_INCREF(dtype);
    if (!spare[ndim].count || !(flags & NPY_ARRAY_ALIGNED) || ((unsigned)flags & WARNS_ON_WRITE)) {
        PyObject *view = PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, region->shape,
                                              region->strides, region->data, flags, NULL);
        if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(parent)) < 0)
            Py_CLEAR(view);
        return view;
    }
    PyArrayObject_fields *view = spare[ndim].views[--spare[ndim].count];
    Py_SETREF(view->descr, dtype);
    view->data = region->data;
    view->base = Py_NewRef(owner_of(parent));
    view->flags = (flags & NPY_ARRAY_BEHAVED) | contiguity_of(region, PyDataType_ELSIZE(dtype));
    for (int axis = 0; axis < ndim; axis++) {
        view->dimensions[axis] = region->shape[axis];
        view->strides[axis] = region->strides[axis];
    }
    return (PyObject *)view;
}

PyObject *empty_ndarray(int type, int ndim, const npy_intp *shape, bool is_fortran)
{
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(dtype_of(type));
    npy_intp stride = PyDataType_ELSIZE(dtype), nbytes = product_of(shape, ndim) * stride;
    struct Place *place = is_fortran ? NULL : find_place(nbytes, ndim, true);
    if (place == NULL) {
        if (!is_fortran && nbytes <= LARGEST_KEPT)
            reserve_place(nbytes, ndim);
        return PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, NULL, NULL, is_fortran,
                                    NULL);
    }
    PyArrayObject_fields *array = place->array;
    int long_axes = 0;
    place->array = NULL;
    for (int axis = ndim - 1; axis >= 0; stride *= shape[axis--]) {
        array->dimensions[axis] = shape[axis];
        array->strides[axis] = stride;
        long_axes += shape[axis] > 1;
    }
    array->flags = NPY_ARRAY_CARRAY | NPY_ARRAY_OWNDATA;
    array->flags |= long_axes > 1 ? 0 : NPY_ARRAY_F_CONTIGUOUS;
    Py_SETREF(array->descr, dtype);
    return (PyObject *)array;
}

Region *region_of(PyArrayObject *array, Region *region)
{
    region->data = PyArray_BYTES(array);
    region->ndim = PyArray_NDIM(array);
    for (int axis = 0; axis < region->ndim; axis++) {
        region->shape[axis] = PyArray_DIM(array, axis);
        region->strides[axis] = PyArray_STRIDE(array, axis);
    }
    return region;
}

/* Tell whether the addresses of a region of an array rise in C's order, so that none repeats. */
bool has_rows_in_order(const Region *region, PyArrayObject *array)
{
    npy_intp spanned = PyArray_ITEMSIZE(array);
    for (int axis = region->ndim - 1; axis >= 0; axis--) {
        if (region->strides[axis] < spanned && (region->shape[axis] > 1 || region->ndim == 1))
            return false;
        spanned += (region->shape[axis] - 1) * region->strides[axis];
    }
    return true;
}

bool is_same_region(const Region *region, PyArrayObject *array)
{
    if (region->data != PyArray_BYTES(array) || region->ndim != PyArray_NDIM(array))
        return false;
    for (int axis = 0; axis < region->ndim; axis++)
        if (region->shape[axis] != PyArray_DIM(array, axis) ||
            region->strides[axis] != PyArray_STRIDE(array, axis))
            return false;
    return true;
}

/* These two stand in front of the functions in runtime/views.py. */

PyObject *try_address(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    bool is_array = count == 1 && PyArray_Check(args[0]);
    return is_array ? PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)args[0])) : MISS;
}

PyObject *try_offset(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    PyArrayObject *view = count == 1 && PyArray_Check(args[0]) ? (PyArrayObject *)args[0] : NULL;
    PyObject *origin = view ? PyArray_BASE(view) : NULL;
    if (origin == NULL || !PyArray_Check(origin))
        return MISS;
    return PyLong_FromSsize_t(PyArray_BYTES(view) - PyArray_BYTES((PyArrayObject *)origin));
}

typedef struct {
    npy_uintp low, high;
} Span;

static Span span_of(const char *data, int ndim, const npy_intp *shape, const npy_intp *strides,
                    npy_intp itemsize)
{
    Span span = {(npy_uintp)data, (npy_uintp)data + itemsize};
    for (int axis = 0; axis < ndim; axis++)
        *(strides[axis] < 0 ? &span.low : &span.high) += (shape[axis] - 1) * strides[axis];
    return span;
}

bool may_overlap(const Region *region, npy_intp itemsize, PyArrayObject *array)
{
    Span a = span_of(region->data, region->ndim, region->shape, region->strides, itemsize);
    Span b = span_of(PyArray_BYTES(array), PyArray_NDIM(array), PyArray_DIMS(array),
                     PyArray_STRIDES(array), PyArray_ITEMSIZE(array));
    return a.low < b.high && b.low < a.high;
}

/* A constant size lets the compiler turn each memcpy into one move. */
#define COPY_EACH(size) \
    for (npy_intp i = 0; i < count; i++) \
        memcpy(to + i * to_step, from + i * from_step, size)

/* Copy ever more of what has been filled so far, up to as much as stays in the cache. */
static void repeat_element(char *to, const char *element, npy_intp nbytes, npy_intp itemsize)
{
    memcpy(to, element, itemsize);
    for (npy_intp done = itemsize, run = itemsize; done < nbytes;) {
        memcpy(to + done, to, Py_MIN(run, nbytes - done));
        done += run;
        run = run < 4096 ? done : run;
    }
}

void copy_row(char *to, npy_intp to_step, const char *from, npy_intp from_step, npy_intp count,
              npy_intp itemsize)
{
    if (count > 1 && to_step == itemsize && from_step == itemsize)
        memcpy(to, from, count * itemsize);
    else if (count > 16 && to_step == itemsize && from_step == 0)
        repeat_element(to, from, count * itemsize, itemsize);
    else if (itemsize == 8)
        COPY_EACH(8);
    else if (itemsize == 4)
        COPY_EACH(4);
    else if (itemsize == 16)
        COPY_EACH(16);
    else if (itemsize == 1)
        COPY_EACH(1);
    else
        COPY_EACH(itemsize);
}
