/* What the user's compiled loops run on. `frontend/loops` writes the code that calls it. */
#ifndef ARRAYPROTO_LOOPING_H
#define ARRAYPROTO_LOOPING_H

#include "../native.h"
#include <fenv.h>

typedef npy_int64 Word;

/* An array as compiled code holds it. Only `ndim` axes exist, so it is never copied whole. */
typedef struct {
    Word owner; /* It has the flags below, and from `OWNER_SHIFT` up, a place in `Run.owners`. */
    char *data;
    Word type_code; /* Its bytes are NumPy's number for the dtype, the item size, and `ndim`. */
    struct {
        Word extent, stride;
    } axes[MAX_AXES];
} View;

/* Joining the flags of operands gives those of their result, where an explicit device wins. */
enum { WRAPPED = 1, EXPLICIT = 2, WRAPPER_FLAGS = 3, READ_ONLY = 4, IS_VIEW = 8 };

/* Between the flags and the owner, a view in a variable has a serial number, for its identity. */
#define SERIAL_BITS 0xFFFFF0
#define OWNER_SHIFT 24

static inline int element_type(const View *view) { return view->type_code & 0xFF; }
static inline Word element_bytes(const View *view) { return view->type_code >> 8 & 0xFF; }
static inline int ndim_of(const View *view) { return (int)(view->type_code >> 16); }
static inline Word with_ndim(Word type_code, int ndim) { return (type_code & 0xFFFF) | ndim << 16; }
static inline Word words_in(const View *view) { return 3 + 2 * ndim_of(view); }

/* Compiled code passes the operands of a helper one after another, with the result first. */
static inline View *view_after(const View *view) { return (View *)((Word *)view + words_in(view)); }

static inline void copy_view(View *to, const View *from)
{
    memcpy(to, from, offsetof(View, axes));
    for (int axis = 0; axis < ndim_of(from); axis++)
        to->axes[axis] = from->axes[axis];
}

static inline Word elements_in(const View *view)
{
    Word size = 1;
    for (int axis = 0; axis < ndim_of(view); axis++)
        size *= view->axes[axis].extent;
    return size;
}

/* Memory for an array that compiled code has made. Python gets a copy, made at its end, or takes
 * over a large one. That has memory from NumPy's allocator, and a small one follows this header. */
typedef struct Block {
    struct Block *next;
    int size_class;
    bool is_given_away;
    char *data;
    View array;
} Block;

typedef struct {
    PyObject *object;       /* The user's array. A block has none until it is boxed. */
    PyArrayObject *ndarray; /* The same, or the one inside it. */
    Block *block;
    bool is_marked;
    Word next_vacancy;
} Owner;

/* How long a loop's statements have taken with and without threads. It starts as zeros. */
typedef struct {
    double paces[2];      /* These are seconds for a unit of work, by `is_alone`. */
    double seconds, work; /* These are from the present spell. */
    int sweeps, spells, doublings;
    bool is_alone;
} Sharing;

/* One stay in compiled code, which uses the first three fields itself. */
typedef struct {
    Word debt;      /* Once this is positive, it is time to `collect`. */
    Word wanted;    /* The floating-point errors to leave to the interpreter, as NumPy's bits. */
    Word fuel;      /* What is left of it on the way out. */
    int exceptions; /* The same errors, as C's bits. */
    bool may_raise; /* NumPy would raise an exception for one. */
    bool met_large; /* A statement was left to the graph's kernels. */
    bool holds_objects; /* Other threads could free what it has borrowed, so it keeps the GIL. */
    PyObject *error;    /* A signal handler has raised this inside a function that it called. */
    Sharing *sharing;
    Word large_size, threads, share_work;
    Array *prototypes[WRAPPER_FLAGS + 1];
    Owner *owners;
    Word owner_count, owner_capacity, vacancy;
    const Word *roots; /* For each array in the frame: the place of its tag, that tag, its own. */
    Word root_count;
    PyObject *views; /* It has those that have been boxed, so that two names get one object. */
} Run;

/* A helper returns the fuel that it has used, or this if the interpreter has to do the statement.
 * Nothing has then been changed that the statement reads. */
#define DECLINED (-1)

static inline bool has_error(const Run *run)
{
    return run->exceptions && fetestexcept(run->exceptions);
}

/* owners.c */

Word add_owner(Run *run, PyObject *object, PyArrayObject *ndarray);
bool allocate(Run *run, View *array, const int *order);
void collect(Run *run, const Word *frame);
PyObject *ndarray_for(Block *block, const Region *region);
void copy_out(Owner *owner);
void release_owners(Run *run);

/* sharing.c */

void note_sweep(Sharing *sharing, double seconds, Word work);

/* boxing.c */

int unbox(Run *run, PyObject *value, PyObject *type, PyObject **objects, bool writes, Word **words);
int unbox_item(Run *run, PyObject *value, PyObject *type, Word **words);
PyObject *box(Run *run, PyObject *type, PyObject **objects, const Word **words);
bool unbox_number(PyObject *value, int kind, void *cell);
PyObject *box_number(const void *cell, int kind);

/* lists.c */

Word list_length(PyObject *list);
Word list_get(Run *run, PyObject *list, Word index, PyObject *type, Word *words);
Word list_set(Run *run, PyObject *list, Word index, PyObject *type, const Word *words);
Word list_append(Run *run, PyObject *list, PyObject *type, const Word *words);

/* places.c */

/* This is `Place`. */
enum { IN_CELL, IN_NAMESPACE, IN_ATTRIBUTE, NAMESPACE_OF, OF_FUNCTION, DERIVED_FROM };

PyObject *fetch(int place, PyObject *parent, PyObject *key, bool is_assigned);
int assign(int place, PyObject *parent, PyObject *key, PyObject *value);
PyObject *fetch_variable(PyObject *module, PyObject *args);

/* frames.c */

extern const int reaches_frames;
PyObject *load_locals(PyObject *frame, PyObject *locals, Py_ssize_t count);
void store_locals(PyObject *frame, PyObject *locals, PyObject *cells);
PyObject *read_locals(PyObject *module, PyObject *args);
void blame(PyFrameObject *frame, int offset);
PyObject *blame_instruction(PyObject *module, PyObject *args);
PyObject *write_locals(PyObject *module, PyObject *args);

/* products.c */

Word multiply_vectors(Run *run, View *result, Word is_dot);
Word multiply_matrices(Run *run, View *result, Word is_dot);
Word find_extreme(Run *run, View *result, Word is_greatest);

/* ticks.c, entries.c, runs.c and helpers.c */

typedef struct {
    PyObject_HEAD
    PyObject *name, *state, *shortcut;
    double heat, threshold, pace, first_time, last_time;
    double fused_heat, fused_pace; /* These are the parts that the tape or the graph has taken. */
    double quickest, quickest_fused; /* These become the paces once a period has been timed. */
    double first_on_tape, last_on_tape, last_reading;
    Py_ssize_t ticks, misses;
    Py_ssize_t length; /* How many items its first run has, until another begins. */
    long long balance;
} LoopSite;

/* It stands for the iterator of a `for` loop. */
typedef struct {
    PyObject_HEAD
    LoopSite *site;
    PyObject *iterator, *sequences;
    Py_ssize_t position;
} Watcher;

PyObject *enter_loop(LoopSite *site, PyObject *frame, PyObject *watcher);
PyObject *may_enter_loops(PyObject *module, PyObject *unused);
PyObject *loop_helpers(PyObject *module, PyObject *unused);
PyObject *run_loop(PyObject *module, PyObject *const *args, Py_ssize_t count);
extern PyTypeObject LoopSiteType, WatcherType;

#endif
