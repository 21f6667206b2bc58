/* Starting all the kernels of a warm plan. runtime/gpu/recipes.py says what a recipe holds. */
#include "gpu.h"

#define ALIGNMENT 16

/* The fields of `Recipe` and of `Call`. */
enum { ARGUMENTS, CALLS, SIZES, RECEIVERS, COMPUTED_NODES, REPLAYS, IS_LARGE };
enum { KERNEL, HANDLE, GRID_X, GRID_Y, BLOCK, FIRST_BYTE, NBYTES, PATCHES };

/* Something to add to the word at a byte of a call's argument: the place or the value of the node
 * at a position in the graph, or with `source` below zero, the start of result `~source`. */
typedef struct {
    npy_int64 byte, source;
} Patch;

typedef struct {
    const Launcher *launcher;
    PyObject *recipe, *graph, *results, *arguments;
} Run;

static npy_intp number_in(PyObject *tuple, Py_ssize_t position)
{
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, position));
}

static Node *node_at(const Run *run, npy_intp position)
{
    return (Node *)PyList_GET_ITEM(run->graph, position);
}

/* The tilings depend on how the operands are aligned, so that is part of a recipe's key. */
static PyObject *key_for(const Launcher *launcher, PyObject *graph)
{
    Key key;
    int status = outline_graph(graph, &key);
    for (Py_ssize_t i = 0; status == 1 && i < PyList_GET_SIZE(graph); i++) {
        Node *node = (Node *)PyList_GET_ITEM(graph, i), *base = data_of(node);
        npy_int64 start;
        if (base && (status = start_of(launcher, on_gpu(launcher, base->buffer), &start)) == 1)
            put_number(&key, (start + PyLong_AsSsize_t(offset_of(node))) % ALIGNMENT);
    }
    return status == 1 ? finished_key(&key) : status ? NULL : MISS;
}

/* Return the recipe for some roots, or None or MISS. The list gains the rest of their graph. */
static PyObject *recipe_for(const Launcher *launcher, PyObject *graph)
{
    Py_ssize_t root_count = PyList_GET_SIZE(graph);
    for (int attempt = 0; attempt < 3; attempt++) {
        for (Py_ssize_t i = 0; i < root_count; i++)
            if (data_of((Node *)PyList_GET_ITEM(graph, i)))
                return MISS;
        PyObject *key = key_for(launcher, graph), *done = NULL;
        if (!is_result(key))
            return key;
        PyObject *recipe = Py_XNewRef(PyDict_GetItem(part_of(launcher, RECIPES), key));
        if (recipe == NULL && PyList_SetSlice(graph, root_count, PY_SSIZE_T_MAX, NULL) == 0)
            done = PyObject_CallFunctionObjArgs(linked.write_recipe, launcher->fields, key, graph,
                                                NULL);
        Py_DECREF(key);
        if (done == NULL)
            return recipe;
        Py_DECREF(done);
    }
    return MISS;
}

static int allocate_results(Run *run)
{
    PyObject *sizes = PyTuple_GET_ITEM(run->recipe, SIZES);
    if ((run->results = PyList_New(0)) == NULL)
        return -1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sizes); i++) {
        PyObject *buffer = new_buffer(run->launcher, number_in(sizes, i));
        if (!is_result(buffer))
            return buffer ? 0 : -1;
        int status = PyList_Append(run->results, buffer);
        Py_DECREF(buffer);
        if (status < 0)
            return -1;
    }
    return 1;
}

/* Describe a call, and with `patches_words`, also put its addresses and scalars in. */
static int describe_call(const Run *run, PyObject *call, bool patches_words, Launch *launch)
{
    launch->kernel = PyTuple_GET_ITEM(call, KERNEL);
    launch->handle = PyTuple_GET_ITEM(call, HANDLE);
    launch->grid[0] = number_in(call, GRID_X);
    launch->grid[1] = number_in(call, GRID_Y);
    launch->block = number_in(call, BLOCK);
    launch->argument = PyBytes_AS_STRING(run->arguments) + number_in(call, FIRST_BYTE);
    launch->nbytes = number_in(call, NBYTES);
    launch->buffer_count = 0;
    PyObject *patches = PyTuple_GET_ITEM(call, PATCHES);
    for (Py_ssize_t at = 0; at < PyBytes_GET_SIZE(patches); at += sizeof(Patch)) {
        Patch patch;
        memcpy(&patch, PyBytes_AS_STRING(patches) + at, sizeof patch);
        npy_int64 *word = (npy_int64 *)(launch->argument + patch.byte), start;
        Node *node = patch.source < 0 ? NULL : node_at(run, (npy_intp)patch.source);
        if (node && node->op == linked.scalar_op) {
            if (patches_words)
                PyArray_ScalarAsCtype(node->param, word);
            continue;
        }
        if (launch->buffer_count == MAX_PORTS)
            return 0;
        PyObject *buffer =
            node ? data_of(node)->buffer : PyList_GET_ITEM(run->results, ~patch.source);
        buffer = launch->buffers[launch->buffer_count++] = on_gpu(run->launcher, buffer);
        int status = patches_words || !buffer ? start_of(run->launcher, buffer, &start) : 1;
        if (status != 1)
            return status;
        if (patches_words)
            *word += start + (node ? PyLong_AsSsize_t(offset_of(node)) : 0);
    }
    return 1;
}

