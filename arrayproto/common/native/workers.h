/* Threads that help with a kernel. They run no Python code, and never need the GIL. */
#ifndef ARRAYPROTO_WORKERS_H
#define ARRAYPROTO_WORKERS_H

#include "native.h"
#include <fenv.h>
#include <stdatomic.h>

#define CACHE_LINE 64
#define MAX_THREADS 256
#define SCRATCH_BYTES (1 << 18)

/* Waking a thread takes as long as a small kernel, so it stays awake for the next one of a loop. */
#define AWAKE_SECONDS 2e-4

/* Work that its caller can finish alone, so that it never waits for a helper to wake up. */
typedef struct Team {
    /* Each helper calls this with its number, from one up, and aligned memory of its own. */
    void (*work)(struct Team *team, int member, char *scratch);
    fenv_t environment; /* The helpers round and flush as the caller does. */
    int helpers, invited;
    atomic_int finished;
} Team;

/* Offer the work to `helpers` threads, if they can be started and are free. This needs the GIL. */
void invite(Team *team, Py_ssize_t helpers);

/* Withdraw the offer, and wait for those that have taken it. */
void dismiss(Team *team);

#define MOST_PIECES 64

/* `scratch` is a helper's own memory, and NULL on the caller's thread. */
typedef void PieceWork(void *context, int piece, char *scratch);

/* Do each piece once. A thread always begins with the same ones, whose data stays in its cache, and
 * then takes any that are left. This needs the GIL, and with `releases_gil` lets go of it. */
void share_out(PieceWork *work, void *context, int pieces, int threads, bool releases_gil);

/* Return how many threads repay sharing `size` elements of an array of middle size. */
int threads_for_size(PyObject *backend, double size);

/* Do as `share_out` does with a thread for each piece, if work that takes `seconds` repays waking
 * them. That is also so if it closely follows other such work, as in a loop. */
void share_briefly(PieceWork *work, void *context, int pieces, double seconds, bool releases_gil);

double clock_seconds(void);
PyObject *forget_workers(PyObject *module, PyObject *unused);

static inline char *cache_aligned(char *memory)
{
    return memory + (-(npy_uintp)memory & (CACHE_LINE - 1));
}

#endif
