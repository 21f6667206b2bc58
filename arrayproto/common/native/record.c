/* Recording a ufunc or an assignment in the graph, as core/recording.py does for any operands. */
#include "gpu/gpu.h"
#include "storage.h"

/* What follows from the class of a backend. The last answer is kept. */
typedef struct {
    PyObject *type;
    bool is_remote, has_status, computes_anything;
} Traits;

static Traits traits_of(PyObject *backend)
{
    static Traits last;
    PyObject *type = (PyObject *)Py_TYPE(backend);
    if (type == last.type)
        return last;
    Traits traits = {Py_NewRef(type), is_true(type, names.is_remote) != 0};
    PyErr_Clear();
    traits.has_status = is_true(type, names.has_status) == 1;
    PyErr_Clear();
    traits.computes_anything =
        has_attribute(type, names.can_compute, linked.computes_anything) == 1;
    PyErr_Clear();
    PyObject *before = last.type;
    last = traits;
    Py_XDECREF(before);
    return traits;
}

bool elements_in(PyArrayObject *view, const Region *region, Elements *elements)
{
    PyObject *origin = PyArray_BASE(view);
    if (origin == NULL || !PyArray_CheckExact(origin))
        return false;
    elements->offset = region->data - PyArray_BYTES((PyArrayObject *)origin);
    elements->ndim = region->ndim;
    elements->shape = region->shape;
    elements->dtype = PyArray_DESCR(view);
    for (int axis = 0; axis < elements->ndim; axis++) {
        if (region->strides[axis] % PyArray_ITEMSIZE(view))
            return false;
        elements->strides[axis] = region->strides[axis] / PyArray_ITEMSIZE(view);
    }
    return true;
}

static bool elements_of(PyArrayObject *view, Elements *elements)
{
    Region region;
    bool are_even = elements_in(view, region_of(view, &region), elements);
    elements->shape = PyArray_DIMS(view);
    return are_even;
}

static bool is_all_of(const Elements *elements, Node *node)
{
    return elements->offset == 0 && node->dtype == (PyObject *)elements->dtype &&
           has_values(node->shape, elements->shape, elements->ndim) &&
           has_values(node->strides, elements->strides, elements->ndim);
}

Node *node_of(PyObject *op, PyObject *args, const Elements *elements, int warns)
{
    Layout layout = {tuple_of(elements->shape, elements->ndim),
                     tuple_of(elements->strides, elements->ndim), (PyObject *)elements->dtype};
    PyObject *offset = PyLong_FromSsize_t(elements->offset);
    Node *node = new_node(op, args, &layout, offset, warns);
    Py_XDECREF(layout.shape);
    Py_XDECREF(layout.strides);
    Py_XDECREF(offset);
    return node;
}

int count_as_opened(Storage *storage)
{
    Meter *meter = (Meter *)linked.meter;
    double allowed = traits_of(storage->backend).is_remote
                         ? real_attribute(storage->backend, names.retained_bytes)
                         : limit_named(names.MAX_RETAINED_BYTES);
    double share = allowed < 0 ? -1 : real_attribute(storage->buffer, names.nbytes) / allowed;
    if (share < 0)
        return -1;
    return add_to_meter(&meter->opened, share) < 0 ? -1 : add_to_meter(&meter->reading, share);
}

/* Do as `Storage.node` does for a buffer. A new node takes the layout of the first view that starts
 * with the buffer, which then needs none of its own. */
