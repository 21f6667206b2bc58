/* Small writes on a GPU. They start at once, since the queue costs more than it saves. */
#include "../storage.h"
#include "gpu.h"

#define MOST_READERS 16 /* The general path gives more than these a copy. */

typedef struct {
    PyObject *buffer;
    Reach span;
    Node *value; /* It need not be stored first, as the target will have it. */
} Written;

static bool is_watched(Storage *storage)
{
    return storage->watchers != Py_None && PySet_GET_SIZE(storage->watchers);
}

/* Tell whether a graph loads any of some bytes. If that cannot be told, it is taken to. */
static bool reads(Node *node, const Written *written, int depth)
{
    Node *base = data_of(node);
    Reach span;
    if (base)
        return base->buffer == written->buffer &&
               (!span_of_node(node, offset_of(node), &span) || may_meet(&span, &written->span));
    int *answer = arity(node) && depth < DEEPEST ? mark_of(node, 0) : NULL;
    if (answer && *answer == UNMARKED) {
        *answer = false;
        for (Py_ssize_t i = 0; !*answer && i < arity(node); i++)
            *answer = reads(argument(node, i), written, depth + 1);
    }
    return answer ? *answer : arity(node) > 0;
}

/* Hold the pending results that load some bytes, the oldest first. Return their count, or -1. */
static int find_readers(const Written *written, Node **readers)
{
    int count = 0;
    PyObject *reference;
    clear_marks();
    for (Py_ssize_t at = 0; PyDict_Next(linked.pending, &at, &reference, NULL);) {
        Node *value = pending_value(reference);
        if (!value || value == written->value || !reads(value, written, 0))
            continue;
        if (count == MOST_READERS || size_of_node(value) > limit_named(names.DIRECT_SIZE))
            return -1;
        readers[count++] = value;
    }
    for (int i = 0; i < count; i++)
        Py_INCREF(readers[i]);
    return count;
}

/* Do as `readers.release` does. No Python code has run since the last reader was looked for. */
static int evaluate_readers(const Launcher *launcher, Storage *storage, const Written *written)
{
    Node *readers[MOST_READERS];
    while (storage->source != Py_None && !comes_to(PyObject_CallNoArgs(storage->source), Py_None)) {
        int count = find_readers(written, readers), status = 1;
        if (count <= 0)
            return count == 0;
        for (int i = 0; i < count; i++) {
            status = status == 1 ? evaluate(launcher, readers[i]) : status;
            Py_DECREF(readers[i]);
        }
        if (status != 1)
            return status;
    }
    return 1;
}

/* Put a value into memory of its own. A load is replaced by a copy. */
static int stage(const Launcher *launcher, Node **value, npy_intp size)
{
    npy_intp shape[MAX_AXES], stride = 1;
    Elements dense;
    if (size > limit_named(names.DIRECT_SIZE) || !layout_of(*value, shape, &dense))
        return 0;
    if (arity(*value) && (*value)->op != linked.view_op)
        return evaluate(launcher, *value);
    for (int axis = dense.ndim - 1; axis >= 0; stride *= shape[axis--])
        dense.strides[axis] = stride;
    Node *copy = node_of(linked.cast_op, PyTuple_Pack(1, *value), &dense, 0);
    if (copy == NULL)
        return -1;
    Py_SETREF(*value, copy);
    return evaluate(launcher, copy);
}

static int count_write(const Launcher *launcher, Storage *storage, const Target *target,
                       Node *value)
{
    Cell number;
    bool is_element = value->op == linked.scalar_op &&
                      value->dtype == (PyObject *)target->elements.dtype &&
                      product_of(target->elements.shape, target->elements.ndim) == 1;
    if (is_element)
        PyArray_ScalarAsCtype(value->param, &number);
    mend_pages(storage, &target->elements, is_element ? &number : NULL);
    PyObject *count = PyLong_FromLongLong(PyLong_AsLongLong(storage->write_count) + 1);
    if (count == NULL)
        return -1;
    Py_SETREF(storage->write_count, count);
    PyObject *buffer = on_gpu(launcher, target->buffer);
    return buffer && PyObject_SetAttr(buffer, names.filled, Py_None) < 0 ? -1 : note_change();
}

