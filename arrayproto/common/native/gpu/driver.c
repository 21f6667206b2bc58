/* Reaching a GPU: CUDA through its driver's own functions, and any other through `Gpu.call`. */
#include "gpu.h"

/* The addresses that runtime/gpu/cuda/driver.py packs. Each function returns zero if it works. */
typedef struct {
    void *context;
    int (*get_context)(void **context);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*launch_kernel)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned shared_bytes, void *stream, void **parameters, void **extra);
    int (*launch_graph)(void *graph, void *stream);
    int (*download)(void *into, npy_uint64 address, size_t nbytes);
} Driver;

static const Driver *driver_of(const Launcher *launcher)
{
    PyObject *packed = part_of(launcher, DRIVER);
    return packed == Py_None ? NULL : (const Driver *)PyBytes_AS_STRING(packed);
}

/* Call the driver in the device's context and without the GIL, and tell whether that has worked. */
#define CALL_DRIVER(driver, has_worked, call) \
    Py_BEGIN_ALLOW_THREADS \
    void *current = NULL; \
    has_worked = !driver->get_context(&current); \
    bool is_pushed = current != driver->context; \
    if (has_worked && (has_worked = !is_pushed || !driver->push_context(driver->context))) { \
        has_worked = !call; \
        if (is_pushed) \
            driver->pop_context(&current); \
    } \
    Py_END_ALLOW_THREADS

static bool take_launcher(PyObject *backend, PyObject *name, Launcher *launcher)
{
    *launcher = (Launcher){backend, PyObject_GetAttr(backend, name), name != names.launcher};
    if (launcher->fields && launcher->fields != Py_None && !is_profiled() &&
        limit_named(names.DIRECT_SIZE) > 0)
        return true;
    PyErr_Clear();
    Py_CLEAR(launcher->fields);
    return false;
}

static bool find_launcher(PyObject *backend, Launcher *launcher)
{
    return take_launcher(backend, names.launcher, launcher) ||
           take_launcher(backend, names.guest_launcher, launcher);
}

bool has_launcher(PyObject *backend)
{
    Launcher launcher;
    bool is_found = take_launcher(backend, names.launcher, &launcher);
    Py_XDECREF(launcher.fields);
    return is_found;
}

bool may_launch(PyObject *backend)
{
    Launcher launcher;
    bool is_found = find_launcher(backend, &launcher);
    Py_XDECREF(launcher.fields);
    return is_found;
}

bool is_only_on_gpu(PyObject *buffer)
{
    return has_attribute(buffer, names.is_on_device, Py_True) == 1;
}

PyObject *on_gpu(const Launcher *launcher, PyObject *buffer)
{
    if (!launcher->is_guest)
        return buffer;
    PyObject *copy = PyObject_GetAttr(buffer, names.copy);
    bool is_there =
        copy && copy != Py_None && has_attribute(copy, names.device, part_of(launcher, GPU)) == 1;
    PyErr_Clear();
    Py_XDECREF(copy);
    return is_there ? copy : NULL;
}

static bool is_quiet(void)
{
    return !PyList_GET_SIZE(linked.queue) && !PyDict_GET_SIZE(linked.claims);
}

/* The general path then has our stream wait for the others. */
static bool has_foreign_work(const Launcher *launcher)
{
    return has_attribute(part_of(launcher, GPU), names.has_foreign_work, Py_False) != 1;
}

int begin_direct(PyObject *backend, Launcher *launcher)
{
    if (!find_launcher(backend, launcher))
        return 0;
    int status = try_lock();
    if (status != 1) {
        Py_DECREF(launcher->fields);
        return status;
    }
    if (PyList_GET_SIZE(linked.queue) && !PyDict_GET_SIZE(linked.claims) &&
        call_for_effect(linked.commit_small_writes, backend) < 0)
        return end_direct(launcher, -1);
    return is_quiet() && !has_foreign_work(launcher) ? 1 : end_direct(launcher, 0);
}

int end_direct(Launcher *launcher, int status)
{
    Py_DECREF(launcher->fields);
    return unlock() < 0 ? -1 : status;
}

long long changes_so_far(void)
{
    PyObject *changes = PyObject_GetAttr(linked.progress, names.changes);
    long long count = changes ? PyLong_AsLongLong(changes) : -1;
    Py_XDECREF(changes);
    return count;
}

int note_change(void)
{
    PyObject *changes = PyLong_FromLongLong(changes_so_far() + 1);
    int status = changes ? PyObject_SetAttr(linked.progress, names.changes, changes) : -1;
    Py_XDECREF(changes);
    return status < 0 ? -1 : 1;
}

int is_lent(PyObject *buffer)
{
    PyObject *lease = PyObject_GetAttr(buffer, names.lease);
    if (lease && lease != Py_None)
        Py_SETREF(lease, PyObject_CallNoArgs(lease));
    int status = comes_to(lease, Py_None);
    return status < 0 ? -1 : !status;
}

int start_of(const Launcher *launcher, PyObject *buffer, npy_int64 *start)
{
    if (buffer == NULL)
        return 0;
    int status = PySet_GET_SIZE(part_of(launcher, LEASES)) ? is_lent(buffer) : 0;
    PyObject *address = status == 0 ? PyObject_GetAttr(buffer, names.start) : NULL;
    if (address == NULL)
        return status == 1 ? 0 : -1;
    *start = PyLong_AsLongLong(address);
    Py_DECREF(address);
    return 1;
}

