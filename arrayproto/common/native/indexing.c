/* Indexing and assignment. A bad key always misses, so that NumPy words the error. */
#include "gpu/gpu.h"
#include "selection.h"
#include "storage.h"

#define SHORT_ROW 512 /* NumPy fills and copies longer ones as quickly. */

typedef enum { NOT_BASIC, ELEMENT, VIEW } Selection;

static bool read_bound(PyObject *bound, npy_intp length, npy_intp step, npy_intp *position)
{
    if (bound == Py_None)
        return true;
    if (!read_index(bound, position))
        return false;
    if (*position < 0)
        *position = *position < -length ? -(step < 0) : *position + length;
    else if (*position >= length)
        *position = length - (step < 0);
    return true;
}

static bool add_slice(Region *region, PySliceObject *slice, npy_intp length, npy_intp stride)
{
    npy_intp step = 1;
    if (slice->step != Py_None && (!read_index(slice->step, &step) || step == 0 ||
                                   step > NPY_MAX_INT32 || step < -NPY_MAX_INT32))
        return false;
    npy_intp start = step < 0 ? length - 1 : 0, stop = step < 0 ? -1 : length;
    if (!read_bound(slice->start, length, step, &start) ||
        !read_bound(slice->stop, length, step, &stop))
        return false;
    npy_intp count = step < 0 ? start - stop : stop - start;
    if (count <= 0)
        count = start = 0, step = 1;
    else if (step != 1)
        count = (count - 1) / (step < 0 ? -step : step) + 1;
    region->data += start * stride;
    region->shape[region->ndim] = count;
    region->strides[region->ndim++] = (npy_intp)((npy_uintp)step * (npy_uintp)stride);
    return true;
}

static bool add_whole_axes(Region *region, PyArrayObject *array, int *axis, Py_ssize_t count)
{
    if (count < 0 || region->ndim + count > MAX_AXES)
        return false;
    for (; count > 0; count--, ++*axis) {
        region->shape[region->ndim] = PyArray_DIM(array, *axis);
        region->strides[region->ndim++] = PyArray_STRIDE(array, *axis);
    }
    return true;
}

/* Work out what a key of integers, slices, None and Ellipsis selects. No Python code runs. */
static Selection select_region(PyArrayObject *array, PyObject *key, Region *region)
{
    bool is_tuple = PyTuple_CheckExact(key), has_ellipsis = false;
    PyObject **items = is_tuple ? ((PyTupleObject *)key)->ob_item : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    int axis = 0, ndim = PyArray_NDIM(array);
    region->data = PyArray_BYTES(array);
    region->ndim = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = items[i];
        npy_intp index;
        if (region->ndim == MAX_AXES)
            return NOT_BASIC;
        if (item == Py_None) {
            region->shape[region->ndim] = 1;
            region->strides[region->ndim++] = 0;
        } else if (item == Py_Ellipsis) {
            Py_ssize_t skipped = ndim - axis;
            for (Py_ssize_t later = i + 1; later < count; later++)
                skipped -= items[later] != Py_None;
            if (has_ellipsis || !add_whole_axes(region, array, &axis, skipped))
                return NOT_BASIC;
            has_ellipsis = true;
        } else if (axis == ndim) {
            return NOT_BASIC;
        } else {
            npy_intp length = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis);
            axis++;
            if (PySlice_Check(item)) {
                if (!add_slice(region, (PySliceObject *)item, length, stride))
                    return NOT_BASIC;
            } else if (read_index(item, &index) && -length <= index && index < length) {
                region->data += (index < 0 ? index + length : index) * stride;
            } else {
                return NOT_BASIC;
            }
        }
    }
    if (!add_whole_axes(region, array, &axis, ndim - axis))
        return NOT_BASIC;
    return region->ndim || has_ellipsis ? VIEW : ELEMENT;
}