/* Return a load of the target, if a pending value reads it and is just what it will hold. Once the
 * write is done, the value can be a copy of that. Otherwise return MISS. */
static PyObject *load_for(Node *value, Storage *storage, const Elements *elements, Written *written)
{
    clear_marks();
    if (!arity(value) || !is_held(value) || value->dtype != (PyObject *)elements->dtype ||
        !has_values(value->shape, elements->shape, elements->ndim) || storage->source == Py_None ||
        !reads(value, written, 0))
        return MISS;
    PyObject *source = PyObject_CallNoArgs(storage->source);
    if (source == Py_None) {
        Py_DECREF(source);
        return MISS;
    }
    written->value = value;
    return Py_BuildValue("(N)", node_of(linked.view_op, Py_BuildValue("(N)", source), elements, 0));
}

static void become_copy(Node *value, PyObject *load)
{
    if (value->buffer != Py_None)
        return;
    Py_SETREF(value->op, Py_NewRef(linked.cast_op));
    Py_SETREF(value->param, Py_NewRef(zero));
    Py_SETREF(value->computed, Py_NewRef(Py_False));
    Py_SETREF(value->depth, Py_NewRef(zero));
    Py_SETREF(value->args, Py_NewRef(load));
}

/* Each step that runs Python code is followed by a new search for readers. */
static int store(const Launcher *launcher, Storage *storage, const Elements *elements, Node **value)
{
    bool is_flat;
    npy_intp size = product_of(elements->shape, elements->ndim);
    Written written = {storage->buffer, span_of_elements(elements)};
    Target target = {storage->buffer, *elements};
    PyObject *load = load_for(*value, storage, elements, &written);
    int status = load ? evaluate_readers(launcher, storage, &written) : -1;
    if (status == 1)
        status = prepare_for_flat(launcher, *value, size, &is_flat);
    for (bool is_due = status == 1; is_due; is_due = status == COMPILED || status == OVERLAPS) {
        status = status == OVERLAPS || !is_flat ? stage(launcher, value, size) : 1;
        is_flat = true;
        if (status == 1 && (status = evaluate_readers(launcher, storage, &written)) == 1)
            status = !is_watched(storage) && is_only_on_gpu(target.buffer)
                         ? run_flat(launcher, *value, &target)
                         : 0;
    }
    if (status == 1)
        status = count_write(launcher, storage, &target, *value);
    if (status == 1 && written.value == *value)
        become_copy(*value, load);
    if (is_result(load))
        Py_DECREF(load);
    return status;
}

static int write_elements(Storage *storage, const Elements *elements, Node *value)
{
    npy_intp size = product_of(elements->shape, elements->ndim);
    if (size == 0 || size > limit_named(names.DIRECT_WRITE_SIZE) || is_watched(storage))
        return 0;
    /* Python replaces the whole of a pending value, which needs no kernel. */
    Node *pending = (Node *)storage->value;
    if (storage->value != Py_None && pending->buffer == Py_None && size_of_node(pending) == size)
        return 0;
    if (!has_launcher(storage->backend) &&
        !((PyObject *)pending == Py_None && is_only_on_gpu(storage->buffer) &&
          belongs_on_gpu(storage->backend, value, true)))
        return 0;
    Launcher launcher;
    Py_INCREF(storage);
    Py_INCREF(value);
    int status = begin_direct(storage->backend, &launcher);
    if (status == 1) {
        if ((status = evaluate_storage(&launcher, storage)) == 1)
            status = store(&launcher, storage, elements, &value);
        status = end_direct(&launcher, status);
    }
    Py_DECREF(value);
    Py_DECREF(storage);
    return status;
}