/* On a full device this misses, since the general path needs less memory and words the error. */
PyObject *new_buffer(const Launcher *launcher, npy_intp nbytes)
{
    PyObject *buffer = PyObject_CallFunction(part_of(launcher, ALLOCATE), "n", nbytes);
    if (buffer ? !has_foreign_work(launcher) : !PyErr_ExceptionMatches(PyExc_MemoryError))
        return buffer;
    PyErr_Clear();
    Py_XDECREF(buffer);
    return MISS;
}

static int launch_in_python(const Launcher *launcher, const Launch *launch)
{
    long long changes = changes_so_far();
    for (int i = 0; i < launch->buffer_count; i++)
        Py_INCREF(launch->buffers[i]);
    PyObject *buffers = PyTuple_New(launch->buffer_count);
    for (int i = 0; i < launch->buffer_count; i++)
        if (buffers)
            PyTuple_SET_ITEM(buffers, i, launch->buffers[i]);
        else
            Py_DECREF(launch->buffers[i]);
    PyObject *call = buffers ? PyObject_CallMethod(part_of(launcher, GPU), "call", "O(nn)ny#O",
                                                   launch->kernel, launch->grid[0], launch->grid[1],
                                                   launch->block, launch->argument, launch->nbytes,
                                                   buffers)
                             : NULL;
    int status = call ? changes_so_far() == changes && is_quiet() : -1;
    if (call == NULL && PyErr_ExceptionMatches(linked.unsupported_error)) {
        PyErr_Clear();
        status = 0;
    }
    if (status == 1 &&
        comes_to(PyObject_Call(PyTuple_GET_ITEM(call, 0), PyTuple_GET_ITEM(call, 1), NULL), NULL))
        status = -1;
    Py_XDECREF(call);
    Py_XDECREF(buffers);
    return status;
}

/* A launch that CUDA refuses is a miss. The general path then raises the driver's error. */
int launch(const Launcher *launcher, const Launch *launch)
{
    const Driver *driver = driver_of(launcher);
    if (!is_quiet())
        return 0;
    if (driver == NULL)
        return launch_in_python(launcher, launch);
    void *kernel = PyLong_AsVoidPtr(launch->handle), *parameters[] = {launch->argument};
    bool has_worked;
    CALL_DRIVER(driver, has_worked,
                driver->launch_kernel(kernel, (unsigned)launch->grid[0], (unsigned)launch->grid[1],
                                      1, (unsigned)launch->block, 1, 1, 0, NULL, parameters, NULL))
    return has_worked;
}

int launch_graph(const Launcher *launcher, PyObject *handle)
{
    const Driver *driver = driver_of(launcher);
    void *graph = PyLong_AsVoidPtr(handle);
    bool has_worked;
    CALL_DRIVER(driver, has_worked, driver->launch_graph(graph, NULL))
    return has_worked;
}

int start_gemm(const Launcher *launcher, PyObject *cublas, const Gemm *gemm)
{
    const struct {
        void *handle;
        int (*multiply)(void *handle, int, int, int rows, int columns, int inner, const void *one,
                        npy_int64 first, int type, int, long long, npy_int64 second, int, int,
                        long long, const void *zero, npy_int64 result, int, int, long long,
                        int count, int sums, int algorithm);
    } *library = (void *)PyBytes_AS_STRING(cublas);
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    const void *one = gemm->is_double ? (void *)doubles : singles;
    const void *nothing = gemm->is_double ? (void *)(doubles + 1) : singles + 1;
    int type = gemm->is_double, sums = gemm->is_double ? 70 : 68; /* These are cuBLAS's codes. */
    const Driver *driver = driver_of(launcher);
    bool has_worked = is_quiet();
    if (has_worked) {
        CALL_DRIVER(driver, has_worked,
                    library->multiply(library->handle, gemm->is_transposed[0],
                                      gemm->is_transposed[1], gemm->rows, gemm->columns,
                                      gemm->inner, one, gemm->addresses[0], type,
                                      gemm->line_steps[0], gemm->matrix_steps[0],
                                      gemm->addresses[1], type, gemm->line_steps[1],
                                      gemm->matrix_steps[1], nothing, gemm->addresses[2], type,
                                      gemm->rows, (long long)gemm->rows * gemm->columns,
                                      gemm->count, sums, -1))
    }
    return has_worked;
}

static int read_in_python(PyObject *buffer, npy_intp offset, npy_intp nbytes, char *into)
{
    PyObject *bytes = PyArray_SimpleNew(1, &nbytes, NPY_UINT8);
    int status =
        bytes ? comes_to(PyObject_CallMethod(buffer, "read", "nO", offset, bytes), Py_None) : -1;
    if (status == 1)
        memcpy(into, PyArray_BYTES((PyArrayObject *)bytes), nbytes);
    Py_XDECREF(bytes);
    return status;
}

static int download(const Launcher *launcher, PyObject *buffer, npy_intp offset, npy_intp nbytes,
                    char *into)
{
    const Driver *driver = driver_of(launcher);
    npy_int64 start;
    /* This keeps the memory alive if another thread gives the buffer a new block. */
    PyObject *pointer = PyObject_GetAttr(buffer, names.pointer);
    int status = pointer ? start_of(launcher, buffer, &start) : -1;
    if (status == 1) {
        bool has_worked;
        CALL_DRIVER(driver, has_worked, driver->download(into, start + offset, nbytes))
        status = has_worked;
    }
    Py_XDECREF(pointer);
    return status;
}

int read_bytes(PyObject *backend, PyObject *buffer, npy_intp offset, npy_intp nbytes, char *into)
{
    Launcher launcher;
    if (!find_launcher(backend, &launcher))
        return 0;
    int status = driver_of(&launcher) ? download(&launcher, buffer, offset, nbytes, into)
                                      : read_in_python(buffer, offset, nbytes, into);
    Py_DECREF(launcher.fields);
    return status;
}
