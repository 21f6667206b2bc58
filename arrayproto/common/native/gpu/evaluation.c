/* Evaluating nodes on a GPU: small graphs as flat kernels, and any other by its recipe. */
#include "../storage.h"
#include "gpu.h"

#define MAX_STORED 48
#define CHEAP_DEPTH 2 /* Computing such a result again costs less than a launch to store it. */

/* The nodes of a graph that need a buffer before its last flat kernel, each after those it needs.
 * They are reductions, the bases of views and gathers, and results that have been computed before.
 */
typedef struct {
    npy_intp largest;
    bool has_selection;
    int count, computed_count;
    Node *stored[MAX_STORED], *computed[MAX_MARKS];
} Survey;

/* What a node is to those that use it. */
enum { NOT_FLAT, FRESH, REPEATED };

npy_intp size_of_node(Node *node)
{
    npy_intp shape[MAX_AXES];
    Elements elements;
    return layout_of(node, shape, &elements) ? product_of(shape, elements.ndim) : NPY_MAX_INTP;
}

Node *pending_value(PyObject *reference)
{
    PyObject *storage = PyObject_CallNoArgs(reference);
    Node *value = Py_IS_TYPE(storage, StorageType) ? (Node *)((Storage *)storage)->value : NULL;
    Py_DECREF(storage);
    return value && Py_IS_TYPE(value, NodeType) && value->buffer == Py_None ? value : NULL;
}

/* Count the loads that are only on the GPU, or return -1 if one is not there at all. */
static int count_residents(Node *node, int depth)
{
    Node *base = data_of(node);
    if (base)
        return has_attribute(base->buffer, names.copy, Py_None) ? -1 : is_only_on_gpu(base->buffer);
    int *count = depth < DEEPEST && node->op != linked.select_op ? mark_of(node, 0) : NULL;
    if (count == NULL || *count != UNMARKED)
        return count ? 0 : -1;
    *count = 0;
    for (Py_ssize_t i = 0; i < arity(node); i++) {
        int below = count_residents(argument(node, i), depth + 1);
        if (below < 0)
            return -1;
        *count += below;
    }
    return *count;
}

bool belongs_on_gpu(PyObject *backend, Node *node, bool is_wanted_there)
{
    if (has_launcher(backend))
        return true;
    clear_marks();
    int count = count_residents(node, 0);
    PyErr_Clear();
    return count >= !is_wanted_there;
}

static int store_first(Survey *survey, Node *node)
{
    bool is_dense = node->op != linked.view_op && arity(node);
    if (!is_dense || survey->count == MAX_STORED)
        return NOT_FLAT;
    survey->stored[survey->count++] = node;
    return FRESH;
}

static int visit(Survey *survey, Node *node, int depth);

static int visit_operation(Survey *survey, Node *node, int depth)
{
    bool reduces = has_own_loops(node);
    bool needs_memory = node->op == linked.view_op || node->op == linked.gather_op;
    survey->has_selection |= node->op == linked.select_op;
    if (!(reduces || needs_memory || node->op == linked.index_op || is_elementwise(node)) ||
        size_of_node(node) > survey->largest ||
        (reduces && size_of_node(argument(node, 0)) > survey->largest))
        return NOT_FLAT;
    int kind = node->computed == Py_True ? REPEATED : FRESH;
    for (Py_ssize_t i = 0; i < arity(node); i++) {
        Node *arg = argument(node, i);
        int found = visit(survey, arg, depth + 1);
        if (found != NOT_FLAT && needs_memory && i == 0 && !data_of(arg))
            found = store_first(survey, arg);
        if (found == NOT_FLAT)
            return NOT_FLAT;
        kind = Py_MAX(kind, found);
    }
    survey->computed[survey->computed_count++] = node;
    /* A named result that grows with each iteration would need a new kernel each time. */
    if (!reduces && (kind == FRESH || !is_held(node)))
        return kind;
    return reduces || PyLong_AsLong(node->depth) > CHEAP_DEPTH ? store_first(survey, node) : FRESH;
}

static int visit(Survey *survey, Node *node, int depth)
{
    if (node->op == linked.scalar_op || data_of(node))
        return FRESH;
    int *kind = depth < DEEPEST ? mark_of(node, 0) : NULL;
    if (kind && *kind == UNMARKED)
        *kind = visit_operation(survey, node, depth);
    return kind ? *kind : NOT_FLAT;
}