/* Begin a call on an array of any size, and return the unwrapped key, or NULL after ending it. */
static PyObject *begin_advanced(Call *call, Array *self, PyObject *key)
{
    if (is_profiled() || !begin_call(call, self))
        return NULL;
    PyArrayObject *view = readable(self);
    PyObject *plain = view && note_operand(call, (PyObject *)self, view) ? unwrap(call, key) : NULL;
    /* A mask over a large array may be recorded. */
    if (plain && PyArray_CheckExact(plain) && PyArray_TYPE((PyArrayObject *)plain) == NPY_BOOL &&
        size_of(view) >= call->limit)
        Py_CLEAR(plain);
    call->prototype = self;
    return plain ? plain : end_call(call, NULL);
}

static PyObject *get_advanced(Array *self, PyObject *key)
{
    Call call;
    PyObject *plain = begin_advanced(&call, self, key);
    if (plain == NULL)
        return MISS;
    PyObject *result = picked_from(call.plain[0], plain, self->backend);
    if (result == MISS)
        result = selected_from(call.plain[0], plain, self->backend);
    if (result == MISS)
        result = PyObject_GetItem((PyObject *)call.plain[0], plain);
    Py_DECREF(plain);
    return end_call(&call, rewrap(&call, result));
}

static PyObject *try_getitem(Array *self, PyObject *key)
{
    PyArrayObject *view = geometry_of(self);
    Permit *permit = view && self->storage != Py_None ? permit_for(self->storage) : NULL;
    if (permit && permit->origin != PyArray_BASE(view)) {
        /* The values have come into being since the view was made. Unless it moves to them now,
         * each of its slices would have to. */
        PyObject *moved = PyObject_CallMethodNoArgs((PyObject *)self, names._read);
        if (moved == NULL)
            return NULL;
        Py_DECREF(moved);
        view = geometry_of(self);
    }
    if (view == NULL || !has_simple_elements(view))
        return MISS;
    Region region;
    switch (select_region(view, key, &region)) {
    case VIEW:
        return new_view_of(self, view_over(view, &region));
    case ELEMENT:
        if (readable(self) != view)
            return geometry_of(self) == view ? element_on_gpu(self, region.data) : MISS;
        if (has_plain_numbers(view))
            return scalar_from(region.data, PyArray_TYPE(view));
        return PyArray_Scalar(region.data, PyArray_DESCR(view), (PyObject *)view);
    default:
        return has_launcher(self->backend) ? record_short_gather(self, key)
                                           : get_advanced(self, key);
    }
}

PyObject *array_getitem(PyObject *self, PyObject *key)
{
    if ((key = without_lists(key)) == NULL)
        return NULL;
    PyObject *result = try_getitem((Array *)self, key);
    if (result == MISS)
        result = call_general(names.__getitem__, (PyObject *[]){self, key}, 2);
    Py_DECREF(key);
    return result;
}

/* The functions below return 1 once the value is stored, 0 for a miss, and -1 for an error. */

static int store_in_numpy(Array *self, PyArrayObject *view, PyObject *key, PyObject *value)
{
    bool is_locked;
    int status = begin_write(self, &is_locked);
    if (status != 1)
        return status;
    status = PyObject_SetItem((PyObject *)view, key, value);
    return end_write(is_locked) < 0 || status < 0 ? -1 : 1;
}

static int store_rows(Array *self, const Region *region, npy_intp itemsize, const char *from,
                      const npy_intp *from_strides)
{
    int status = writable(self), last = region->ndim - 1;
    npy_intp rows = last == 1 ? region->shape[0] : 1;
    for (npy_intp row = 0; status == 1 && row < rows; row++)
        copy_row(region->data + row * region->strides[0], region->strides[last],
                 from + row * from_strides[0], from_strides[last], region->shape[last], itemsize);
    return status;
}

