/* Running the tape: as one compiled kernel, or until there is one, by NumPy's loops on blocks.
 * Nothing here runs Python code or lets go of the GIL, and no failure can lose a result. */
#include "tape.h"

#define BLOCK 512 /* The elements of each temporary, which then stay in the cache. */
#define MAX_PORTS (MAX_INPUTS + MAX_OPERATIONS)
#define SCRATCH_BYTES 65536
#define REMEMBERED_KERNELS 4096

/* What NumPy's loops take for one element of one operation, and for one call. */
#define SECONDS_PER_ELEMENT 0.3e-9
#define SECONDS_PER_CALL 20e-9

/* The tape with as few loops as its inputs allow. Its ports are the inputs, and then the results.
 */
typedef struct {
    int rank, port_count;
    npy_intp extents[MAX_AXES];
    char *data[MAX_PORTS];
    npy_intp strides[MAX_PORTS][MAX_AXES];
    int port_of[MAX_OPERATIONS]; /* It is -1 for a temporary. */
    bool is_needed[MAX_OPERATIONS];
} Loops;

/* The state of one kind of tape, in a bytearray. `core/tape.py` fills in the code. */
typedef struct {
    long long (*code)(const long long *frame, const long long *box, char *scratch, int (*)(void));
    double seconds;
    bool is_requested;
} Kernel;

static void merge_loops(Loops *loops)
{
    loops->rank = 0;
    for (int axis = 0; axis < tape.ndim; axis++) {
        npy_intp extent = tape.shape[axis];
        if (extent == 1 && (loops->rank || axis < tape.ndim - 1))
            continue;
        int outer = loops->rank - 1;
        bool continues = outer >= 0;
        for (int k = 0; continues && k < tape.input_count; k++)
            continues = loops->strides[k][outer] == tape.strides[k][axis] * extent;
        int loop = continues ? outer : loops->rank++;
        loops->extents[loop] = continues ? loops->extents[outer] * extent : extent;
        for (int k = 0; k < tape.input_count; k++)
            loops->strides[k][loop] = tape.strides[k][axis];
    }
}

static void find_ports(Loops *loops)
{
    int port = 0;
    for (; port < tape.input_count; port++)
        loops->data[port] = PyArray_BYTES(tape.inputs[port]);
    for (int i = 0; i < tape.length; i++) {
        Array *result = tape.operations[i].result;
        loops->is_needed[i] = result != NULL;
        loops->port_of[i] = result ? port++ : -1;
        if (result == NULL)
            continue;
        npy_intp stride = PyArray_ITEMSIZE((PyArrayObject *)result->view);
        loops->data[port - 1] = PyArray_BYTES((PyArrayObject *)result->view);
        for (int loop = loops->rank - 1; loop >= 0; stride *= loops->extents[loop--])
            loops->strides[port - 1][loop] = stride;
    }
    loops->port_count = port;
    for (int i = tape.length - 1; i >= 0; i--)
        for (int j = 0; loops->is_needed[i] && j < tape.operations[i].ufunc->nin; j++)
            if (tape.operations[i].args[j] < FIRST_INPUT)
                loops->is_needed[tape.operations[i].args[j]] = true;
}

static void interpret_block(const Loops *loops, char *const *starts, npy_intp count, int *errors)
{
    static double temporaries[MAX_OPERATIONS][BLOCK];
    for (int i = 0; i < tape.length; i++) {
        Operation *operation = &tape.operations[i];
        if (!loops->is_needed[i])
            continue;
        char *pointers[3];
        npy_intp steps[3];
        for (int j = 0; j <= operation->ufunc->nin; j++) {
            int arg = j < operation->ufunc->nin ? operation->args[j] : i;
            int port = arg == FIRST_SCALAR ? -1
                       : arg >= FIRST_INPUT ? arg - FIRST_INPUT
                                            : loops->port_of[arg];
            pointers[j] = port >= 0             ? starts[port]
                          : arg == FIRST_SCALAR ? operation->scalar.bytes
                                                : (char *)temporaries[arg];
            steps[j] = port >= 0             ? loops->strides[port][loops->rank - 1]
                       : arg == FIRST_SCALAR ? 0
                                             : itemsize_of(operation->loop.types[j]);
        }
        operation->loop.function(pointers, &count, steps, operation->loop.data);
        if (PyTypeNum_ISFLOAT(type_of(operation)))
            errors[i] |= PyUFunc_getfperr() & operation->warns;
    }
}

static void interpret(const Loops *loops, int *errors)
{
    int last = loops->rank - 1;
    npy_intp counters[MAX_AXES] = {0};
    PyUFunc_clearfperr();
    for (int loop = 0; loop >= 0;) {
        char *starts[MAX_PORTS];
        for (int port = 0; port < loops->port_count; port++) {
            starts[port] = loops->data[port];
            for (loop = 0; loop <= last; loop++)
                starts[port] += counters[loop] * loops->strides[port][loop];
        }
        interpret_block(loops, starts, Py_MIN(BLOCK, loops->extents[last] - counters[last]), errors);
        for (loop = last; loop >= 0; counters[loop--] = 0)
            if ((counters[loop] += loop == last ? BLOCK : 1) < loops->extents[loop])
                break;
    }
}

