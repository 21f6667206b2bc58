/* One stay in a compiled loop: load the variables, run, and store those that have changed. */
#include "../storage.h"
#include "looping.h"

#define MOST_OBJECTS 64

typedef Word Code(Word *frame, Run *run, const Word *links, Word start, Word root);

/* The fields of a `Binding`, and of an `Image`. */
enum { PLACE, PARENT, KEY, OBJECT_NUMBER, TAG_AT, IS_ASSIGNED, IS_WRITTEN, ALTERNATIVES };
enum { LINKS, FRAME_WORDS, BINDINGS, ROOTS, SHARING };

typedef struct {
    Run run;
    PyObject *bindings, *cells;
    PyObject *objects[MOST_OBJECTS]; /* The first is the loop's own globals. No two are the same. */
    Word object_count;
    Word *frame, *before;
} Stay;

static Word field(PyObject *record, int position)
{
    return PyLong_AsLongLong(PyTuple_GET_ITEM(record, position));
}

static PyObject *parent_of(Stay *stay, PyObject *binding)
{
    return field(binding, PLACE) == IN_CELL ? stay->cells : stay->objects[field(binding, PARENT)];
}

static void bind_object(Stay *stay, Word number, PyObject *value)
{
    if (!is_result(value) || value == Py_None || kind_of_number(value) >= 0 ||
        PyArray_Check(value) || is_ours(value))
        return;
    for (Word other = 0; other < stay->object_count; other++)
        if (stay->objects[other] == value)
            return;
    stay->objects[number] = Py_NewRef(value);
    stay->object_count = Py_MAX(stay->object_count, number + 1);
}

/* Bit n of the mask allows tag n. Tag 0 is for any value, which the code then never reads. */
static int load_variable(Stay *stay, PyObject *binding, PyObject *value, Word mask)
{
    PyObject *alternatives = PyTuple_GET_ITEM(binding, ALTERNATIVES);
    bool writes = PyTuple_GET_ITEM(binding, IS_WRITTEN) == Py_True;
    if (value == MISS)
        return mask & 1 && PyTuple_GET_ITEM(binding, IS_ASSIGNED) == Py_False;
    for (Py_ssize_t tag = 1; tag <= PyTuple_GET_SIZE(alternatives); tag++) {
        if (!(mask >> tag & 1))
            continue;
        PyObject *alternative = PyTuple_GET_ITEM(alternatives, tag - 1);
        PyObject *type = PyTuple_GET_ITEM(alternative, 2);
        Word *words = stay->frame + field(alternative, 0);
        int status = unbox(&stay->run, value, type, stay->objects, writes, &words);
        if (status) {
            stay->frame[field(binding, TAG_AT)] = tag;
            return status;
        }
    }
    return mask & 1;
}

/* Return None, or the number and the values of a variable that does not fit, or NULL. */
static PyObject *load(Stay *stay, const Word *masks)
{
    Py_ssize_t count = PyTuple_GET_SIZE(stay->bindings), fetched = 0;
    PyObject **values = PyMem_New(PyObject *, count), *outcome = NULL;
    if (values == NULL)
        return PyErr_NoMemory();
    for (; fetched < count && !PyErr_Occurred(); fetched++) {
        PyObject *binding = PyTuple_GET_ITEM(stay->bindings, fetched), *value = MISS;
        Word object_number = field(binding, OBJECT_NUMBER);
        if (masks[fetched] || object_number)
            value = fetch((int)field(binding, PLACE), parent_of(stay, binding),
                          PyTuple_GET_ITEM(binding, KEY),
                          masks[fetched] && PyTuple_GET_ITEM(binding, IS_ASSIGNED) == Py_True);
        if (object_number)
            bind_object(stay, object_number, value);
        values[fetched] = value;
    }
    int status = PyErr_Occurred() ? -1 : 1;
    for (Py_ssize_t i = 0; status == 1 && i < count; i++) {
        if (masks[i])
            status = load_variable(stay, PyTuple_GET_ITEM(stay->bindings, i), values[i], masks[i]);
        if (status == 0)
            outcome = Py_BuildValue("nO", i, is_result(values[i]) ? values[i] : Py_None);
    }
    while (fetched--)
        if (values[fetched] != MISS)
            Py_XDECREF(values[fetched]);
    PyMem_Free(values);
    return status == 1 ? Py_NewRef(Py_None) : outcome;
}

/* Return a variable's new value, `MISS` if it is now unbound, or NULL if it has not changed. */
static PyObject *changed_value(Stay *stay, PyObject *binding)
{
    Word at = field(binding, TAG_AT), tag = stay->frame[at];
    if (tag == 0 || PyTuple_GET_ITEM(binding, IS_ASSIGNED) != Py_True)
        return NULL;
    PyObject *alternative = PyTuple_GET_ITEM(PyTuple_GET_ITEM(binding, ALTERNATIVES), tag - 1);
    Word start = field(alternative, 0), nbytes = field(alternative, 1) * sizeof(Word);
    const Word *words = stay->frame + start;
    if (tag == stay->before[at] && !memcmp(words, stay->before + start, nbytes))
        return NULL;
    return box(&stay->run, PyTuple_GET_ITEM(alternative, 2), stay->objects, &words);
}