/* Store a number, or a few short rows with the same dtype and shape. */
static int store_directly(Array *self, PyArrayObject *view, const Region *region, PyObject *value)
{
    if (!has_plain_numbers(view) || !is_freely_writeable(view))
        return 0;
    PyArrayObject *source = (PyArrayObject *)value;
    npy_intp itemsize = PyArray_ITEMSIZE(view), size = product_of(region->shape, region->ndim);
    bool is_alike = PyArray_CheckExact(value) && PyArray_DESCR(source) == PyArray_DESCR(view);
    if (is_alike && is_same_region(region, source))
        return 1; /* This ends each ``a[key] += b``. */
    if (size < 1 || !has_rows_in_order(region, view))
        return 0;
    Cell cell;
    int kind = kind_of_number(value);
    if (kind >= 0 && convert_number(value, kind, PyArray_TYPE(view), &cell)) {
        int status = is_profiled() && size > SHORT_ROW ? 0 : writable(self);
        if (status == 1)
            fill_region(self, region, &cell);
        return status;
    }
    if (is_alike && region->ndim <= 2 && size <= SHORT_ROW &&
        PyArray_NDIM(source) == region->ndim &&
        PyArray_CompareLists(region->shape, PyArray_DIMS(source), region->ndim) &&
        !may_overlap(region, itemsize, source))
        return store_rows(self, region, itemsize, PyArray_BYTES(source), PyArray_STRIDES(source));
    return 0;
}

static int set_basic(Array *self, PyArrayObject *view, const Region *region, PyObject *key,
                     PyObject *value)
{
    Call call;
    if (!begin_call(&call, self) || product_of(region->shape, region->ndim) >= call.limit)
        return 0;
    PyObject *plain = unwrap(&call, value);
    /* NumPy stores a list or an array in a single element by rules of its own. */
    int status = plain && region->ndim ? store_directly(self, view, region, plain) : 0;
    if (plain && status == 0 && !is_profiled())
        status = store_in_numpy(self, view, key, plain);
    Py_XDECREF(plain);
    end_call(&call, NULL);
    return status;
}

static int set_advanced(Array *self, PyObject *key, PyObject *value)
{
    Call call;
    int status = store_where_by_tape(self, key, value);
    if (status != 0)
        return status;
    PyObject *plain_key = begin_advanced(&call, self, key);
    if (plain_key == NULL)
        return 0;
    PyObject *plain = unwrap(&call, value);
    PyArrayObject *view = call.plain[0];
    if (plain && (status = writable(self)) == 1 &&
        !store_selected(view, plain_key, plain, self->backend) &&
        !store_picked(view, plain_key, plain, self->backend))
        status = store_in_numpy(self, view, plain_key, plain);
    Py_XDECREF(plain);
    Py_DECREF(plain_key);
    end_call(&call, NULL);
    return status;
}

static int set_in_view(Array *self, PyArrayObject *view, PyObject *key, PyObject *value)
{
    Region region;
    Cell cell;
    Selection selection = select_region(view, key, &region);
    if (selection == NOT_BASIC)
        return set_advanced(self, key, value);
    int kind = selection == ELEMENT ? kind_of_number(value) : -1, status = 0;
    if (self->storage != Py_None && !permit_for(self->storage))
        status = assign_directly(self, &region, value);
    if (status == 0 && selection == VIEW && Py_IS_TYPE(value, Py_TYPE(self))) {
        if ((status = record_assignment(self, &region, value)) == 0 && geometry_of(self) == view)
            status = store_by_tape(self, &region, value);
    }
    if (status != 0 || readable(self) != view)
        return status;
    if (kind < 0 || !has_plain_numbers(view) || !is_freely_writeable(view) ||
        !convert_number(value, kind, PyArray_TYPE(view), &cell))
        return set_basic(self, view, &region, key, value);
    if ((status = writable(self)) == 1)
        copy_element(region.data, cell.bytes, PyArray_ITEMSIZE(view));
    return status;
}

static int try_setitem(Array *self, PyObject *key, PyObject *value)
{
    PyArrayObject *view = geometry_of(self);
    if (view == NULL || !has_simple_elements(view))
        return 0;
    Py_INCREF(view);
    int status = set_in_view(self, view, key, value);
    Py_DECREF(view);
    return status;
}

int array_setitem(PyObject *self, PyObject *key, PyObject *value)
{
    if ((key = without_lists(key)) == NULL)
        return -1;
    int status = value ? try_setitem((Array *)self, key, value) : 0;
    if (status == 0) { /* Every assignment that misses goes to Python here. */
        PyObject *name = value ? names.__setitem__ : names.__delitem__;
        status =
            comes_to(call_general(name, (PyObject *[]){self, key, value}, value ? 3 : 2), NULL);
    }
    Py_DECREF(key);
    return status < 0 ? -1 : 0;
}