/* Describe all that the machine code depends on, which leaves out every size and address. */
static PyObject *signature_of(const Loops *loops)
{
    npy_intp words[3 + MAX_INPUTS * 3 + MAX_OPERATIONS * 6], *word = words;
    *word++ = loops->rank;
    *word++ = tape.input_count;
    for (int k = 0; k < tape.input_count; k++) {
        npy_intp moves = 0;
        for (int loop = 0; loop < loops->rank; loop++)
            moves |= (loops->strides[k][loop] != 0) << loop;
        *word++ = PyArray_TYPE(tape.inputs[k]);
        *word++ = moves;
        *word++ = loops->strides[k][loops->rank - 1] == PyArray_ITEMSIZE(tape.inputs[k]);
    }
    for (int i = 0; i < tape.length; i++) {
        const Operation *operation = &tape.operations[i];
        *word++ = (npy_intp)operation->ufunc;
        *word++ = (operation->loop.types - operation->ufunc->types) / operation->ufunc->nargs;
        *word++ = operation->args[0];
        *word++ = operation->args[operation->ufunc->nin - 1];
        *word++ = operation->result != NULL;
    }
    return PyBytes_FromStringAndSize((char *)words, (word - words) * sizeof *words);
}

/* Return a borrowed reference to the bytearray of a signature, or NULL if there is no room. */
static PyObject *state_for(PyObject *signature)
{
    PyObject *state = PyDict_GetItemWithError(linked.tape_kernels, signature);
    if (state || PyDict_GET_SIZE(linked.tape_kernels) >= REMEMBERED_KERNELS)
        return state;
    state = PyByteArray_FromStringAndSize((char *)&(Kernel){0}, sizeof(Kernel));
    bool is_kept = state && PyDict_SetItem(linked.tape_kernels, signature, state) == 0;
    Py_XDECREF(state);
    return is_kept ? state : NULL;
}

static int take_status(void) { return PyUFunc_getfperr(); }

/* Lay out the arguments as `Frame` in jit/render/cpu/nest.py does. Return the errors that arose. */
static int launch(const Kernel *kernel, const Loops *loops)
{
    static long long frame[MAX_PORTS * (1 + 3 * MAX_AXES) + 2 * MAX_OPERATIONS + 2];
    static char scratch[SCRATCH_BYTES + 64];
    long long box[2 + 2 * MAX_AXES] = {0}, *word = frame;
    for (int port = 0; port < loops->port_count; port++)
        *word++ = (long long)(npy_intp)loops->data[port];
    for (int i = 0; i < tape.length; i++) {
        const Operation *operation = &tape.operations[i];
        if (operation->args[0] == FIRST_SCALAR ||
            operation->args[operation->ufunc->nin - 1] == FIRST_SCALAR) {
            memcpy(word, &operation->scalar, sizeof(Cell));
            word += sizeof(Cell) / sizeof *word;
        }
    }
    *word++ = 0; /* The results are not streamed past the cache. */
    *word++ = 0; /* No row is cached. */
    for (int port = 0; port < loops->port_count; port++)
        for (int loop = 0; loop < loops->rank; loop++, word += 3)
            word[0] = loops->strides[port][loop]; /* Its shift and period are never read. */
    for (int loop = 0; loop < loops->rank; loop++)
        box[2 + loops->rank + loop] = loops->extents[loop];
    PyUFunc_clearfperr();
    int errors = (int)kernel->code(frame, box, scratch + (-(npy_uintp)scratch & 63), take_status);
    return errors | PyUFunc_getfperr();
}

static double seconds_in_limits(PyObject *name)
{
    PyObject *value = PyDict_GetItemWithError(PyModule_GetDict(linked.limits), name);
    return value ? PyFloat_AsDouble(value) : 0;
}

/* Count the time that the loops take, and tell once when it has reached that of compiling. */
static bool repays_compiling(Kernel *kernel, const Loops *loops)
{
    static double total;
    double size = (double)product_of(loops->extents, loops->rank);
    double calls = size / (double)Py_MIN(loops->extents[loops->rank - 1], BLOCK);
    double seconds = tape.length * (size * SECONDS_PER_ELEMENT + calls * SECONDS_PER_CALL);
    total += seconds;
    kernel->seconds += seconds;
    if (kernel->is_requested || kernel->seconds < seconds_in_limits(names.COMPILE_SECONDS) ||
        total < seconds_in_limits(names.LOAD_LLVM_SECONDS))
        return false;
    return kernel->is_requested = true;
}

PyObject *replay(int *errors)
{
    static Loops loops;
    merge_loops(&loops);
    find_ports(&loops);
    int warns = 0;
    for (int i = 0; i < tape.length; i++)
        warns |= tape.operations[i].warns;
    /* One operation alone has nothing to gain from a kernel. */
    PyObject *signature = tape.length > 1 ? signature_of(&loops) : NULL;
    PyObject *state = signature ? state_for(signature) : NULL;
    Kernel *kernel = state ? (Kernel *)PyByteArray_AS_STRING(state) : NULL;
    /* Only the loops can tell which operation an error comes from. */
    if (!kernel || !kernel->code || launch(kernel, &loops) & warns)
        interpret(&loops, errors);
    if (!kernel || kernel->code || !repays_compiling(kernel, &loops))
        Py_CLEAR(signature);
    PyErr_Clear();
    return signature;
}
