/* Tracked arrays, the nodes of the tape, and the values that those save. */
#include "../storage.h"
#include "autodiff.h"

/* Do as `Track.current` does. */
static Track *current_track(PyObject *array)
{
    Track *track = (Track *)((Array *)array)->track;
    if (track == NULL || !Py_IS_TYPE(track, TrackType))
        return (Track *)PyErr_Format(PyExc_AttributeError, "this array has not been initialised");
    if (track->root == Py_None || track->version == ((Track *)track->root)->version)
        return (Track *)Py_NewRef(track);
    return (Track *)PyObject_CallMethodNoArgs((PyObject *)track, names.current);
}

PyObject *value_of(PyObject *operand)
{
    if (!is_tracked(operand))
        return Py_NewRef(operand);
    Track *track = current_track(operand);
    PyObject *value = track ? Py_NewRef(track->value) : NULL;
    Py_XDECREF(track);
    return value;
}

static int is_live(PyObject *variable)
{
    PyObject *origins = PyObject_GetIter(node_in(variable)->origins), *origin;
    int status = origins ? 0 : -1;
    for (; status == 0 && (origin = PyIter_Next(origins)); Py_DECREF(origin))
        status = is_true(origin, names.is_open);
    Py_XDECREF(origins);
    return status;
}

PyObject *variable_of(PyObject *operand)
{
    if (!is_tracked(operand))
        Py_RETURN_NONE;
    Track *track = current_track(operand);
    PyObject *variable = track ? Py_NewRef(track->variable) : NULL;
    Py_XDECREF(track);
    int status = variable && variable != Py_None ? is_live(variable) : 1;
    if (status != 1)
        Py_SETREF(variable, status ? NULL : Py_NewRef(Py_None));
    return variable;
}

PyObject *try_value_of(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    return count == 1 ? value_of(args[0]) : MISS;
}

PyObject *try_variable_of(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    return count == 1 ? variable_of(args[0]) : MISS;
}

/* Return a named tuple of two. This takes over the second, or passes NULL on. */
static PyObject *pair_of(PyObject *kind, PyObject *first, PyObject *second)
{
    PyObject *args = first && second ? Py_BuildValue("((OO))", first, second) : NULL;
    /* From Python 3.14 a tuple caches its hash, and only `tuple.__new__` marks that as unknown. */
    PyObject *pair = args ? PyTuple_Type.tp_new((PyTypeObject *)kind, args, NULL) : NULL;
    Py_XDECREF(second);
    Py_XDECREF(args);
    return pair;
}

static PyObject *origins_of(PyObject *inputs)
{
    PyObject *origins = NULL;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(inputs); i++) {
        PyObject *variable = PyList_GET_ITEM(inputs, i);
        PyObject *own = variable == Py_None ? origins : node_in(variable)->origins;
        if (own != origins) {
            Py_XSETREF(origins, origins ? PyNumber_Or(origins, own) : Py_NewRef(own));
            if (origins == NULL)
                return NULL;
        }
    }
    return origins ? origins : PyFrozenSet_New(NULL);
}

TapeNode *new_tape_node(PyObject *name, PyObject *pullback, PyObject *inputs, PyObject *result)
{
    PyArrayObject *view = geometry_of((Array *)result);
    PyObject *dtype = Py_NewRef(PyArray_DESCR(view));
    PyObject *shape = tuple_of(PyArray_DIMS(view), PyArray_NDIM(view));
    PyObject *spec = pair_of(linked.spec_type, shape, dtype);
    Py_XDECREF(shape);
    TapeNode *node = spec ? (TapeNode *)TapeNodeType->tp_alloc(TapeNodeType, 0) : NULL;
    if (node) {
        node->name = Py_NewRef(name);
        node->pullback = Py_NewRef(pullback);
        node->inputs = Py_NewRef(inputs);
        node->saved = Py_NewRef(no_arguments);
        node->is_reusable = Py_NewRef(Py_False);
        if (!(node->specs = Py_BuildValue("[O]", spec)) || !(node->origins = origins_of(inputs)) ||
            !(node->number = PyIter_Next(linked.tape_numbers)))
            Py_CLEAR(node);
    }
    Py_XDECREF(spec);
    return node;
}

