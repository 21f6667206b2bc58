/* Reading single elements from a GPU. A read waits for the card, and fetching a page takes no
 * longer than fetching an element. So recent pages are kept, for as long as nothing writes them. */
#include "gpu.h"

#define PAGE_BYTES 4096
#define PAGES 64

/* No reference is held. `revoke_permit` drops a page whenever its storage changes, or is new. */
static struct {
    PyObject *storage;
    npy_intp number;
} places[PAGES];
static char contents[PAGES][PAGE_BYTES];
static int pages_in_use;

void forget_pages(PyObject *storage)
{
    for (int i = 0; pages_in_use && i < PAGES; i++)
        if (places[i].storage == storage) {
            places[i].storage = NULL;
            pages_in_use--;
        }
}

static char *kept_bytes(Storage *storage, npy_intp offset)
{
    for (int i = 0; pages_in_use && i < PAGES; i++)
        if (places[i].storage == (PyObject *)storage && places[i].number == offset / PAGE_BYTES)
            return contents[i] + offset % PAGE_BYTES;
    return NULL;
}

static bool is_in_one_page(npy_intp offset, npy_intp nbytes)
{
    return offset % PAGE_BYTES + nbytes <= PAGE_BYTES;
}

void mend_pages(Storage *storage, const Elements *written, const Cell *number)
{
    npy_intp itemsize = PyDataType_ELSIZE(written->dtype);
    Reach span = span_of_elements(written);
    bool is_one_number = number && is_in_one_page(span.low, itemsize);
    char *kept = is_one_number ? kept_bytes(storage, span.low) : NULL;
    if (kept) {
        memcpy(kept, number, itemsize);
        return;
    }
    for (int i = 0; pages_in_use && i < PAGES; i++)
        if (places[i].storage == (PyObject *)storage && places[i].number >= span.low / PAGE_BYTES &&
            places[i].number * PAGE_BYTES < span.high) {
            places[i].storage = NULL;
            pages_in_use--;
        }
}

static void keep(Storage *storage, npy_intp offset, const char *page)
{
    static unsigned taken;
    int i = 0;
    while (i < PAGES && places[i].storage)
        i++;
    pages_in_use += i < PAGES;
    i = i < PAGES ? i : (int)(taken++ % PAGES);
    places[i].storage = (PyObject *)storage;
    places[i].number = offset / PAGE_BYTES;
    memcpy(contents[i], page, PAGE_BYTES);
}

/* Fetch the page with some offset, and keep it unless a write has come meanwhile. */
static int fetch_page(Storage *storage, npy_intp offset, char *page)
{
    Launcher launcher;
    int status = begin_direct(storage->backend, &launcher);
    if (status != 1)
        return status;
    status = evaluate_storage(&launcher, storage);
    long long writes = PyLong_AsLongLong(storage->write_count);
    if ((status = end_direct(&launcher, status)) != 1)
        return status;
    npy_intp first = offset / PAGE_BYTES * PAGE_BYTES;
    npy_intp nbytes = (npy_intp)real_attribute(storage->buffer, names.nbytes) - first;
    if (nbytes <= 0)
        return PyErr_Occurred() ? -1 : 0;
    status = read_bytes(storage->backend, storage->buffer, first, Py_MIN(nbytes, PAGE_BYTES), page);
    if (status == 1 && PyLong_AsLongLong(storage->write_count) == writes &&
        !kept_bytes(storage, offset))
        keep(storage, offset, page);
    return status;
}

static int read_in_page(Storage *storage, npy_intp offset, npy_intp nbytes, char *into)
{
    char page[PAGE_BYTES], *kept = kept_bytes(storage, offset);
    int status = kept ? 1 : fetch_page(storage, offset, page);
    if (status == 1)
        memcpy(into, kept ? kept : page + offset % PAGE_BYTES, nbytes);
    return status;
}

int read_on_gpu(Array *array, const char *address, npy_intp nbytes, void *into)
{
    PyObject *origin = PyArray_BASE(geometry_of(array));
    if (!Py_IS_TYPE(array->storage, StorageType) || !origin || !PyArray_CheckExact(origin) ||
        !has_launcher(array->backend))
        return 0;
    Storage *storage = (Storage *)Py_NewRef(array->storage);
    npy_intp offset = address - PyArray_BYTES((PyArrayObject *)origin);
    int status = 1;
    for (npy_intp done = 0, count; status == 1 && done < nbytes; done += count) {
        count = Py_MIN(nbytes - done, PAGE_BYTES - (offset + done) % PAGE_BYTES);
        status = read_in_page(storage, offset + done, count, (char *)into + done);
    }
    Py_DECREF(storage);
    return status;
}

PyObject *element_on_gpu(Array *array, const char *address)
{
    PyArrayObject *view = geometry_of(array);
    Cell element;
    int type = PyArray_TYPE(view);
    int status =
        has_plain_numbers(view) ? read_on_gpu(array, address, itemsize_of(type), &element) : 0;
    return status == 1 ? scalar_from(&element, type) : status ? NULL : MISS;
}

/* The argument is an array with no axes. */
PyObject *try_scalar(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    PyArrayObject *view = count == 1 && is_ours(args[0]) ? geometry_of((Array *)args[0]) : NULL;
    return view ? element_on_gpu((Array *)args[0], PyArray_BYTES(view)) : MISS;
}