/* Do as `Storage.is_pending` does, once the value has its buffer. */
static int adopt_result(Storage *storage, Node *value)
{
    PyObject *source = PyWeakref_NewRef((PyObject *)value, NULL);
    if (source == NULL || storage->value != (PyObject *)value) {
        Py_XDECREF(source);
        return source ? 1 : -1;
    }
    revoke_permit((PyObject *)storage);
    Py_XSETREF(storage->buffer, Py_NewRef(value->buffer));
    Py_SETREF(storage->source, source);
    Py_SETREF(storage->origin, Py_NewRef(linked.not_on_host));
    Py_SETREF(storage->value, Py_NewRef(Py_None));
    if (PyDict_DelItem(linked.pending, storage->_self) < 0)
        PyErr_Clear();
    return count_as_opened(storage) < 0 ? -1 : 1;
}

/* Do as `Node.fulfil` does. The caller holds a reference to the node. */
int fulfil(Node *node, PyObject *buffer)
{
    if (node->buffer != Py_None)
        return 1;
    Py_SETREF(node->buffer, Py_NewRef(buffer));
    Py_SETREF(node->op, Py_NewRef(linked.load_op));
    Py_SETREF(node->after, Py_NewRef(zero));
    Py_SETREF(node->version, Py_NewRef(zero));
    Py_SETREF(node->depth, Py_NewRef(zero));
    Py_SETREF(node->since, Py_NewRef(((Meter *)linked.meter)->reading));
    Py_SETREF(node->args, Py_NewRef(no_arguments)); /* This comes last, as it may run finalisers. */
    PyObject *owner = PyWeakref_CheckRef(node->owner) ? PyObject_CallNoArgs(node->owner) : NULL;
    int status = owner && Py_IS_TYPE(owner, StorageType) ? adopt_result((Storage *)owner, node) : 1;
    Py_XDECREF(owner);
    return status;
}

/* Take over a node, and start its kernel, unless it gets a buffer while that is being compiled. */
static int start_flat(const Launcher *launcher, Node *node, const Target *target)
{
    int status = node ? COMPILED : -1;
    while (status == COMPILED)
        status = node->buffer != Py_None ? 1 : run_flat(launcher, node, target);
    Py_XDECREF(node);
    return status;
}

static int reduce_in_parts(const Launcher *launcher, Node *node, const Target *target)
{
    npy_intp shape[] = {parts_of(node), size_of_node(node)};
    Elements parts = {.ndim = 2, .strides = {shape[1], 1}, shape, target->elements.dtype};
    Target results = {target->buffer, {.ndim = 1, .strides = {1}, shape + 1, parts.dtype}};
    PyObject *ufunc = Py_NewRef(PyTuple_GET_ITEM(node->param, 0));
    PyObject *buffer = new_buffer(launcher, shape[0] * shape[1] * PyDataType_ELSIZE(parts.dtype));
    if (!is_result(buffer)) {
        Py_DECREF(ufunc);
        return buffer ? 0 : -1;
    }
    Node *load = node_of(linked.load_op, Py_NewRef(no_arguments), &parts, 0), *total = NULL;
    if (load) {
        Py_SETREF(load->buffer, Py_NewRef(buffer));
        total = node_of(linked.reduce_op, Py_BuildValue("(N)", load), &results.elements, 0);
    }
    PyObject *param = total ? Py_BuildValue("O(i)", ufunc, 0) : NULL;
    int status =
        param ? start_flat(launcher, (Node *)Py_NewRef(node), &(Target){buffer, target->elements})
              : -1;
    if (param)
        Py_SETREF(total->param, param);
    if (status == 1 && node->buffer == Py_None)
        status = start_flat(launcher, (Node *)Py_NewRef(total), &results);
    Py_XDECREF(total);
    Py_DECREF(buffer);
    Py_DECREF(ufunc);
    return status;
}

/* A scatter's table starts as the identity. A GPU scatters only integers of 64 bits. */
static int fill_table(const Launcher *launcher, Node *scatter, const Target *target)
{
    const char *name = ((PyUFuncObject *)scatter->param)->name;
    Cell identity = {.whole = !strcmp(name, "maximum")   ? NPY_MIN_INT64
                              : !strcmp(name, "minimum") ? NPY_MAX_INT64
                                                         : 0};
    if (target->elements.dtype->type_num != NPY_INT64)
        return 0;
    return start_flat(launcher, (Node *)scalar_node(&identity, NPY_INT64), target);
}

