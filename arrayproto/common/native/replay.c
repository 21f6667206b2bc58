/* Running the tape: as one compiled kernel, or until there is one, by NumPy's loops on blocks.
 * Nothing here runs Python code or lets go of the GIL, and no failure can lose a result. */
#include "tape.h"
#include "workers.h"

#define BLOCK_BYTES 4096 /* Temporaries of this size stay in the cache. */
#define BLOCK (BLOCK_BYTES / 8)
#define LONG_ROW 128
#define TIMED_SIZE 2048 /* Reading the clock would add to the time of a smaller tape. */
#define MAX_PORTS (MAX_INPUTS + MAX_OPERATIONS + 1)
#define REMEMBERED_KERNELS 4096

/* What NumPy's loops take for one element of one operation, and for one call. */
#define SECONDS_PER_ELEMENT 0.3e-9
#define SECONDS_PER_CALL 20e-9
#define TRANSCENDENTAL_COST 16

/* A kernel saves a tape far less than it saves the graph, so LLVM is loaded that much later. */
#define LOADING_FACTOR 8

/* The tape with as few loops as it allows. Its ports are the inputs, the results and the store. */
typedef struct {
    int rank, port_count;
    npy_intp extents[MAX_AXES];
    char *data[MAX_PORTS];
    npy_intp strides[MAX_PORTS][MAX_AXES], target_strides[MAX_AXES];
    int port_of[MAX_OPERATIONS]; /* It is -1 for a temporary. */
    bool is_needed[MAX_OPERATIONS];
} Loops;

/* Some of NumPy's loops take operands that touch for overlapping ones, and then round otherwise. */
typedef char Temporary[BLOCK_BYTES + CACHE_LINE];
_Static_assert(MAX_OPERATIONS * sizeof(Temporary) <= SCRATCH_BYTES, "the temporaries fit");

double seconds_on_tape;

/* The state of one kind of tape, in a bytearray. `core/tape.py` fills in the code. */
typedef struct {
    long long (*code)(const long long *frame, const long long *box, char *scratch, int (*)(void));
    double seconds;
    bool is_requested;
} Kernel;

/* One run of the tape. The threads share it in pieces of one loop. */
typedef struct {
    Loops loops;
    const Kernel *kernel; /* It is NULL for NumPy's loops. */
    long long frame[MAX_PORTS * (1 + 3 * MAX_AXES) + 2 * MAX_ARITY * MAX_OPERATIONS + 2];
    int cut_loop, piece_count;
    atomic_int errors[MAX_OPERATIONS]; /* A kernel puts all of them in the first. */
} Run;

