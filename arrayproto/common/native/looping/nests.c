/* The loops over an operation's elements: their order, which is NumPy's, and their threads. */
#include "../workers.h"
#include "nests.h"

#define WORK_WITHOUT_GIL (1 << 22) /* Taking the GIL back can cost more than less work does. */
#define PIECE_GRAIN 64

/* Return 1 if all operands that move along both loops want them swapped, -1 if any does not. */
static int vote(const Nest *nest, int outer, int inner)
{
    int verdict = 0;
    for (int operand = 0; verdict >= 0 && operand < nest->count; operand++) {
        npy_intp a = nest->strides[outer][operand], b = nest->strides[inner][operand];
        if (a && b)
            verdict = Py_ABS(b) > Py_ABS(a) ? 1 : -1;
    }
    return verdict;
}

#define SWAP(type, a, b) \
    do { \
        type held = a; \
        a = b; \
        b = held; \
    } while (0)

/* Put the loops in the order of memory, and tell whether that differs from C's. */
bool sort_loops(Nest *nest)
{
    bool has_moved = false;
    for (int loop = 1; loop < nest->ndim; loop++) {
        int place = loop, verdict;
        for (int inner = loop - 1; inner >= 0 && (verdict = vote(nest, loop, inner)) >= 0; inner--)
            place = verdict ? inner : place;
        for (int at = loop; at > place; at--) {
            SWAP(int, nest->order[at], nest->order[at - 1]);
            SWAP(npy_intp, nest->extents[at], nest->extents[at - 1]);
            for (int operand = 0; operand < nest->count; operand++)
                SWAP(npy_intp, nest->strides[at][operand], nest->strides[at - 1][operand]);
            has_moved = true;
        }
    }
    return has_moved;
}

static bool continues(const Nest *nest, int outer, int inner)
{
    for (int operand = 0; operand < nest->count; operand++)
        if (nest->strides[outer][operand] != nest->extents[inner] * nest->strides[inner][operand])
            return false;
    return true;
}

/* Drop the loops that run once, and join those that step through memory as one. One is left. */
void merge_loops(Nest *nest)
{
    int kept = 0;
    for (int loop = 1; loop < nest->ndim; loop++) {
        if (nest->extents[loop] == 1)
            continue;
        if (nest->extents[kept] != 1 && continues(nest, loop, kept)) {
            nest->extents[kept] *= nest->extents[loop];
        } else if ((kept += nest->extents[kept] != 1) != loop) {
            nest->extents[kept] = nest->extents[loop];
            memcpy(nest->strides[kept], nest->strides[loop], nest->count * sizeof(npy_intp));
        }
    }
    nest->ndim = kept + 1;
}

/* Run the loops from `loop` inwards, the outermost of them over only some of its range. */
static int run_loops(const Routine *routine, const Nest *nest, int loop, char *const *origins,
                     npy_intp start, npy_intp stop)
{
    char *data[MOST_OPERANDS];
    for (int operand = 0; operand < nest->count; operand++)
        data[operand] = origins[operand] + start * nest->strides[loop][operand];
    if (loop <= (routine->traits & TAKES_ROWS)) {
        npy_intp counts[] = {loop ? nest->extents[0] : stop - start, loop ? stop - start : 1};
        return routine->function(routine->context, data, counts, nest->strides[0], routine->extra);
    }
    for (npy_intp index = start; index < stop; index++) {
        if (run_loops(routine, nest, loop - 1, data, 0, nest->extents[loop - 1]) < 0)
            return -1;
        for (int operand = 0; operand < nest->count; operand++)
            data[operand] += nest->strides[loop][operand];
    }
    return 0;
}

typedef struct {
    Team team;
    const Routine *routine;
    const Nest *nest;
    int pieces, exceptions;
    atomic_bool has_failed, is_claimed[MAX_THREADS];
} Job;