/* Give a buffer to a node whose arguments need none of their own. */
static int store_flat(const Launcher *launcher, Node *node)
{
    npy_intp shape[MAX_AXES];
    Target target;
    if (node->buffer != Py_None || !layout_of(node, shape, &target.elements))
        return node->buffer != Py_None;
    npy_intp size = product_of(shape, target.elements.ndim);
    target.buffer = new_buffer(launcher, size * PyDataType_ELSIZE(target.elements.dtype));
    if (!is_result(target.buffer))
        return target.buffer ? 0 : -1;
    int status = node->op == linked.scatter_op ? fill_table(launcher, node, &target) : 1;
    if (status == 1)
        status = node->op == linked.reduce_op && parts_of(node) > 1
                     ? reduce_in_parts(launcher, node, &target)
                     : start_flat(launcher, (Node *)Py_NewRef(node), &target);
    if (status == 1 && (status = note_change()) == 1)
        status = fulfil(node, target.buffer);
    Py_DECREF(target.buffer);
    return status;
}

static bool survey_graph(Survey *survey, Node *node, npy_intp size)
{
    npy_intp largest = (npy_intp)limit_named(names.DIRECT_SIZE);
    survey->largest = Py_MAX(largest, size);
    survey->count = survey->computed_count = survey->has_selection = 0;
    clear_marks();
    return visit(survey, node, 0) != NOT_FLAT && (size <= largest || survey->count == 0);
}

int prepare_for_flat(const Launcher *launcher, Node *node, npy_intp size, bool *is_flat)
{
    Survey survey;
    if (!(*is_flat = survey_graph(&survey, node, size)) && survey.has_selection) {
        PyObject *backend = launcher->backend;
        if (comes_to(PyObject_CallFunction(linked.gather_selections, "O[O]", backend, node), NULL))
            return -1;
        *is_flat = survey_graph(&survey, node, size);
    }
    if (!*is_flat)
        return 1;
    for (int i = 0; i < survey.computed_count; i++)
        Py_SETREF(survey.computed[i]->computed, Py_NewRef(Py_True));
    for (int i = 0; i < survey.count; i++)
        Py_INCREF(survey.stored[i]);
    int status = 1;
    for (int i = 0; i < survey.count; i++) {
        status = status == 1 ? store_flat(launcher, survey.stored[i]) : status;
        Py_DECREF(survey.stored[i]);
    }
    return status;
}

static int evaluate_if_flat(const Launcher *launcher, Node *node, bool *is_flat)
{
    int status = node->op == linked.view_op ? 0 : prepare_for_flat(launcher, node, 0, is_flat);
    return status == 1 && *is_flat ? store_flat(launcher, node) : status;
}

enum { IN_GRAPH, APART };

/* Mark the operations of a graph, and tell whether one has the other mark already. If that cannot
 * be told, it is taken to. */
static bool shares_work(Node *node, int mark, int depth)
{
    if (!arity(node) || data_of(node))
        return false;
    int *known = depth < DEEPEST ? mark_of(node, 0) : NULL;
    if (known == NULL || *known != UNMARKED)
        return known == NULL || *known != mark;
    *known = mark;
    for (Py_ssize_t i = 0; i < arity(node); i++)
        if (shares_work(argument(node, i), mark, depth + 1))
            return true;
    return false;
}

/* Tell whether `planning.siblings` may find any. */
static bool may_have_siblings(PyObject *roots)
{
    PyObject *reference;
    clear_marks();
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(roots); i++)
        if (shares_work((Node *)PyList_GET_ITEM(roots, i), IN_GRAPH, 0))
            return true;
    for (Py_ssize_t at = 0; PyDict_Next(linked.pending, &at, &reference, NULL);) {
        Node *value = pending_value(reference);
        bool is_alike = false;
        for (Py_ssize_t i = 0; value && !is_alike && i < PyList_GET_SIZE(roots); i++)
            is_alike = PyObject_RichCompareBool(((Node *)PyList_GET_ITEM(roots, i))->shape,
                                                value->shape, Py_EQ);
        int *known = is_alike ? mark_of(value, 0) : NULL;
        if (is_alike && (!known || (*known == UNMARKED && shares_work(value, APART, 0))))
            return true;
    }
    return false;
}

/* Take over a list of roots, and evaluate them with the results that are best computed too. */
static int evaluate_with_siblings(const Launcher *launcher, PyObject *roots)
{
    if (roots && PyDict_GET_SIZE(linked.pending) > PyList_GET_SIZE(roots) &&
        may_have_siblings(roots))
        Py_SETREF(roots, PyObject_CallOneArg(linked.with_siblings, roots));
    int status = roots ? run_recipe(launcher, roots) : -1;
    Py_XDECREF(roots);
    return status;
}