/* An assignment can run a finaliser, so all values are complete before the first. */
static int store(Stay *stay)
{
    Py_ssize_t count = PyTuple_GET_SIZE(stay->bindings);
    PyObject **values = PyMem_Calloc(count + 1, sizeof *values);
    int status = values ? 0 : (PyErr_NoMemory(), -1);
    for (Py_ssize_t i = 0; status == 0 && i < count; i++) {
        values[i] = changed_value(stay, PyTuple_GET_ITEM(stay->bindings, i));
        status = values[i] == NULL && PyErr_Occurred() ? -1 : 0;
    }
    for (Word place = 0; place < stay->run.owner_count; place++)
        copy_out(&stay->run.owners[place]);
    for (Py_ssize_t i = 0; values && i < count; i++) {
        PyObject *binding = PyTuple_GET_ITEM(stay->bindings, i);
        PyObject *value = values[i] == MISS ? NULL : values[i];
        if (values[i] && status == 0)
            status = assign((int)field(binding, PLACE), parent_of(stay, binding),
                            PyTuple_GET_ITEM(binding, KEY), value);
        Py_XDECREF(value);
    }
    PyMem_Free(values);
    return status;
}

/* Return 1, or 0 if underflow has to be reported, which compiled code cannot see, or else -1. */
static int read_settings(Run *run, PyObject *prototypes)
{
    int wanted, status = wanted_warnings(&wanted);
    if (status == 0) {
        run->may_raise = true;
        wanted = NPY_FPE_DIVIDEBYZERO | NPY_FPE_OVERFLOW | NPY_FPE_INVALID;
        status = comes_to(PyObject_CallNoArgs(linked.reports_underflow), Py_False);
    }
    PyObject *threads = status == 1 ? setting(names.threads) : NULL;
    if (threads == NULL)
        return status == 1 ? -1 : status;
    run->threads = PyNumber_AsSsize_t(threads, NULL);
    Py_DECREF(threads);
    run->wanted = wanted;
    run->exceptions = (wanted & NPY_FPE_DIVIDEBYZERO ? FE_DIVBYZERO : 0) |
                      (wanted & NPY_FPE_OVERFLOW ? FE_OVERFLOW : 0) |
                      (wanted & NPY_FPE_INVALID ? FE_INVALID : 0);
    run->large_size = (Word)limit_named(names.LAZY_SIZE);
    run->share_work = (Word)limit_named(names.SHARE_WORK);
    for (int is_explicit = 0; is_explicit < 2; is_explicit++) {
        PyObject *prototype = PyList_GET_ITEM(prototypes, is_explicit);
        if (prototype != Py_None)
            run->prototypes[WRAPPED + EXPLICIT * is_explicit] = (Array *)Py_NewRef(prototype);
    }
    return 1;
}

static PyObject *stay_in(Stay *stay, PyObject *image, PyObject *entry, PyObject *prototypes,
                         Code *code)
{
    Run *run = &stay->run;
    int status = read_settings(run, prototypes);
    if (status != 1)
        return status < 0 ? NULL : Py_BuildValue("iO", -1, Py_None);
    PyObject *misfit = load(stay, (const Word *)PyBytes_AS_STRING(PyTuple_GET_ITEM(entry, 2)));
    if (misfit != Py_None)
        return misfit;
    Py_DECREF(misfit);
    memcpy(stay->before, stay->frame, field(image, FRAME_WORDS) * sizeof(Word));
    flush_tape();
    if (fetestexcept(FE_DIVBYZERO | FE_OVERFLOW | FE_INVALID))
        feclearexcept(FE_ALL_EXCEPT);

    const Word *links = (const Word *)PyBytes_AS_STRING(PyTuple_GET_ITEM(image, LINKS));
    Word fuel = run->fuel, exit = code(stay->frame, run, links, field(entry, 0), field(entry, 1));
    status = store(stay);
    if (run->error)
        PyErr_Restore(Py_NewRef(Py_TYPE(run->error)), run->error,
                      PyException_GetTraceback(run->error));
    if (status < 0 || run->error)
        return NULL;
    return Py_BuildValue("LLO", (long long)exit, (long long)(fuel - run->fuel),
                         run->met_large ? Py_True : Py_False);
}

/* The arguments are an `Image`, an `Entry`, the cells, the globals, the two prototypes, the
 * address of the code, and its fuel. */
PyObject *run_loop(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 7)
        return PyErr_Format(PyExc_TypeError, "run_loop takes seven arguments");
    PyObject *image = args[0], *roots = PyTuple_GET_ITEM(image, ROOTS);
    Word words = field(image, FRAME_WORDS);
    Stay stay = {
        .run = {.roots = (const Word *)PyBytes_AS_STRING(roots),
                .root_count = PyBytes_GET_SIZE(roots) / (3 * sizeof(Word))},
        .bindings = PyTuple_GET_ITEM(image, BINDINGS),
        .cells = args[2],
        .objects = {Py_NewRef(args[3])},
        .object_count = 1,
        .frame = PyMem_Calloc(2 * words + 1, sizeof(Word)),
    };
    stay.before = stay.frame + words;
    stay.run.fuel = PyLong_AsLongLong(args[6]);
    stay.run.sharing = (Sharing *)PyByteArray_AS_STRING(PyTuple_GET_ITEM(image, SHARING));
    Code *code = (Code *)(npy_uintp)PyLong_AsSize_t(args[5]);
    PyObject *outcome =
        stay.frame ? stay_in(&stay, image, args[1], args[4], code) : PyErr_NoMemory();
    PyMem_Free(stay.frame);
    release_owners(&stay.run);
    for (Word number = 0; number < stay.object_count; number++)
        Py_XDECREF(stay.objects[number]);
    for (int flags = 0; flags <= WRAPPER_FLAGS; flags++)
        Py_XDECREF(stay.run.prototypes[flags]);
    return outcome;
}