static Node *source_of(Storage *storage, const Elements *elements)
{
    PyObject *known = storage->source == Py_None ? Py_NewRef(Py_None)
                                                 : PyObject_CallNoArgs(storage->source);
    if (known != Py_None)
        return (Node *)known;
    Py_DECREF(known);
    if (count_as_opened(storage) < 0)
        return NULL;
    Elements first = {.dtype = elements->dtype};
    Node *node = node_of(linked.load_op, Py_NewRef(no_arguments),
                         elements->offset ? &first : elements, 0);
    PyObject *reference = node ? PyWeakref_NewRef((PyObject *)node, NULL) : NULL;
    known = reference && storage->source != Py_None ? PyObject_CallNoArgs(storage->source) : NULL;
    if (reference == NULL || (known && known != Py_None)) { /* A signal handler has made one. */
        Py_XDECREF(reference);
        Py_XDECREF(node);
        return (Node *)known;
    }
    Py_XDECREF(known);
    Py_SETREF(node->buffer, Py_NewRef(storage->buffer));
    Py_SETREF(node->owner, Py_NewRef(storage->_self));
    Py_SETREF(storage->source, reference);
    close_for_writing((PyObject *)storage);
    return node;
}

static PyObject *load_from(Storage *storage, const Elements *elements)
{
    Node *source = source_of(storage, elements);
    if (source == NULL || (storage->origin != Py_None && is_all_of(elements, source)))
        return (PyObject *)source;
    Node *load = node_of(linked.view_op, PyTuple_Pack(1, source), elements, 0);
    Py_DECREF(source);
    if (load == NULL || storage->origin != Py_None)
        return (PyObject *)load;
    PyObject *result = versioned(load);
    Py_DECREF(load);
    return result;
}

static int is_reachable_by_others(Array *array)
{
    int status = has_private_storage(array);
    if (status != 0)
        return status < 0 ? -1 : 0;
    PyObject *buffer = ((Storage *)array->storage)->buffer;
    return has_launcher(array->backend) ? is_lent(buffer) : is_true(buffer, names.is_shared);
}

PyObject *node_for(Array *array, PyArrayObject *view)
{
    Storage *storage = (Storage *)array->storage;
    Elements elements;
    if (!Py_IS_TYPE(storage, StorageType) || !elements_of(view, &elements))
        return MISS;
    Node *whole = (Node *)storage->value;
    if ((PyObject *)whole != Py_None && whole->buffer == Py_None) {
        if (is_all_of(&elements, whole))
            return Py_NewRef(whole);
        if (size_of(view) < lazy_size(array) || whole->op == linked.view_op)
            return MISS;
        return (PyObject *)node_of(linked.view_op, PyTuple_Pack(1, whole), &elements, 0);
    }
    Py_INCREF(storage);
    /* Asking that makes the storage take the buffer which its value has got. */
    int status = (PyObject *)whole == Py_None ? 0 : is_true((PyObject *)storage, names.is_pending);
    if (status == 0)
        status = array->storage == (PyObject *)storage ? is_reachable_by_others(array) : 1;
    PyObject *node = status == 0 ? load_from(storage, &elements) : status < 0 ? NULL : MISS;
    Py_DECREF(storage);
    return node;
}

void lay_out(const Operands *given, int type, Elements *result)
{
    *result = (Elements){.ndim = given->ndim, .shape = given->shape, .dtype = dtype_of(type)};
    int inner_first[MAX_AXES], count = 0;
    for (int axis = given->ndim - 1; axis >= 0; axis--) {
        int place = count;
        for (int position = count - 1; !given->is_in_c_order && position >= 0; position--) {
            int other = inner_first[position], votes = 0, vetoes = 0;
            for (int i = 0; i < given->count; i++)
                if (given->strides[i][axis] && given->strides[i][other])
                    ++*(Py_ABS(given->strides[i][axis]) < Py_ABS(given->strides[i][other])
                            ? &votes
                            : &vetoes);
            if (vetoes)
                break;
            place = votes ? position : place;
        }
        memmove(inner_first + place + 1, inner_first + place, (count++ - place) * sizeof(int));
        inner_first[place] = axis;
    }
    npy_intp stride = 1;
    for (int position = 0; position < count; stride *= given->shape[inner_first[position++]])
        result->strides[inner_first[position]] = stride;
}

