/* The worker threads. Each has one place for an invitation, which it watches or sleeps on. */
#include "workers.h"
#include <time.h>

#ifdef _WIN32
#include <windows.h>
#define yield_processor SwitchToThread
#else
#include <sched.h>
#define yield_processor sched_yield
#endif

#define LOOKS_BETWEEN_YIELDS 1000

typedef struct {
    _Atomic(Team *) invitation; /* It is `&taken` while the thread works. */
    atomic_bool is_asleep;      /* Whoever clears it for the thread releases `alarm`. */
    PyThread_type_lock alarm;
    int member;
    atomic_int thread_id; /* It is the system's, once the thread has started, or else 0. */
    char scratch[SCRATCH_BYTES + CACHE_LINE];
} Worker;

static Worker *workers[MAX_THREADS - 1];
static int worker_count;
static Team taken;

double clock_seconds(void)
{
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

static int own_thread_id(void) { return (int)syscall(SYS_gettid); }

/* Linux often wakes a thread on the waker's own core, above all in a virtual machine, and takes
 * milliseconds to move it to an idle one. So it may use all of the caller's cores but that one. */
static void keep_off_this_core(Worker *worker)
{
    cpu_set_t cores;
    int id = atomic_load(&worker->thread_id), core = sched_getcpu();
    if (id && core >= 0 && sched_getaffinity(0, sizeof cores, &cores) == 0 &&
        CPU_COUNT(&cores) > worker->member) {
        CPU_CLR(core, &cores);
        sched_setaffinity(id, sizeof cores, &cores);
    }
}
#else
static int own_thread_id(void) { return 0; }
static void keep_off_this_core(Worker *worker) {}
#endif

static Team *look_for_work(Worker *worker)
{
    double start = clock_seconds(), waited;
    do {
        for (int looks = 0; looks < LOOKS_BETWEEN_YIELDS; looks++) {
            Team *team = atomic_load(&worker->invitation);
            if (team && atomic_compare_exchange_strong(&worker->invitation, &team, &taken))
                return team;
        }
        yield_processor();
        waited = clock_seconds() - start;
    } while (0 <= waited && waited < AWAKE_SECONDS);
    return NULL;
}

static void serve(void *pointer)
{
    Worker *worker = pointer;
    atomic_store(&worker->thread_id, own_thread_id());
    for (;;) {
        Team *team = look_for_work(worker);
        if (team) {
            fesetenv(&team->environment);
            team->work(team, worker->member, cache_aligned(worker->scratch));
            atomic_store(&worker->invitation, NULL);
            atomic_fetch_add(&team->finished, 1);
            continue;
        }
        atomic_store(&worker->is_asleep, true);
        if (!atomic_load(&worker->invitation) || !atomic_exchange(&worker->is_asleep, false))
            PyThread_acquire_lock(worker->alarm, WAIT_LOCK);
    }
}

static bool start_worker(void)
{
    Worker *worker = calloc(1, sizeof *worker);
    if (worker && (worker->alarm = PyThread_allocate_lock())) {
        worker->member = worker_count + 1;
        PyThread_acquire_lock(worker->alarm, WAIT_LOCK);
        if (PyThread_start_new_thread(serve, worker) != PYTHREAD_INVALID_THREAD_ID) {
            workers[worker_count++] = worker;
            return true;
        }
        PyThread_free_lock(worker->alarm);
    }
    free(worker);
    return false;
}

void invite(Team *team, Py_ssize_t helpers)
{
    while (worker_count < Py_MIN(helpers, MAX_THREADS - 1) && start_worker())
        ;
    team->helpers = (int)Py_MIN(helpers, worker_count);
    team->invited = 0;
    fegetenv(&team->environment);
    atomic_store(&team->finished, 0);
    for (int i = 0; i < team->helpers; i++) {
        Team *nobody = NULL;
        if (!atomic_compare_exchange_strong(&workers[i]->invitation, &nobody, team))
            continue;
        team->invited++;
        if (atomic_exchange(&workers[i]->is_asleep, false)) {
            keep_off_this_core(workers[i]);
            PyThread_release_lock(workers[i]->alarm);
        }
    }
}

void dismiss(Team *team)
{
    int accepted = team->invited;
    for (int i = 0; i < team->helpers; i++) {
        Team *ours = team;
        accepted -= atomic_compare_exchange_strong(&workers[i]->invitation, &ours, NULL);
    }
    for (unsigned looks = 1; atomic_load(&team->finished) < accepted; looks++)
        if (looks % LOOKS_BETWEEN_YIELDS == 0)
            yield_processor();
}

typedef struct {
    Team team;
    PieceWork *work;
    void *context;
    int count, threads;
    atomic_bool is_claimed[MOST_PIECES];
} Pieces;

static double latest_chance; /* This is when work that could be shared last ended. */

static void take_pieces(Team *team, int member, char *scratch)
{
    Pieces *pieces = (Pieces *)team;
    for (int turn = 0; turn < pieces->count; turn++) {
        int piece = (member * pieces->count / pieces->threads + turn) % pieces->count;
        if (!atomic_exchange(&pieces->is_claimed[piece], true))
            pieces->work(pieces->context, piece, scratch);
    }
}

void share_out(PieceWork *work, void *context, int count, int threads, bool releases_gil)
{
    Pieces pieces = {{take_pieces}, work, context, count, Py_MAX(Py_MIN(threads, count), 1)};
    if (pieces.threads > 1)
        invite(&pieces.team, pieces.threads - 1);
    PyThreadState *state = releases_gil ? PyEval_SaveThread() : NULL;
    take_pieces(&pieces.team, 0, NULL);
    dismiss(&pieces.team);
    if (state)
        PyEval_RestoreThread(state);
    if (count > 1)
        latest_chance = clock_seconds();
}

int threads_for_size(PyObject *backend, double size)
{
    double shares = size / limit_named(names.SHARE_SIZE);
    Py_ssize_t allowed = shares < 2 ? 1 : thread_count(backend);
    return (int)Py_MAX(Py_MIN(shares, Py_MIN(allowed, MOST_PIECES / 4)), 1);
}

void share_briefly(PieceWork *work, void *context, int pieces, double seconds, bool releases_gil)
{
    if (pieces == 1 && !releases_gil) {
        work(context, 0, NULL);
        return;
    }
    bool repays = seconds > AWAKE_SECONDS / 2 || clock_seconds() - latest_chance < AWAKE_SECONDS;
    share_out(work, context, pieces, repays ? pieces : 1, releases_gil);
}

/* The threads do not exist in the child of a fork. */
PyObject *forget_workers(PyObject *module, PyObject *unused)
{
    worker_count = 0;
    Py_RETURN_NONE;
}