int write_directly(Array *target, const Region *region, Node *value)
{
    Elements elements;
    if (!Py_IS_TYPE(target->storage, StorageType) || !may_launch(target->backend) ||
        !elements_in(geometry_of(target), region, &elements))
        return 0;
    return write_elements((Storage *)target->storage, &elements, value);
}

/* The arguments are those of `Storage.store`. */
PyObject *try_store(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    npy_intp shape[MAX_AXES];
    Elements elements;
    if (count != 4 || args[3] != Py_None || !Py_IS_TYPE(args[0], StorageType) ||
        !Py_IS_TYPE(args[1], NodeType) || !may_launch(((Storage *)args[0])->backend) ||
        !layout_of((Node *)args[1], shape, &elements) || !read_index(args[2], &elements.offset))
        return MISS;
    int status = write_elements((Storage *)args[0], &elements, argument((Node *)args[1], 0));
    return status == 1 ? Py_NewRef(Py_None) : status ? NULL : MISS;
}

/* Do as `layout.repeats_elements` does. */
static bool may_repeat(const Region *region)
{
    for (int axis = 0; axis < region->ndim; axis++) {
        npy_intp step = Py_ABS(region->strides[axis]), covered = 0;
        for (int other = 0; other < region->ndim; other++)
            if (other != axis && Py_ABS(region->strides[other]) <= step)
                covered += (region->shape[other] - 1) * Py_ABS(region->strides[other]);
        if (region->shape[axis] > 1 && step <= covered)
            return true;
    }
    return false;
}

/* Tell whether an array can be assigned to a region with no more than a cast and a broadcast. */
static bool fits(Array *target, const Region *region, PyObject *value)
{
    PyArrayObject *view = Py_IS_TYPE(value, Py_TYPE(target)) ? geometry_of((Array *)value) : NULL;
    if (!view || ((Array *)value)->backend != target->backend || !has_plain_numbers(view) ||
        !region->ndim || PyArray_NDIM(view) > region->ndim ||
        (PyArray_ISCOMPLEX(view) && !PyArray_ISCOMPLEX(geometry_of(target))))
        return false;
    for (int own = PyArray_NDIM(view) - 1, axis = region->ndim - 1; own >= 0; own--, axis--)
        if (PyArray_DIM(view, own) != 1 && PyArray_DIM(view, own) != region->shape[axis])
            return false;
    /* An assignment of a view to itself is left to `record_assignment`, which drops it. */
    return ((Array *)value)->storage != target->storage || !is_same_region(region, view);
}

/* Unlike `scalar_node`, this does not look for an equal one. A loop stores many different ones. */
static PyObject *node_for_number(const Cell *number, int type)
{
    PyObject *scalar = scalar_from(number, type);
    Layout layout = {no_arguments, no_arguments, (PyObject *)dtype_of(type)};
    Node *node = new_node(linked.scalar_op, Py_NewRef(no_arguments), &layout, scalar, 0);
    Py_XDECREF(scalar);
    return (PyObject *)node;
}

int assign_directly(Array *target, const Region *region, PyObject *value)
{
    PyArrayObject *view = geometry_of(target);
    npy_intp size = product_of(region->shape, region->ndim);
    if (target->storage == Py_None || !has_launcher(target->backend) || !size ||
        size > limit_named(names.DIRECT_WRITE_SIZE) || !has_plain_numbers(view) ||
        !is_freely_writeable(view) || may_repeat(region))
        return 0;
    Cell number;
    int warns, kind = kind_of_number(value), type = PyArray_TYPE(view);
    if (kind >= 0 ? !convert_number(value, kind, type, &number) : !fits(target, region, value))
        return 0;
    int status = begin_recording(target, &warns);
    if (status != 1)
        return status;
    PyObject *node = kind >= 0 ? node_for_number(&number, type)
                               : node_for((Array *)value, geometry_of((Array *)value));
    status = is_result(node) ? write_directly(target, region, (Node *)node) : node ? 0 : -1;
    if (is_result(node))
        Py_DECREF(node);
    return unlock() < 0 ? -1 : status;
}