/* Take over an operand's node, and do as `nodes.cast` does. */
static PyObject *cast(PyObject *node, const Operands *given, int i, int type, int warns)
{
    Operands alone;
    Elements elements;
    PyObject *result = MISS;
    if (take_operands(name_operands(&alone, NULL, given->prototype, given->values[i], NULL))) {
        lay_out(&alone, type, &elements);
        result = (PyObject *)node_of(linked.cast_op, PyTuple_Pack(1, node), &elements, warns);
    }
    Py_DECREF(node);
    return result;
}

/* A program has few constants at a time, so the latest are found here without Python's cache. */
PyObject *scalar_node(const Cell *number, int type)
{
    static struct Recent {
        PyObject *node;
        int type;
        Cell number;
    } recent[128];
    Cell padded = {0};
    memcpy(&padded, number, itemsize_of(type));
    struct Recent *place = &recent[((npy_uint64)padded.whole * 0x9E3779B97F4A7C15u) >> 57];
    if (place->node && place->type == type && !memcmp(&place->number, &padded, sizeof padded))
        return Py_NewRef(place->node);
    PyObject *bytes = PyBytes_FromStringAndSize(number->bytes, itemsize_of(type));
    PyObject *args[] = {bytes, (PyObject *)dtype_of(type)};
    PyObject *node = bytes ? PyObject_Vectorcall(linked.scalar, args, 2, NULL) : NULL;
    Py_XDECREF(bytes);
    place->type = type;
    place->number = padded;
    Py_XSETREF(place->node, Py_XNewRef(node));
    return node;
}

PyObject *argument_for(const Operands *given, int i, int type, const Cell *number, int warns)
{
    if (given->views[i] == NULL)
        return scalar_node(number, type);
    PyObject *node = node_for((Array *)given->values[i], given->views[i]);
    bool is_alike = given->kinds[i] == type ||
                    PyArray_EquivTypes(PyArray_DESCR(given->views[i]), dtype_of(type));
    return is_result(node) && !is_alike ? cast(node, given, i, type, warns) : node;
}

static int can_compute(const Operands *given, const Loop *loop)
{
    PyObject *backend = given->prototype->backend;
    if (traits_of(backend).computes_anything)
        return 1;
    PyObject *inputs =
        PyTuple_Pack(given->count, dtype_of(loop->types[0]), dtype_of(loop->types[1]));
    PyObject *answer =
        inputs ? PyObject_CallMethodObjArgs(backend, names.can_compute, given->ufunc, inputs, NULL)
               : NULL;
    int status = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(inputs);
    Py_XDECREF(answer);
    return status;
}

/* `types` has the type of each operand, and `numbers` the value of each that is a number. */
static PyObject *apply(PyObject *op, const Operands *given, const char *types,
                       const Cell *const *numbers, const Elements *result, int warns)
{
    PyObject *args[MAX_ARITY] = {NULL}, *node = NULL;
    int made = 0;
    while (made < given->count &&
           is_result(node = argument_for(given, made, types[made], numbers[made], warns)))
        args[made++] = node;
    if (made == given->count) {
        PyObject *operands = PyTuple_Pack(made, args[0], args[1], args[2]);
        node = (PyObject *)node_of(op, operands, result, warns);
    }
    release_all(args, made);
    return node;
}

static PyObject *phantom_view(const Elements *elements)
{
    static PyObject *phantom;
    npy_intp size = product_of(elements->shape, elements->ndim);
    npy_intp itemsize = PyDataType_ELSIZE(elements->dtype);
    if (phantom == NULL || size_of((PyArrayObject *)phantom) < size * itemsize) {
        PyObject *larger = PyObject_CallFunction(linked.phantom_origin, "n", size * itemsize);
        if (larger == NULL)
            return NULL;
        Py_XSETREF(phantom, larger);
    }
    Region region = {PyArray_BYTES((PyArrayObject *)phantom), elements->ndim};
    for (int axis = 0; axis < region.ndim; axis++) {
        region.shape[axis] = elements->shape[axis];
        region.strides[axis] = elements->strides[axis] * itemsize;
    }
    return view_as((PyArrayObject *)phantom, &region, elements->dtype);
}

