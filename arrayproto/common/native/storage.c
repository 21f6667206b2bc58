/* Permits to read and write storages. Assigning to any attribute of a storage, or of a buffer that
 * can move, revokes its permit. That also covers a new object at the address of a dead one. */
#include "gpu/gpu.h"
#include "storage.h"

Permit permits[PERMITS];

void revoke_permit(PyObject *object)
{
    for (Permit *permit = permits; permit < permits + PERMITS; permit++)
        if (permit->storage == object || permit->open_buffer == object)
            *permit = (Permit){0};
    forget_pages(object);
}

void close_for_writing(PyObject *storage)
{
    flush_tape(); /* It may end in a store. */
    for (Permit *permit = permits; permit < permits + PERMITS; permit++)
        if (permit->storage == storage)
            permit->open_buffer = NULL;
}

static int revoke_and_set(PyObject *self, PyObject *name, PyObject *value)
{
    flush_tape(); /* Its inputs may be about to change. */
    revoke_permit(self);
    return PyObject_GenericSetAttr(self, name, value);
}

PyObject *observe(PyObject *module, PyObject *kind)
{
    PyTypeObject *type = (PyTypeObject *)kind;
    if (!PyType_Check(kind) || !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ||
        (type->tp_setattro != PyObject_GenericSetAttr && type->tp_setattro != revoke_and_set))
        return PyErr_Format(PyExc_TypeError, "%R is not a class with plain attributes", kind);
    type->tp_setattro = revoke_and_set;
    PyType_Modified(type);
    Py_RETURN_NONE;
}

Permit *issue_permit(PyObject *storage)
{
    static uint64_t issued;
    PyObject *origin = Py_IS_TYPE(storage, StorageType) ? ((Storage *)storage)->origin : NULL;
    /* The origin of contents that are on a device is an empty array. */
    if (!origin || !PyArray_CheckExact(origin) || size_of((PyArrayObject *)origin) == 0)
        return NULL;
    /* A storage keeps its permit when it dies, so the oldest one is the least likely to be used. */
    Permit *oldest = permits;
    for (Permit *permit = permits; permit < permits + PERMITS; permit++)
        if (permit->number < oldest->number)
            oldest = permit;
    *oldest = (Permit){.storage = storage, .origin = origin, .number = ++issued};
    return oldest;
}

int has_private_storage(Array *array)
{
    Permit *permit = permit_for(array->storage);
    if (permit && !permit->is_private) {
        int status = try_lock(); /* Another thread may be halfway through exporting it. */
        if (status != 1)
            return status;
        PyObject *storage = Py_NewRef(array->storage);
        status = has_attribute(storage, names.is_shared, Py_False);
        if (status >= 0 && permit->storage == storage) /* Or else it has changed meanwhile. */
            permit->is_private = status ? 1 : -1;
        Py_DECREF(storage);
        if (unlock() < 0 || status < 0)
            return -1;
    }
    return geometry_of(array) && stays_private(array);
}

static int has_no_readers(PyObject *object)
{
    Storage *storage = (Storage *)object;
    if (storage->watchers != Py_None || storage->source == Py_None)
        return storage->watchers == Py_None;
    return comes_to(PyObject_CallNoArgs(storage->source), Py_None);
}

static int open_while_locked(PyObject *storage)
{
    int status = has_no_readers(storage);
    if (status != 1)
        return status;
    /* With no readers this only counts the write, and outdates a copy on another device. */
    if (comes_to(PyObject_CallMethodNoArgs(storage, names.prepare_for_writing), Py_None) < 0)
        return -1;
    if ((status = has_no_readers(storage)) != 1) /* A signal handler may have run meanwhile. */
        return status;
    Permit *permit = permit_for(storage);
    if (permit)
        permit->open_buffer = ((Storage *)storage)->buffer;
    return permit != NULL;
}

int open_storage(PyObject *storage)
{
    int status = try_lock();
    if (status != 1)
        return status;
    Py_INCREF(storage);
    status = open_while_locked(storage);
    Py_DECREF(storage);
    return unlock() < 0 ? -1 : status;
}

int begin_write(Array *array, bool *is_locked)
{
    *is_locked = array->storage != Py_None;
    int status = *is_locked ? try_lock() : 1;
    if (status != 1)
        return status;
    status = writable(array);
    return status != 1 && end_write(*is_locked) < 0 ? -1 : status;
}

int end_write(bool is_locked) { return is_locked ? unlock() : 0; }