/* A thread starts with the same piece each time, which is then still in its cache. */
static void take_pieces(Team *team, int member, char *scratch)
{
    Job *job = (Job *)team;
    int loop = job->nest->ndim - 1;
    npy_intp extent = job->nest->extents[loop], grain = loop ? 1 : PIECE_GRAIN;
    npy_intp length = ((extent - 1) / job->pieces / grain + 1) * grain;
    for (int turn = 0; turn < job->pieces; turn++) {
        int piece = (member + turn) % job->pieces;
        npy_intp start = piece * length, stop = Py_MIN(start + length, extent);
        if (start < stop && !atomic_exchange(&job->is_claimed[piece], true) &&
            (run_loops(job->routine, job->nest, loop, job->nest->data, start, stop) < 0 ||
             (job->exceptions && fetestexcept(job->exceptions))))
            atomic_store(&job->has_failed, true);
    }
}

static Py_NO_INLINE bool run_shared(Run *run, const Routine *routine, Nest *nest, Word work)
{
    int outer = nest->ndim - 1;
    bool can_split = !(routine->traits & IN_SEQUENCE) && nest->strides[outer][nest->count - 1];
    Word most = can_split ? Py_MIN(Py_MIN(run->threads, MAX_THREADS), nest->extents[outer]) : 1;
    Job job = {.team.work = take_pieces, .routine = routine, .nest = nest};
    job.pieces = (int)Py_MAX(Py_MIN(most, work / run->share_work), 1);
    job.exceptions = routine->traits & SIGNALS ? run->exceptions : 0;
    invite(&job.team, job.pieces - 1);
    PyThreadState *state =
        work >= WORK_WITHOUT_GIL && !run->holds_objects ? PyEval_SaveThread() : NULL;
    take_pieces(&job.team, 0, NULL);
    dismiss(&job.team);
    if (state)
        PyEval_RestoreThread(state);
    return !atomic_load(&job.has_failed);
}

/* Some of NumPy's loops round differently when they run backwards, and with several axes or a
 * reversed target NumPy may copy the operands or turn them around first. The stride that it gives
 * one element varies too. */
static bool may_round_differently(const Routine *routine, const Nest *nest)
{
    if (routine->traits & HEEDS_STRIDES && size_of_nest(nest) == 1)
        return true;
    bool is_numpys = (routine->traits & (SIGNALS | TAKES_ROWS | PAIRWISE)) == SIGNALS;
    for (int loop = 0; is_numpys && loop < nest->ndim; loop++)
        for (int operand = nest->ndim > 1 ? 0 : nest->count - 1; operand < nest->count; operand++)
            if (nest->strides[loop][operand] < 0)
                return true;
    return false;
}

Word run_any_nest(Run *run, const Routine *routine, Nest *nest)
{
    Word size = size_of_nest(nest), work = size * cost_of(routine), traits = routine->traits;
    /* Some of NumPy's loops clear the status, which may hold an error from earlier arithmetic. */
    if (traits & SIGNALS && !(traits & TAKES_ROWS) && has_error(run))
        return DECLINED;
    if (size == 0)
        return FUEL_PER_CALL;
    if (may_round_differently(routine, nest))
        return DECLINED;
    merge_loops(nest);
    int outer = nest->ndim - 1;
    bool is_done;
    bool may_share = work >= 2 * run->share_work && !(traits & (MAY_RAISE | IN_SEQUENCE));
    bool is_timed = may_share && work < WORK_WITHOUT_GIL && run->threads > 1;
    double start = is_timed ? clock_seconds() : 0;
    if (is_timed ? !run->sharing->is_alone : work >= WORK_WITHOUT_GIL && !(traits & MAY_RAISE))
        is_done = run_shared(run, routine, nest, work);
    else
        is_done = run_loops(routine, nest, outer, nest->data, 0, nest->extents[outer]) == 0 &&
                  !(traits & SIGNALS && has_error(run));
    if (is_timed)
        note_sweep(run->sharing, clock_seconds() - start, work);
    if (traits & MAY_RAISE && PyErr_Occurred()) {
        PyErr_Clear();
        is_done = false;
    }
    return is_done ? FUEL_PER_CALL + work / WORK_PER_FUEL : DECLINED;
}