/* Do as `Storage.__init__` does. */
static Storage *pending_storage(PyObject *backend, Node *value)
{
    Storage *storage = (Storage *)StorageType->tp_alloc(StorageType, 0);
    if (storage == NULL)
        return NULL;
    revoke_permit((PyObject *)storage); /* It may have the address of a dead one. */
    storage->backend = Py_NewRef(backend);
    storage->value = Py_NewRef(value);
    storage->cause = Py_NewRef(Py_None);
    storage->origin = Py_NewRef(Py_None);
    storage->source = Py_NewRef(Py_None);
    storage->watchers = Py_NewRef(Py_None);
    storage->version = Py_NewRef(zero);
    storage->write_count = Py_NewRef(zero);
    storage->_self = PyWeakref_NewRef((PyObject *)storage, linked.forget);
    if (storage->_self && PyDict_SetItem(linked.pending, storage->_self, Py_None) == 0)
        Py_SETREF(value->owner, Py_NewRef(storage->_self));
    else
        Py_CLEAR(storage);
    return storage;
}

/* The argument is that of `pending.forget`. */
PyObject *try_forget(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 1)
        return MISS;
    if (PyDict_DelItem(linked.pending, args[0]) < 0)
        PyErr_Clear();
    Py_RETURN_NONE;
}

PyObject *pending_array(Array *prototype, Node *node, const Elements *elements)
{
    Storage *storage = pending_storage(prototype->backend, node);
    if (storage == NULL)
        return NULL;
    PyObject *array = new_like(prototype, phantom_view(elements));
    if (array)
        Py_SETREF(((Array *)array)->storage, Py_NewRef(storage));
    double age =
        PyFloat_AS_DOUBLE(((Meter *)linked.meter)->reading) - PyFloat_AS_DOUBLE(node->since);
    if (array && (age > 1 || PyLong_AsLong(node->depth) > limit_named(names.MAX_DEPTH)) &&
        call_for_effect(linked.enforce_caps, (PyObject *)storage) < 0)
        Py_CLEAR(array);
    Py_DECREF(storage);
    return array;
}

int begin_recording(Array *prototype, int *warns)
{
    flush_tape();
    int status = wanted_warnings(warns);
    if (status != 1)
        return status;
    *warns = traits_of(prototype->backend).has_status ? *warns : 0;
    if ((status = try_lock()) != 1)
        return status;
    bool is_due = PyFloat_AS_DOUBLE(((Meter *)linked.meter)->opened) > 1 ||
                  PyDict_GET_SIZE(linked.pending) >= limit_named(names.MAX_PENDING);
    if (is_due && call_for_effect(linked.limit_pending, NULL) < 0) {
        unlock();
        return -1;
    }
    return 1;
}

PyObject *end_recording(PyObject *result)
{
    if (unlock() < 0) {
        if (is_result(result))
            Py_DECREF(result);
        return NULL;
    }
    return result;
}

/* Tell whether `recording.is_storable` surely holds for a region with the operands' shape. */
static bool is_storable(Array *array, const Region *target, const Operands *given)
{
    PyArrayObject *view = (PyArrayObject *)array->view;
    bool is_even = true;
    for (int axis = 0; axis < target->ndim; axis++)
        is_even &= target->strides[axis] % PyArray_ITEMSIZE(view) == 0;
    return is_even && array->storage != Py_None && array->backend == given->prototype->backend &&
           can_take(view, target, given);
}

/* Take over a node, or pass NULL or MISS on. Return the target once the node is stored in it. */
static PyObject *stored_in(PyObject *target, PyObject *node)
{
    if (!is_result(node))
        return node;
    Region region;
    Array *array = (Array *)target;
    int status = write_directly(array, region_of(geometry_of(array), &region), (Node *)node);
    if (status == 0)
        status = comes_to(PyObject_CallFunctionObjArgs(linked.store, target, node, NULL), Py_None);
    Py_DECREF(node);
    return status < 0 ? NULL : Py_NewRef(target);
}