int evaluate(const Launcher *launcher, Node *node)
{
    bool is_flat;
    if (launcher->is_guest && !belongs_on_gpu(launcher->backend, node, true))
        return 0;
    Py_INCREF(node);
    int status = evaluate_if_flat(launcher, node, &is_flat);
    if (status == 1 && !is_flat)
        status = evaluate_with_siblings(launcher, Py_BuildValue("[O]", node));
    Py_DECREF(node);
    return status;
}

/* Leave a storage up to date, whose value may have got its buffer from Python. */
static int bring_up_to_date(Storage *storage)
{
    Node *value = (Node *)Py_NewRef(storage->value);
    int status = (PyObject *)value == Py_None ||
                 (value->buffer != Py_None && is_only_on_gpu(value->buffer));
    if (status == 1 && (PyObject *)value != Py_None)
        status = adopt_result(storage, value);
    Py_DECREF(value);
    if (status == 1 && storage->origin == Py_None &&
        (status = !PyList_GET_SIZE(linked.queue) && is_only_on_gpu(storage->buffer)))
        Py_SETREF(storage->origin, Py_NewRef(linked.not_on_host));
    return status;
}

static bool is_pending(Storage *storage)
{
    return storage->value != Py_None && ((Node *)storage->value)->buffer == Py_None;
}

int evaluate_storage(const Launcher *launcher, Storage *storage)
{
    int status = is_pending(storage) ? evaluate(launcher, (Node *)storage->value) : 1;
    return status == 1 ? bring_up_to_date(storage) : status;
}

static int evaluate_storages(const Launcher *launcher, PyObject *storages, PyObject *cause)
{
    PyObject *roots = PyList_New(0);
    int status = roots ? 1 : -1;
    for (Py_ssize_t i = 0; status == 1 && i < PyTuple_GET_SIZE(storages); i++) {
        Storage *storage = (Storage *)PyTuple_GET_ITEM(storages, i);
        if (cause && storage->origin == Py_None)
            Py_SETREF(storage->cause, Py_NewRef(cause));
        if (!is_pending(storage))
            continue;
        bool is_flat;
        PyObject *value = Py_NewRef(storage->value);
        status = evaluate_if_flat(launcher, (Node *)value, &is_flat);
        if (status == 1 && !is_flat && !PySequence_Contains(roots, value))
            status = PyList_Append(roots, value) < 0 ? -1 : 1;
        Py_DECREF(value);
    }
    if (status == 1 && PyList_GET_SIZE(roots))
        status = evaluate_with_siblings(launcher, Py_NewRef(roots));
    Py_XDECREF(roots);
    for (Py_ssize_t i = 0; status == 1 && i < PyTuple_GET_SIZE(storages); i++)
        status = bring_up_to_date((Storage *)PyTuple_GET_ITEM(storages, i));
    return status;
}

/* The arguments are those of `storage.materialise_together`. */
PyObject *try_materialise(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count < 1 || count > 2 || count_of(keys) || !PyList_CheckExact(args[0]) ||
        !PyList_GET_SIZE(args[0]))
        return MISS;
    Storage *first = (Storage *)PyList_GET_ITEM(args[0], 0);
    bool is_needed = false;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(args[0]); i++) {
        Storage *storage = (Storage *)PyList_GET_ITEM(args[0], i);
        if (!Py_IS_TYPE(storage, StorageType) || storage->backend != first->backend)
            return MISS;
        is_needed |= storage->origin == Py_None;
    }
    if (!is_needed || !may_launch(first->backend))
        return is_needed ? MISS : Py_NewRef(Py_None);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(args[0]); i++) {
        Storage *storage = (Storage *)PyList_GET_ITEM(args[0], i);
        PyObject *value = storage->value;
        if (value == Py_None ? !is_only_on_gpu(storage->buffer)
                             : !belongs_on_gpu(first->backend, (Node *)value, false))
            return MISS;
    }
    Launcher launcher;
    PyObject *storages = PyList_AsTuple(args[0]);
    int status = storages ? begin_direct(first->backend, &launcher) : -1;
    if (status == 1)
        status = end_direct(&launcher,
                            evaluate_storages(&launcher, storages, count == 2 ? args[1] : NULL));
    Py_XDECREF(storages);
    return status == 1 ? Py_NewRef(Py_None) : status ? NULL : MISS;
}