PyObject *tracked_result(PyObject *value, TapeNode *node)
{
    PyTypeObject *type = (PyTypeObject *)linked.tracked_type;
    Array *array = (Array *)type->tp_alloc(type, 0);
    Track *track = array ? (Track *)TrackType->tp_alloc(TrackType, 0) : NULL;
    if (track == NULL) {
        Py_XDECREF(array);
        return NULL;
    }
    array->track = (PyObject *)track;
    track->value = Py_NewRef(value);
    track->version = Py_NewRef(zero);
    track->is_scalar = PyBool_FromLong(!PyArray_NDIM(geometry_of((Array *)value)));
    track->is_borrowed = Py_NewRef(Py_False);
    track->is_leaf = Py_NewRef(Py_False);
    track->parent = Py_NewRef(Py_None);
    track->root = Py_NewRef(Py_None);
    track->view = Py_NewRef(Py_None);
    track->grad = Py_NewRef(Py_None);
    track->variable = node ? pair_of(linked.variable_type, (PyObject *)node, Py_NewRef(zero))
                           : Py_NewRef(Py_None);
    if (!track->variable || !(track->number = PyIter_Next(linked.tape_numbers)))
        Py_CLEAR(array);
    return (PyObject *)array;
}

/* Do as `Storage.watch` does. */
static int watch(Storage *storage, PyObject *watcher)
{
    PyObject *watchers =
        storage->watchers == Py_None ? PySet_New(NULL) : Py_NewRef(storage->watchers);
    PyObject *forget = watchers ? PyObject_GetAttr(watchers, names.discard) : NULL;
    PyObject *reference = forget ? PyWeakref_NewRef(watcher, forget) : NULL;
    if (reference && storage->watchers == Py_None) {
        revoke_permit((PyObject *)storage);
        Py_SETREF(storage->watchers, Py_NewRef(watchers));
    }
    /* A finaliser may have put another set there meanwhile. */
    int status = reference ? PySet_Add(storage->watchers, reference) : -1;
    Py_XDECREF(watchers);
    Py_XDECREF(forget);
    Py_XDECREF(reference);
    return status;
}

/* Return a `Snapshot` that takes no copy for now, or MISS. */
static PyObject *snapshot_of(Array *array, PyObject *source)
{
    Storage *storage = (Storage *)array->storage;
    if (!Py_IS_TYPE(storage, StorageType))
        return MISS;
    int is_shared = storage->value == Py_None ? is_true(storage->buffer, names.is_shared) : 0;
    if (is_shared)
        return is_shared < 0 ? NULL : MISS;
    Snapshot *snapshot = (Snapshot *)SnapshotType->tp_alloc(SnapshotType, 0);
    if (snapshot == NULL)
        return NULL;
    snapshot->source = Py_NewRef(source);
    if ((snapshot->array = new_like(array, Py_NewRef(array->view))))
        Py_SETREF(((Array *)snapshot->array)->storage, Py_NewRef(storage));
    if (snapshot->array == NULL || watch(storage, (PyObject *)snapshot) < 0)
        Py_CLEAR(snapshot);
    return (PyObject *)snapshot;
}

PyObject *packed(PyObject *value, PyObject *position)
{
    if (is_inert(value))
        return Py_NewRef(value);
    PyObject *source = position == Py_None ? variable_of(value) : Py_NewRef(position);
    PyObject *array = source ? value_of(value) : NULL;
    PyObject *saved = !array ? NULL
                      : geometry_if_ours(array) ? snapshot_of((Array *)array, source)
                                                : MISS;
    Py_XDECREF(source);
    Py_XDECREF(array);
    return saved == MISS ? PyObject_CallFunctionObjArgs(linked.packed, value, position, NULL)
                         : saved;
}

/* The backward pass must not be recording. */
PyObject *unpacked(PyObject *saved, TapeNode *node)
{
    if (Py_IS_TYPE(saved, SnapshotType))
        return Py_NewRef(((Snapshot *)saved)->array);
    return is_inert(saved) ? Py_NewRef(saved)
                           : PyObject_CallFunctionObjArgs(linked.unpacked, saved, node, NULL);
}