/* Start a CUDA graph that has been made for just these arguments, if there is one. */
static int replay(const Run *run)
{
    PyObject *replays = PyTuple_GET_ITEM(run->recipe, REPLAYS);
    PyObject *found = replays == Py_None ? NULL : PyDict_GetItem(replays, run->arguments);
    if (found == NULL || !PyTuple_Check(found))
        return 0;
    Py_INCREF(found);
    int status = launch_graph(run->launcher, PyTuple_GET_ITEM(found, 0));
    Py_DECREF(found);
    return status;
}

static int start_kernels(Run *run, bool *is_replayed)
{
    PyObject *blank = PyTuple_GET_ITEM(run->recipe, ARGUMENTS);
    PyObject *calls = PyTuple_GET_ITEM(run->recipe, CALLS);
    run->arguments = PyBytes_FromStringAndSize(PyBytes_AS_STRING(blank), PyBytes_GET_SIZE(blank));
    int status = run->arguments ? 1 : -1;
    Launch call;
    for (Py_ssize_t i = 0; status == 1 && i < PyTuple_GET_SIZE(calls); i++)
        status = describe_call(run, PyTuple_GET_ITEM(calls, i), true, &call);
    *is_replayed = status == 1 && replay(run);
    for (Py_ssize_t i = 0; status == 1 && !*is_replayed && i < PyTuple_GET_SIZE(calls); i++)
        if ((status = describe_call(run, PyTuple_GET_ITEM(calls, i), false, &call)) == 1)
            status = launch(run->launcher, &call);
    return status;
}

static int hand_out_results(const Run *run)
{
    PyObject *computed = PyTuple_GET_ITEM(run->recipe, COMPUTED_NODES);
    PyObject *receivers = PyTuple_GET_ITEM(run->recipe, RECEIVERS);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(computed); i++)
        Py_SETREF(node_at(run, number_in(computed, i))->computed, Py_NewRef(Py_True));
    int status = note_change();
    for (Py_ssize_t i = 0; status == 1 && i < PyTuple_GET_SIZE(receivers); i++)
        if (number_in(receivers, i) >= 0)
            status =
                fulfil(node_at(run, number_in(receivers, i)), PyList_GET_ITEM(run->results, i));
    return status;
}

int run_recipe(const Launcher *launcher, PyObject *graph)
{
    Run run = {launcher, recipe_for(launcher, graph), graph};
    if (!is_result(run.recipe))
        return run.recipe ? 0 : -1;
    long long changes = changes_so_far();
    bool is_replayed = false;
    int status = run.recipe == Py_None ? 0 : allocate_results(&run);
    if (status == 1)
        status = changes_so_far() == changes && !PyList_GET_SIZE(linked.queue)
                     ? start_kernels(&run, &is_replayed)
                     : 0;
    /* The card is busy by now, so this Python is free. It makes graphs and records events. */
    bool has_sequel = status == 1 && (PyTuple_GET_ITEM(run.recipe, IS_LARGE) == Py_True ||
                                      (PyTuple_GET_ITEM(run.recipe, REPLAYS) != Py_None &&
                                       !is_replayed));
    if (status == 1)
        status = hand_out_results(&run);
    if (status == 1 && has_sequel)
        status = comes_to(PyObject_CallMethod(launcher->fields, "follow_up", "OOO", run.recipe,
                                              run.arguments, run.results),
                          Py_None);
    Py_DECREF(run.recipe);
    Py_XDECREF(run.results);
    Py_XDECREF(run.arguments);
    return status;
}