static void merge_loops(Loops *loops)
{
    const npy_intp *target = tape.store.array ? tape.store.region.strides : NULL;
    loops->rank = 0;
    for (int axis = 0; axis < tape.ndim; axis++) {
        npy_intp extent = tape.shape[axis];
        if (extent == 1 && (loops->rank || axis < tape.ndim - 1))
            continue;
        int outer = loops->rank - 1;
        bool continues =
            outer >= 0 && (!target || loops->target_strides[outer] == target[axis] * extent);
        for (int k = 0; continues && k < tape.input_count; k++)
            continues = loops->strides[k][outer] == tape.strides[k][axis] * extent;
        int loop = continues ? outer : loops->rank++;
        loops->extents[loop] = continues ? loops->extents[outer] * extent : extent;
        for (int k = 0; k < tape.input_count; k++)
            loops->strides[k][loop] = tape.strides[k][axis];
        if (target)
            loops->target_strides[loop] = target[axis];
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
    if (tape.store.array) {
        loops->data[port] = tape.store.region.data;
        memcpy(loops->strides[port], loops->target_strides, sizeof *loops->strides);
        if (tape.length && !loops->is_needed[tape.length - 1]) {
            loops->is_needed[tape.length - 1] = true;
            loops->port_of[tape.length - 1] = port;
        }
        port++;
    }
    loops->port_count = port;
    for (int i = tape.length - 1; i >= 0; i--)
        for (int j = 0; loops->is_needed[i] && j < tape.operations[i].arity; j++)
            if (tape.operations[i].args[j] < FIRST_INPUT)
                loops->is_needed[tape.operations[i].args[j]] = true;
}

static void add_errors(Run *run, int operation, int errors)
{
    if ((errors |= PyUFunc_getfperr()))
        atomic_fetch_or(&run->errors[operation], errors);
}

/* Taking the floating-point status is as slow as a short loop. */
static bool may_have_signalled(const Operation *operation)
{
    bool is_rounded = PyTypeNum_ISFLOAT(type_of(operation)) ||
                      (operation->op == linked.cast_op && PyTypeNum_ISFLOAT(operation->types[0]));
#ifdef HAS_SSE2
    /* Exact operations leave their errors in this register, which is quicker to read. */
    is_rounded = is_rounded &&
                 _mm_getcsr() & (_MM_EXCEPT_INVALID | _MM_EXCEPT_DIV_ZERO | _MM_EXCEPT_OVERFLOW);
#endif
    return !operation->is_exact || is_rounded;
}

static void interpret_block(Run *run, char *const *starts, npy_intp count, char *scratch)
{
    const Loops *loops = &run->loops;
    Temporary *temporaries = (void *)scratch;
    int last = loops->rank - 1;
    for (int i = 0; i < tape.length; i++) {
        Operation *operation = &tape.operations[i];
        if (!loops->is_needed[i])
            continue;
        char *pointers[MAX_ARITY + 1];
        npy_intp steps[MAX_ARITY + 1];
        for (int j = 0; j <= operation->arity; j++) {
            int arg = j < operation->arity ? operation->args[j] : i;
            int port = arg == FIRST_SCALAR ? -1
                       : arg >= FIRST_INPUT ? arg - FIRST_INPUT
                                            : loops->port_of[arg];
            pointers[j] = port >= 0             ? starts[port]
                          : arg == FIRST_SCALAR ? operation->scalars[j].bytes
                                                : temporaries[arg];
            steps[j] = port >= 0             ? loops->strides[port][last]
                       : arg == FIRST_SCALAR ? 0
                                             : itemsize_of(operation->types[j]);
        }
        operation->function(pointers, &count, steps, operation->data);
        if (tape.length > 1 && may_have_signalled(operation))
            add_errors(run, i, 0);
    }
    int to = loops->port_count - 1, from = tape.length ? loops->port_of[tape.length - 1] : 0;
    if (tape.store.array && from != to)
        copy_row(starts[to], loops->strides[to][last], starts[from], loops->strides[from][last],
                 count, PyArray_ITEMSIZE(tape.store.array));
}

static void interpret(Run *run, const long long *low, const long long *high, char *scratch)
{
    const Loops *loops = &run->loops;
    int last = loops->rank - 1;
    npy_intp counters[MAX_AXES], block = tape.length > 1 ? BLOCK : loops->extents[last];
    for (int i = 0; tape.length > 1 && i < tape.length; i++)
        block = Py_MIN(block, BLOCK_BYTES / itemsize_of(type_of(&tape.operations[i])));
    for (int loop = 0; loop <= last; loop++)
        counters[loop] = low[loop];
    for (int loop = 0; loop >= 0;) {
        char *starts[MAX_PORTS];
        for (int port = 0; port < loops->port_count; port++) {
            starts[port] = loops->data[port];
            for (loop = 0; loop <= last; loop++)
                starts[port] += counters[loop] * loops->strides[port][loop];
        }
        interpret_block(run, starts, Py_MIN(block, high[last] - counters[last]), scratch);
        for (loop = last; loop >= 0 && (counters[loop] += loop == last ? block : 1) >= high[loop];
             loop--)
            counters[loop] = low[loop];
    }
}

/* Describe all that the machine code depends on, which leaves out every size and address. */
static PyObject *signature_of(const Loops *loops)
{
    npy_intp words[4 + MAX_INPUTS * 3 + MAX_OPERATIONS * (4 + 2 * MAX_ARITY)], *word = words;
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
        *word++ = (npy_intp)operation->op;
        *word++ = type_of(operation);
        *word++ = operation->result != NULL;
        *word++ = operation->arity;
        for (int j = 0; j < operation->arity; j++) {
            *word++ = operation->args[j];
            *word++ = operation->types[j];
        }
    }
    PyArrayObject *target = tape.store.array;
    *word++ = target != NULL;
    *word++ = target && loops->strides[loops->port_count - 1][loops->rank - 1] ==
                            PyArray_ITEMSIZE(target);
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

/* Lay out the arguments as `Frame` in jit/render/cpu/nest.py does. */
static void fill_frame(long long *word, const Loops *loops)
{
    for (int port = 0; port < loops->port_count; port++)
        *word++ = (long long)(npy_intp)loops->data[port];
    for (const Operation *each = tape.operations; each < tape.operations + tape.length; each++)
        for (int j = 0; j < each->arity; j++)
            if (each->args[j] == FIRST_SCALAR) {
                memcpy(word, &each->scalars[j], sizeof(Cell));
                word += sizeof(Cell) / sizeof *word;
            }
    *word++ = 0; /* The results are not streamed past the cache. */
    *word++ = 0; /* No row is cached. */
    for (int port = 0; port < loops->port_count; port++)
        for (int loop = 0; loop < loops->rank; loop++, word += 3)
            word[0] = loops->strides[port][loop]; /* Its shift and period are never read. */
}

static void run_piece(void *context, int piece, char *scratch)
{
    static char callers_scratch[SCRATCH_BYTES + CACHE_LINE];
    Run *run = context;
    scratch = scratch ? scratch : cache_aligned(callers_scratch);
    const Loops *loops = &run->loops;
    long long box[2 + 2 * MAX_AXES] = {0}, *low = box + 2, *high = low + loops->rank;
    for (int loop = 0; loop < loops->rank; loop++)
        high[loop] = loops->extents[loop];
    npy_intp extent = high[run->cut_loop], grain = run->cut_loop == loops->rank - 1 ? 64 : 1;
    low[run->cut_loop] = extent * piece / run->piece_count / grain * grain;
    if (piece + 1 < run->piece_count)
        high[run->cut_loop] = extent * (piece + 1) / run->piece_count / grain * grain;
    if (low[run->cut_loop] == high[run->cut_loop])
        return;
    PyUFunc_clearfperr();
    if (run->kernel) {
        add_errors(run, 0, (int)run->kernel->code(run->frame, box, scratch, take_status));
        return;
    }
    interpret(run, low, high, scratch);
    if (tape.length == 1 && may_have_signalled(tape.operations))
        add_errors(run, 0, 0);
}

/* The number of operations does not count, or a light tape would pull the data of a heavy one into
 * one cache. An element with a line of the cache to itself counts as several. */
static int threads_for(const Loops *loops)
{
    bool is_sparse = false;
    for (int port = 0; port < loops->port_count; port++)
        is_sparse |= Py_ABS(loops->strides[port][loops->rank - 1]) >= CACHE_LINE;
    double size = (double)product_of(loops->extents, loops->rank);
    return threads_for_size(tape.backend, size * (is_sparse ? 4 : 1));
}

static double estimated_seconds(const Loops *loops)
{
    double cost = loops->port_count;
    for (int i = 0; i < tape.length; i++)
        cost += tape.operations[i].is_exact ? 1 : TRANSCENDENTAL_COST;
    return (double)product_of(loops->extents, loops->rank) * cost * SECONDS_PER_ELEMENT;
}

static void run_once(Run *run, const Kernel *kernel, int pieces)
{
    const Loops *loops = &run->loops;
    if ((run->kernel = kernel))
        fill_frame(run->frame, loops);
    for (int i = 0; i < tape.length; i++)
        atomic_store_explicit(&run->errors[i], 0, memory_order_relaxed);
    run->piece_count = pieces;
    run->cut_loop = 0;
    while (pieces > 1 && run->cut_loop < loops->rank - 1 &&
           loops->extents[run->cut_loop] < 4 * pieces)
        run->cut_loop++;
    share_briefly(run_piece, run, pieces, pieces > 1 ? estimated_seconds(loops) : 0, false);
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
    if (kernel->is_requested || kernel->seconds < limit_named(names.COMPILE_SECONDS))
        return false;
    bool has_llvm = PyDict_GetItemString(PyImport_GetModuleDict(), "llvmlite.binding");
    double loading = limit_named(names.LOAD_LLVM_SECONDS) * (has_llvm ? 1 : LOADING_FACTOR);
    return kernel->is_requested = total >= loading;
}

void replay(Outcome *outcome)
{
    static Run run;
    double start = product_of(tape.shape, tape.ndim) >= TIMED_SIZE ? clock_seconds() : 0;
    merge_loops(&run.loops);
    find_ports(&run.loops);
    int warns = 0, threads = threads_for(&run.loops);
    bool is_exact = true;
    for (int i = 0; i < tape.length; i++) {
        warns |= tape.operations[i].warns;
        is_exact &= tape.operations[i].is_exact;
    }
    /* One operation alone gains nothing from a kernel, unless it takes many calls of its loop. */
    bool has_short_rows = run.loops.extents[run.loops.rank - 1] < LONG_ROW;
    bool would_gain = tape.length > 1 || (tape.length == 1 && has_short_rows);
    PyObject *signature = is_exact && would_gain ? signature_of(&run.loops) : NULL;
    PyObject *state = signature ? state_for(signature) : NULL;
    Kernel *kernel = state ? (Kernel *)PyByteArray_AS_STRING(state) : NULL;
    run_once(&run, kernel && kernel->code ? kernel : NULL, threads);
    /* Only the loops can tell where an error comes from, provided that the inputs are intact. */
    if (run.kernel && (run.errors[0] & warns) && !(tape.store.array && tape.store.is_in_place))
        run_once(&run, NULL, threads);
    seconds_on_tape += start ? clock_seconds() - start : 0;
    outcome->are_errors_pooled = run.kernel != NULL;
    for (int i = 0; i < tape.length; i++)
        outcome->errors[i] = run.errors[run.kernel ? 0 : i];
    if (!kernel || kernel->code || !repays_compiling(kernel, &run.loops))
        Py_CLEAR(signature);
    outcome->request = signature;
    PyErr_Clear();
}
