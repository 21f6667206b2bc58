/* The direct path of a GPU, on which a statement reaches the driver with no Python in between.
 *
 * Unless a comment says otherwise, a function here returns 1 once it has done its work, -1 for an
 * error, and 0 for a miss. After a miss every array is whole, and the general path takes the call.
 */
#ifndef ARRAYPROTO_GPU_H
#define ARRAYPROTO_GPU_H

#include "../outlines.h"
#include "../record.h"

/* driver.c */

/* The fields of `Launcher` in core/direct.py. */
enum { GPU, ALLOCATE, FLAT_KERNELS, RECIPES, LEASES, DRIVER };

typedef struct {
    PyObject *backend, *fields;
    bool is_guest; /* The backend is auto-placed, and each buffer may have a `copy` on the GPU. */
} Launcher;

static inline PyObject *part_of(const Launcher *launcher, int field)
{
    return PyTuple_GET_ITEM(launcher->fields, field);
}

/* Tell whether a backend is a GPU's, and whether that holds or it has a guest's launcher. */
bool has_launcher(PyObject *backend);
bool may_launch(PyObject *backend);

bool is_only_on_gpu(PyObject *buffer);

/* Take the lock, at a time when no write waits and no evaluation is under way. Only a 1 needs the
 * end, which passes a status on. */
int begin_direct(PyObject *backend, Launcher *launcher);
int end_direct(Launcher *launcher, int status);

/* Python code may run a signal handler. These tell whether one has changed any graph. */
long long changes_so_far(void);
int note_change(void);

int is_lent(PyObject *buffer);

/* Return a borrowed reference to the GPU's own buffer for one of the backend's, or else NULL. */
PyObject *on_gpu(const Launcher *launcher, PyObject *buffer);

/* Find where such a one starts for kernels. It is a miss if another library can reach it. */
int start_of(const Launcher *launcher, PyObject *buffer, npy_int64 *start);
PyObject *new_buffer(const Launcher *launcher, npy_intp nbytes);

#define MAX_ARGUMENT_BYTES 4000 /* CUDA takes 4,096. */
#define MAX_PORTS 96

typedef struct {
    PyObject *kernel, *handle; /* The second is the first's address in the driver. */
    npy_intp grid[2], block, nbytes;
    char *argument;
    int buffer_count;
    PyObject *buffers[MAX_PORTS];
} Launch;

int launch(const Launcher *launcher, const Launch *launch);
int launch_graph(const Launcher *launcher, PyObject *handle);

/* Products of stacks, in cuBLAS's terms. The addresses are those of two operands and the result. */
typedef struct {
    bool is_double;
    int rows, columns, inner, count, is_transposed[2], line_steps[2];
    long long matrix_steps[2];
    npy_int64 addresses[3];
} Gemm;

/* `cublas` holds the addresses that runtime/gpu/cuda/driver.py packs. */
int start_gemm(const Launcher *launcher, PyObject *cublas, const Gemm *gemm);

/* Copy some of a buffer's bytes to main memory. This waits, so the lock should be free. */
int read_bytes(PyObject *backend, PyObject *buffer, npy_intp offset, npy_intp nbytes, char *into);

/* flat.c */

/* Where a flat kernel puts its values. */
typedef struct {
    PyObject *buffer;
    Elements elements;
} Target;

/* `run_flat` may also return these, and has then started nothing. With the first a thread would
 * read what another writes. The second follows a compile, which lets other code run. */
enum { OVERLAPS = 2, COMPILED };

int run_flat(const Launcher *launcher, Node *value, const Target *target);

/* With more than one part, a reduction's kernel stores a whole result for each. */
npy_intp parts_of(Node *reduction);

bool layout_of(Node *node, npy_intp *shape, Elements *elements);
Reach span_of_elements(const Elements *elements);

static inline bool is_elementwise(Node *node)
{
    return arity(node) <= MAX_ARITY &&
           (Py_IS_TYPE(node->op, &PyUFunc_Type) || node->op == linked.cast_op ||
            node->op == linked.where_op || node->op == linked.bitcast_op);
}

/* Such a node's loops run over its first argument, so it ends its kernel. */
static inline bool has_own_loops(Node *node)
{
    return node->op == linked.reduce_op || node->op == linked.scatter_op;
}

/* evaluation.c */

npy_intp size_of_node(Node *node);

/* Return a borrowed reference to the value behind a key of `pending.STORAGES`, if it is pending. */
Node *pending_value(PyObject *reference);

/* Tell whether a graph should surely run on the GPU. For a guest, all of its loads must be there,
 * and either one of them or `is_wanted_there` must rule out the CPU. */
bool belongs_on_gpu(PyObject *backend, Node *node, bool is_wanted_there);

/* Tell whether flat kernels can compute a node that is to be spread over so many elements. If so,
 * give buffers to all that they need whole. */
int prepare_for_flat(const Launcher *launcher, Node *node, npy_intp size, bool *is_flat);
int evaluate(const Launcher *launcher, Node *node);
int evaluate_storage(const Launcher *launcher, Storage *storage);
int fulfil(Node *node, PyObject *buffer);

/* recipes.c. The list holds the roots, and gains the rest of their graph. */

int run_recipe(const Launcher *launcher, PyObject *graph);

/* writes.c */

int write_directly(Array *target, const Region *region, Node *value);
int assign_directly(Array *target, const Region *region, PyObject *value);

/* pages.c */

/* An address is one in the array's phantom. The second returns a scalar, or MISS. */
int read_on_gpu(Array *array, const char *address, npy_intp nbytes, void *into);
PyObject *element_on_gpu(Array *array, const char *address);

void forget_pages(PyObject *storage);

/* Keep a storage's pages right after a write. `number` is NULL unless that was of one element. */
void mend_pages(Storage *storage, const Elements *written, const Cell *number);

/* reductions.c returns a result, or MISS. */

Deferral defer_sum, defer_max, defer_min, defer_mean, defer_any, defer_all, defer_dot;
PyObject *record_product(PyObject *left, PyObject *right);

/* products.c and gathers.c do too. */

PyObject *product_in_library(Array *left, PyObject *right);
PyObject *record_short_gather(Array *table, PyObject *key);

#endif
