/* Running a compiled step of a plan, as `CpuBackend.run` and `AutoBackend.run` do. */
#include "storage.h"
#include "workers.h"

#define JOB_WORDS 12 /* These are as in jit/render/llvm/driver.ll, for one kernel. */
#define STATUS 2
#define CHUNKS 4
#define MAX_FRAME_WORDS 1024
#define MAX_PLACES 96

typedef long long Word;
typedef Word (*Driver)(Word *words, char *scratch, Word allowance, Word waits);

typedef struct {
    Team team;
    Driver drive;
    Word *words, allowance; /* Each thread stops after this many chunks, or never if it is -1. */
    Py_ssize_t scratch_bytes, threads;
} Job;

static void help(Team *team, int member, char *scratch)
{
    Job *job = (Job *)team;
    char *larger =
        job->scratch_bytes > SCRATCH_BYTES ? malloc(job->scratch_bytes + CACHE_LINE) : NULL;
    if (larger || job->scratch_bytes <= SCRATCH_BYTES)
        job->drive(job->words, larger ? cache_aligned(larger) : scratch, job->allowance, 0);
    free(larger);
}

/* Signals are handled whenever the allowance is used up, at which time no thread is working. */
static int finish(Job *job)
{
    char *scratch = malloc(job->scratch_bytes + CACHE_LINE);
    int status = scratch ? 0 : -1;
    if (scratch == NULL)
        PyErr_NoMemory();
    job->team.work = help;
    for (bool is_done = false; status == 0 && !is_done;) {
        invite(&job->team, (Py_ssize_t)Py_MIN(job->threads, job->words[CHUNKS]) - 1);
        Py_BEGIN_ALLOW_THREADS
        is_done = job->drive(job->words, cache_aligned(scratch), job->allowance, 0);
        dismiss(&job->team);
        Py_END_ALLOW_THREADS
        status = is_done ? 0 : PyErr_CheckSignals();
    }
    free(scratch);
    return status;
}

PyObject *run_job(PyObject *module, PyObject *args)
{
    Job job;
    Word drive, words;
    if (!PyArg_ParseTuple(args, "LLnnL", &drive, &words, &job.scratch_bytes, &job.threads,
                          &job.allowance))
        return NULL;
    job.drive = (Driver)(npy_intp)drive;
    job.words = (Word *)(npy_intp)words;
    return finish(&job) < 0 ? NULL : Py_NewRef(Py_None);
}

/* The fields of `Recipe` in runtime/cpu/launch.py. */
enum { STARTS, SCALARS, FIXED_WORDS, JOB, HAZARDS, DRIVER, SCRATCH, ALLOWANCE, IS_LARGE };

/* Two operands overlap if the load starts more than `low` and less than `high` after the store. */
typedef struct {
    Word stored, loaded, low, high, may_coincide;
} Hazard;

typedef struct {
    PyObject *recipe, *arguments;
    bool is_auto_placed;
    Py_ssize_t place_count;
    PyObject *buffers[MAX_PLACES]; /* They are only compared. An index has none. */
    Word frame[MAX_FRAME_WORDS], *streams;
} Launch;

static PyObject *field(const Launch *launch, int number)
{
    return PyTuple_GET_ITEM(launch->recipe, number);
}
static Word word_in(const Launch *launch, int number)
{
    return PyLong_AsLongLong(field(launch, number));
}

/* Return 1 if an `AutoDevice`'s buffer has never been a candidate for another device, 0 or -1. */
static int stays_on_host(PyObject *buffer)
{
    int status = has_attribute(buffer, names.site, Py_None);
    return status == 1 ? has_attribute(buffer, names.account, Py_None) : status;
}