/* Python turns some powers into products, and looks for negative exponents of integers. */
static bool is_special_power(const Operands *given)
{
    if (strcmp(((PyUFuncObject *)given->ufunc)->name, "power"))
        return false;
    double exponent = given->kinds[1] == WEAK_FLOAT ? PyFloat_AS_DOUBLE(given->values[1]) : 2;
    return given->kinds[0] != NPY_DOUBLE || exponent == 2 || exponent == 3 || exponent == 4;
}

PyObject *record(const Operands *given, Array *out)
{
    if (given->is_outer || is_special_power(given))
        return MISS;
    for (int i = 0; i < given->count; i++)
        if (given->views[i] && ((Array *)given->values[i])->storage == Py_None)
            return MISS;
    Loop loop;
    Cell number;
    Region target;
    int warns, status = bind_loop(given, &loop, &number);
    if (status == 1 && out)
        status = geometry_of(out) && PyArray_NDIM(geometry_of(out)) == given->ndim &&
                 is_storable(out, region_of(geometry_of(out), &target), given) &&
                 PyArray_TYPE(geometry_of(out)) == loop.types[given->count];
    if (status != 1 || (status = can_compute(given, &loop)) != 1 ||
        (status = begin_recording(given->prototype, &warns)) != 1)
        return status ? NULL : MISS;
    Elements elements;
    lay_out(given, loop.types[given->count], &elements);
    const Cell *numbers[] = {&number, &number};
    PyObject *result = apply(given->ufunc, given, loop.types, numbers, &elements, warns);
    if (out)
        result = stored_in((PyObject *)out, result);
    else if (is_result(result))
        Py_SETREF(result, pending_array(given->prototype, (Node *)result, &elements));
    return end_recording(result);
}

PyObject *record_operation(PyObject *op, const Operands *given, const char *types)
{
    Cell cells[MAX_ARITY];
    for (int i = 0; i < given->count; i++)
        if (given->views[i]
                ? ((Array *)given->values[i])->storage == Py_None
                : !convert_number(given->values[i], given->kinds[i], types[i], &cells[i]))
            return MISS;
    int warns, status = begin_recording(given->prototype, &warns);
    if (status != 1)
        return status ? NULL : MISS;
    Elements elements;
    lay_out(given, types[given->count], &elements);
    PyObject *result =
        apply(op, given, types, (const Cell *[]){cells, cells + 1, cells + 2}, &elements, warns);
    if (is_result(result))
        Py_SETREF(result, pending_array(given->prototype, (Node *)result, &elements));
    return end_recording(result);
}

/* Tell whether an assignment changes nothing, as the one that ends ``a[key] += b``. */
static bool is_same_view(Array *array, const Region *target, const Operands *given)
{
    PyArrayObject *view = (PyArrayObject *)array->view;
    return ((Array *)given->values[0])->storage == array->storage &&
           PyArray_BASE(given->views[0]) == PyArray_BASE(view) &&
           given->kinds[0] == PyArray_TYPE(view) && is_same_region(target, given->views[0]);
}

int record_assignment(Array *array, const Region *target, PyObject *value)
{
    Operands given;
    int warns;
    if (array->storage == Py_None || is_profiled() ||
        !take_operands(name_operands(&given, NULL, array, value, NULL)) ||
        !is_storable(array, target, &given) || given.kinds[0] != PyArray_TYPE(geometry_of(array)))
        return 0;
    if (is_same_view(array, target, &given))
        return 1;
    if (given.size < size_named(array, names.LAUNCH_SIZE))
        return 0;
    PyArrayObject *view = (PyArrayObject *)Py_NewRef(given.views[0]);
    PyObject *part = new_view_of(array, view_over(geometry_of(array), target)), *result = NULL;
    int status = part ? begin_recording(array, &warns) : -1;
    if (status == 1) {
        result = end_recording(stored_in(part, node_for((Array *)value, view)));
        status = result == MISS ? 0 : result ? 1 : -1;
    }
    if (status == 1)
        Py_DECREF(result);
    Py_XDECREF(part);
    Py_DECREF(view);
    return status;
}
