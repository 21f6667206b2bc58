/* Who owns the memory of the arrays in compiled code. That code counts no references: a block is
 * freed when no variable is found to refer to it, between two statements. */
#include "looping.h"

#define ALIGNMENT 64
#define SIZE_CLASSES 48
#define SMALL (1 << 24)           /* The product of two such numbers is a size that can be tried. */
#define MOST_DEBT (1 << 14)       /* Blocks are used again while they are still in the cache. */
#define MOST_KEPT_BYTES (1 << 25) /* So much may stay in the free lists between runs. */
#define FIRST_LARGE_CLASS 10      /* Its blocks have half a megabyte. */

static Block *free_blocks[SIZE_CLASSES];
static Word free_bytes;

static Word bytes_of_class(int size_class) { return (Word)(8 * ALIGNMENT) << size_class; }

static PyDataMemAllocator *numpys_allocator(void)
{
    PyDataMem_Handler *handler = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    return &handler->allocator;
}

static Block *new_block(int size_class)
{
    bool is_large = size_class >= FIRST_LARGE_CLASS;
    Word nbytes = bytes_of_class(size_class);
    Block *block = malloc(sizeof *block + (is_large ? 0 : ALIGNMENT + nbytes));
    if (block == NULL)
        return NULL;
    char *start = (char *)(block + 1);
    block->size_class = size_class;
    block->is_given_away = false;
    block->data = is_large ? numpys_allocator()->malloc(numpys_allocator()->ctx, nbytes)
                           : start + (-(npy_uintp)start & (ALIGNMENT - 1));
    if (block->data)
        return block;
    free(block);
    return NULL;
}

static void free_block(Block *block)
{
    if (block && block->size_class >= FIRST_LARGE_CLASS && !block->is_given_away)
        numpys_allocator()->free(numpys_allocator()->ctx, block->data,
                                 bytes_of_class(block->size_class));
    free(block);
}

static inline Block *take_block(Word nbytes)
{
    int size_class = 0;
    while (bytes_of_class(size_class) < nbytes)
        size_class++;
    Block *block = free_blocks[size_class];
    if (block == NULL)
        return new_block(size_class);
    free_blocks[size_class] = block->next;
    free_bytes -= bytes_of_class(size_class);
    return block;
}

static void give_back(Block *block)
{
    if (block->is_given_away) {
        free_block(block);
        return;
    }
    block->next = free_blocks[block->size_class];
    free_blocks[block->size_class] = block;
    free_bytes += bytes_of_class(block->size_class);
}

PyObject *ndarray_for(Block *block, const Region *region)
{
    int type = element_type(&block->array);
    Word nbytes = product_of(region->shape, region->ndim) * itemsize_of(type);
    bool takes_over =
        block->size_class >= FIRST_LARGE_CLASS && 2 * nbytes > bytes_of_class(block->size_class);
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype_of(type)), region->ndim, region->shape,
        region->strides, takes_over ? block->data : NULL, takes_over ? NPY_ARRAY_WRITEABLE : 0,
        NULL);
    if (array && (block->is_given_away = takes_over)) {
        PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA);
        ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(PyDataMem_DefaultHandler);
    }
    return array;
}

/* Return the place of a new owner, which takes references of its own, or -1 for want of memory. */
Word add_owner(Run *run, PyObject *object, PyArrayObject *ndarray)
{
    Word place = run->vacancy - 1;
    if (place >= 0) {
        run->vacancy = run->owners[place].next_vacancy;
    } else {
        if (run->owner_count == run->owner_capacity) {
            Word capacity = 2 * run->owner_capacity + 16;
            Owner *owners = PyMem_Realloc(run->owners, capacity * sizeof *owners);
            if (owners == NULL)
                return -1;
            run->owners = owners;
            run->owner_capacity = capacity;
        }
        place = run->owner_count++;
    }
    run->owners[place] = (Owner){Py_XNewRef(object), (PyArrayObject *)Py_XNewRef(ndarray)};
    return place;
}

/* Give memory to a view that has its flags, type and extents. `order` lists its axes from the
 * innermost, and NULL means C's order. */
bool allocate(Run *run, View *array, const int *order)
{
    int ndim = ndim_of(array);
    Word stride = element_bytes(array), is_empty = false;
    for (int loop = 0; loop < ndim; loop++) {
        int axis = order ? order[loop] : ndim - 1 - loop;
        Word extent = array->axes[axis].extent;
        bool is_small = (npy_uint64)(extent | stride) < SMALL;
        if (!is_small && (extent < 0 || extent > bytes_of_class(SIZE_CLASSES - 1) / stride))
            return false;
        array->axes[axis].stride = stride;
        stride *= Py_MAX(extent, 1);
        is_empty |= extent == 0;
    }
    for (int axis = 0; is_empty && axis < ndim; axis++)
        array->axes[axis].stride = 0; /* NumPy does the same. */
    Block *block = take_block(is_empty ? 0 : stride);
    Word place = block ? add_owner(run, NULL, NULL) : -1;
    if (place < 0) {
        free_block(block);
        return false;
    }
    array->owner = (array->owner & WRAPPER_FLAGS) | place << OWNER_SHIFT;
    array->data = block->data;
    copy_view(&block->array, array);
    run->owners[place].block = block;
    run->debt += bytes_of_class(block->size_class);
    return true;
}

/* Give a block's elements to the array that stands for it, if it has been boxed. */
void copy_out(Owner *owner)
{
    if (owner->block && owner->ndarray && !owner->block->is_given_away)
        memcpy(PyArray_DATA(owner->ndarray), owner->block->data, PyArray_NBYTES(owner->ndarray));
}

void collect(Run *run, const Word *frame)
{
    for (const Word *root = run->roots; root < run->roots + 3 * run->root_count; root += 3)
        if (frame[root[0]] == root[1])
            run->owners[frame[root[2]] >> OWNER_SHIFT].is_marked = true;
    for (Word place = 0; place < run->owner_count; place++) {
        Owner *owner = &run->owners[place];
        if (owner->block && !owner->is_marked) {
            copy_out(owner);
            give_back(owner->block);
            Py_XDECREF(owner->ndarray);
            Py_XDECREF(owner->object);
            *owner = (Owner){.next_vacancy = run->vacancy};
            run->vacancy = place + 1;
        }
        owner->is_marked = false;
    }
    run->debt = -MOST_DEBT;
}

void release_owners(Run *run)
{
    Py_XDECREF(run->views);
    for (Owner *owner = run->owners; owner < run->owners + run->owner_count; owner++) {
        if (owner->block)
            give_back(owner->block);
        Py_XDECREF(owner->ndarray);
        Py_XDECREF(owner->object);
    }
    PyMem_Free(run->owners);
    for (int size_class = SIZE_CLASSES - 1; free_bytes > MOST_KEPT_BYTES; size_class--)
        while (free_blocks[size_class])
            free_block(take_block(bytes_of_class(size_class)));
}