/* Add a buffer's address to a word. Return 1, 0 or -1. */
static int add_address(const Launch *launch, PyObject *buffer, Word *word)
{
    int status = launch->is_auto_placed ? stays_on_host(buffer) : 1;
    if (status != 1)
        return status;
    PyObject *host =
        launch->is_auto_placed ? PyObject_GetAttr(buffer, names.host) : Py_NewRef(buffer);
    if (host == Py_None)
        Py_SETREF(host, PyObject_CallMethodNoArgs(buffer, names.on_host));
    PyObject *address = host ? PyObject_GetAttr(host, names.address) : NULL;
    *word += address ? PyLong_AsLongLong(address) : 0;
    Py_XDECREF(host);
    Py_XDECREF(address);
    return address ? 1 : -1;
}

/* Do as `Launch.frame` does. Return 1, 0 or -1. */
static int fill_frame(Launch *launch)
{
    PyObject *starts = field(launch, STARTS), *scalars = field(launch, SCALARS);
    Py_ssize_t fixed_bytes = PyBytes_GET_SIZE(field(launch, FIXED_WORDS));
    launch->place_count = PyTuple_GET_SIZE(starts);
    if (launch->place_count > MAX_PLACES ||
        launch->place_count + 2 * PyTuple_GET_SIZE(scalars) + fixed_bytes / 8 >= MAX_FRAME_WORDS)
        return 0;
    Word *word = launch->frame;
    for (Py_ssize_t i = 0; i < launch->place_count; i++, word++) {
        PyObject *start = PyTuple_GET_ITEM(starts, i);
        PyObject *place = PyDict_GetItem(launch->arguments, PyTuple_GET_ITEM(start, 0));
        *word = PyLong_AsLongLong(PyTuple_GET_ITEM(start, 1));
        launch->buffers[i] = place ? PyTuple_GET_ITEM(place, 0) : NULL;
        if (place == NULL && PyLong_AsLong(PyTuple_GET_ITEM(start, 0)) >= 0)
            return 0;
        *word += place ? PyLong_AsLongLong(PyTuple_GET_ITEM(place, 1)) : 0;
        int status = place ? add_address(launch, launch->buffers[i], word) : 1;
        if (status != 1)
            return status;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(scalars); i++, word += 2) {
        PyObject *scalar = PyDict_GetItem(launch->arguments, PyTuple_GET_ITEM(scalars, i));
        int kind = scalar ? kind_of_number(scalar) : -1;
        if (kind < 0 || kind >= WEAK_INT || !PyArray_IsScalar(scalar, Generic))
            return 0;
        word[0] = word[1] = 0;
        PyArray_ScalarAsCtype(scalar, word);
    }
    launch->streams = word;
    *word = word_in(launch, IS_LARGE);
    memcpy(word + 1, PyBytes_AS_STRING(field(launch, FIXED_WORDS)), fixed_bytes);
    return PyErr_Occurred() ? -1 : 1;
}

/* Tell whether the stores can go straight to their targets, as when `overlap.halo` gives None. */
static bool can_store_directly(Launch *launch)
{
    const char *hazards = PyBytes_AS_STRING(field(launch, HAZARDS));
    for (Py_ssize_t at = 0; at < PyBytes_GET_SIZE(field(launch, HAZARDS)); at += sizeof(Hazard)) {
        Hazard hazard;
        memcpy(&hazard, hazards + at, sizeof hazard);
        Word distance = launch->frame[hazard.loaded] - launch->frame[hazard.stored];
        if (hazard.low < distance && distance < hazard.high && (distance || !hazard.may_coincide))
            return false;
        if (launch->buffers[hazard.loaded] == launch->buffers[hazard.stored])
            *launch->streams = 0;
    }
    return true;
}

/* Do as `written_on_host` does, for a buffer that has no copy and no account. Return 1, 0 or -1. */
static int note_results(const Launch *launch, PyObject *step)
{
    int status = 1;
    for (Py_ssize_t i = 0; status == 1 && i < launch->place_count; i++)
        status = launch->buffers[i] ? stays_on_host(launch->buffers[i]) : 1;
    PyObject *reasons = status == 1 ? PyObject_GetAttr(step, names.reasons) : NULL, *slot;
    for (Py_ssize_t at = 0; reasons && status == 1 && PyDict_Next(reasons, &at, &slot, NULL);) {
        PyObject *buffer = PyTuple_GET_ITEM(PyDict_GetItem(launch->arguments, slot), 0);
        status = PyObject_SetAttr(buffer, names.is_new, Py_False) < 0 ? -1 : 1;
    }
    Py_XDECREF(reasons);
    return PyErr_Occurred() ? -1 : status;
}

/* Return the `actions` of a batch that no signal handler has applied meanwhile, or else MISS. */
static PyObject *actions_if_unapplied(PyObject *overwrite)
{
    if (!Py_IS_TYPE(overwrite, (PyTypeObject *)linked.batch_type))
        return MISS;
    PyObject *actions = PyObject_GetAttr(overwrite, names.actions);
    if (actions == NULL || PyList_GET_SIZE(actions) == 0)
        return actions;
    Py_DECREF(actions);
    return MISS;
}

/* No signal is handled during an overwrite, and other threads wait for its claim. So nobody sees it
 * half done, and it only has to be marked as finished at the end. */
static PyObject *run(Launch *launch, Py_ssize_t threads, PyObject *overwrite)
{
    Word words[JOB_WORDS];
    memcpy(words, PyBytes_AS_STRING(field(launch, JOB)), sizeof words - sizeof *words);
    words[JOB_WORDS - 1] = (Word)(npy_intp)launch->frame;
    Job job = {
        .drive = (Driver)(npy_intp)word_in(launch, DRIVER), .words = words, .threads = threads};
    job.scratch_bytes = (Py_ssize_t)word_in(launch, SCRATCH);
    job.allowance = overwrite == Py_None ? word_in(launch, ALLOWANCE) : -1;
    PyObject *actions = overwrite == Py_None ? Py_NewRef(Py_None) : actions_if_unapplied(overwrite);
    if (!is_result(actions))
        return actions;
    PyObject *levels = leave_lock();
    int status = finish(&job);
    if (levels)
        return_to_lock(levels);
    if (status == 0 && actions != Py_None)
        status = PyList_Append(actions, linked.finished);
    Py_DECREF(actions);
    return status < 0 ? NULL : PyLong_FromLongLong(words[STATUS]);
}

static PyObject *run_recipe(Launch *launch, PyObject *backend, PyObject *step, PyObject *overwrite)
{
    Py_ssize_t threads = thread_count(backend);
    int status = threads < 0 ? -1 : fill_frame(launch);
    if (status == 1 && overwrite != Py_None)
        status = can_store_directly(launch);
    if (status == 1 && launch->is_auto_placed)
        status = note_results(launch, step);
    return status == 1 ? run(launch, threads, overwrite) : status ? NULL : MISS;
}

/* `data` has, for `AutoBackend`, the key under which a step is being timed, and otherwise None. The
 * arguments are the backend, a step, its arguments, and an overwrite or None. */
PyObject *try_step(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 4 || count_of(keys) || !PyDict_CheckExact(args[2]) || is_profiled())
        return MISS;
    Launch launch;
    launch.arguments = args[2];
    launch.is_auto_placed = PyTuple_GET_ITEM(data, 0) != Py_None;
    PyObject *prepared = PyObject_GetAttr(args[1], names.prepared);
    PyObject *generator = prepared ? PyObject_GetAttr(args[0], names.generator) : NULL;
    launch.recipe = generator ? Py_XNewRef(PyDict_GetItem(prepared, generator)) : NULL;
    PyObject *result = generator ? MISS : NULL;
    if (launch.recipe && launch.recipe != Py_None &&
        !(launch.is_auto_placed && PyDict_GetItem(prepared, PyTuple_GET_ITEM(data, 0))))
        result = run_recipe(&launch, args[0], args[1], args[3]);
    Py_XDECREF(launch.recipe);
    Py_XDECREF(generator);
    Py_XDECREF(prepared);
    return result;
}
