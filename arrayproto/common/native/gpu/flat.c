/* Flat kernels. One computes an expression on loads, with perhaps a reduction or a scatter at its
 * top. It takes all extents and strides as arguments, so a loop whose slices grow or shrink needs
 * no new plan. */
#include "gpu.h"

#define MAX_VALUES 768
#define MAX_SCALARS 256
#define MAX_LOOPS (MAX_AXES + 1)    /* A reduction to one element has a loop for its one row. */
#define LARGEST_OFFSET 2000000000   /* The kernels count in 32 bits. */

/* A thread reduces so many terms in about a launch's time. Longer rows are cut into parts. */
#define LONGEST_SWEEP 128
#define SWEEP_OF_A_PART 16

/* The fields of `FlatKernel` in runtime/gpu/flat.py, and the kinds of number that it asks for. */
enum { KERNEL, HANDLE, BLOCK, DEPTH, FIELDS };
enum { ROWS, ITEMS, SPAN, RESULTS, COUNT, MULTIPLIER, SHIFT, STRIDE };

/* The fields of an `Instruction`. `param` is NULL where Python numbers the operands and scalars. */
typedef struct {
    PyObject *op, *dtype, *param;
    int arity, args[MAX_ARITY];
} Value;

/* An operand. An index has no buffer, and the table of a gather does not move. */
typedef struct {
    PyObject *buffer;
    Node *node;
    npy_intp offset, strides[MAX_LOOPS];
} Port;

/* How threads share a reduction. An elementwise kernel is one row, and has no team. */
typedef struct {
    npy_intp rows, items, parts;
    int team;
    bool is_by_columns, is_reduced[MAX_AXES];
} Sweep;

typedef struct {
    int ndim, value_count, port_count, scalar_count, loop_count, first_inner_loop;
    npy_intp shape[MAX_AXES], counts[MAX_LOOPS];
    Sweep sweep;
    Value values[MAX_VALUES];
    Port ports[MAX_PORTS];
    PyObject *scalars[MAX_SCALARS];
} Nest;

bool layout_of(Node *node, npy_intp *shape, Elements *elements)
{
    bool fits = PyTuple_Check(node->shape) && PyTuple_Check(node->strides) &&
                Py_SIZE(node->shape) == Py_SIZE(node->strides) && Py_SIZE(node->shape) <= MAX_AXES;
    *elements = (Elements){.ndim = fits ? (int)Py_SIZE(node->shape) : 0, .shape = shape};
    elements->dtype = (PyArray_Descr *)node->dtype;
    for (int axis = 0; fits && axis < elements->ndim; axis++)
        fits = read_index(PyTuple_GET_ITEM(node->shape, axis), &shape[axis]) &&
               read_index(PyTuple_GET_ITEM(node->strides, axis), &elements->strides[axis]);
    return fits;
}

Reach span_of_elements(const Elements *elements)
{
    npy_intp itemsize = PyDataType_ELSIZE(elements->dtype);
    Reach span = {elements->offset, elements->offset + itemsize, 0, itemsize};
    for (int axis = 0; axis < elements->ndim; axis++) {
        npy_intp step = elements->shape[axis] > 1 ? elements->strides[axis] * itemsize : 0;
        *(step < 0 ? &span.low : &span.high) += (elements->shape[axis] - 1) * step;
        span.period = gcd(span.period, step);
    }
    return span;
}

/* Put the axes that are longer than one in their order in memory, and return their count. */
static int axes_in_order(const Elements *elements, int *axes)
{
    int count = 0;
    for (int axis = 0; axis < elements->ndim; axis++) {
        int at = count;
        npy_intp step = Py_ABS(elements->strides[axis]);
        if (elements->shape[axis] < 2)
            continue;
        for (count++; at > 0 && Py_ABS(elements->strides[axes[at - 1]]) < step; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return count;
}

static bool plan_sweep(Node *reduction, const Elements *terms, Sweep *sweep)
{
    *sweep = (Sweep){.rows = 1, .items = 1, .parts = 1};
    PyObject *reduced = PyTuple_GET_ITEM(reduction->param, 1);
    npy_intp axis;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(reduced); i++) {
        if (!read_index(PyTuple_GET_ITEM(reduced, i), &axis))
            return false;
        sweep->is_reduced[axis] = true;
    }
    for (axis = 0; axis < terms->ndim; axis++)
        *(sweep->is_reduced[axis] ? &sweep->items : &sweep->rows) *= terms->shape[axis];
    int axes[MAX_AXES], count = axes_in_order(terms, axes);
    if (sweep->items <= 8 && sweep->rows >= 256) {
        sweep->team = 1;
        return true;
    }
    sweep->is_by_columns = count && !sweep->is_reduced[axes[count - 1]] && sweep->rows >= 8;
    sweep->team = sweep->is_by_columns || sweep->items <= 256 || sweep->rows >= 2048 ? 32 : 256;
    if (sweep->items > sweep->team * LONGEST_SWEEP)
        sweep->parts = (sweep->items - 1) / (sweep->team * SWEEP_OF_A_PART) + 1;
    return true;
}

npy_intp parts_of(Node *reduction)
{
    npy_intp shape[MAX_AXES];
    Elements terms;
    Sweep sweep;
    bool fits =
        layout_of(argument(reduction, 0), shape, &terms) && plan_sweep(reduction, &terms, &sweep);
    return fits ? sweep.parts : 1;
}

/* The functions that add to a nest return the number of a value, or -1 if it does not fit. */

static int add_value(Nest *nest, Value value)
{
    if (nest->value_count == MAX_VALUES)
        return -1;
    nest->values[nest->value_count] = value;
    return nest->value_count++;
}

/* Give a port its strides along the nest's axes, to which its own are broadcast. */
static bool add_port(Nest *nest, PyObject *buffer, Node *node, const Elements *elements, bool moves)
{
    if (nest->port_count == MAX_PORTS || (moves && elements->ndim > nest->ndim))
        return false;
    Port *port = &nest->ports[nest->port_count++];
    *port = (Port){buffer, moves ? node : NULL, elements->offset};
    npy_intp reach = 0;
    for (int own = 0; moves && own < elements->ndim; own++) {
        npy_intp stride = elements->shape[own] > 1 ? elements->strides[own] : 0;
        port->strides[own + nest->ndim - elements->ndim] = stride;
        reach += Py_ABS(stride) * elements->shape[own];
    }
    return reach < LARGEST_OFFSET;
}

static bool add_port_for(Nest *nest, Node *node, bool moves)
{
    npy_intp shape[MAX_AXES];
    Elements elements;
    Node *base = data_of(node);
    return layout_of(node, shape, &elements) && (base || moves) &&
           (!base || read_index(offset_of(node), &elements.offset)) &&
           add_port(nest, base ? base->buffer : NULL, node, &elements, moves);
}

static int add_node(Nest *nest, Node *node, int depth);

static int add_operation(Nest *nest, Node *node, int depth)
{
    Value value = {node->op, node->dtype};
    if (data_of(node) || node->op == linked.index_op) {
        value.op = data_of(node) ? linked.load_op : node->op;
        return add_port_for(nest, node, true) ? add_value(nest, value) : -1;
    }
    bool is_gather = node->op == linked.gather_op;
    if (!is_gather && !is_elementwise(node))
        return -1;
    value.param = is_gather ? NULL : node->param;
    for (Py_ssize_t i = is_gather; i < arity(node); i++)
        if ((value.args[value.arity++] = add_node(nest, argument(node, i), depth + 1)) < 0)
            return -1;
    return !is_gather || add_port_for(nest, argument(node, 0), false) ? add_value(nest, value) : -1;
}

/* Equal scalars share a node. They are not merged, or the kernel would depend on their values. */
static int add_node(Nest *nest, Node *node, int depth)
{
    if (node->op == linked.scalar_op) {
        if (nest->scalar_count == MAX_SCALARS || !PyArray_IsScalar(node->param, Generic))
            return -1;
        nest->scalars[nest->scalar_count++] = node->param;
        return add_value(nest, (Value){node->op, node->dtype});
    }
    int *number = depth < DEEPEST ? mark_of(node, 0) : NULL;
    if (number && *number == UNMARKED)
        *number = add_operation(nest, node, depth);
    return number ? *number : -1;
}

/* Add what comes last, and the target's port. A scatter's table does not move. */
static bool add_root(Nest *nest, Node *root, const Target *target)
{
    Elements stored = target->elements;
    Value last = {root->op, root->dtype, root->param};
    if (root->op == linked.reduce_op) {
        last.param = PyTuple_GET_ITEM(root->param, 0);
        stored.ndim = nest->ndim;
        stored.shape = nest->shape;
        for (int axis = 0, kept = 0; axis < nest->ndim; axis++)
            stored.strides[axis] =
                nest->sweep.is_reduced[axis] ? 0 : target->elements.strides[kept++];
    }
    if (has_own_loops(root)) {
        for (; last.arity < arity(root); last.arity++)
            if ((last.args[last.arity] = add_node(nest, argument(root, last.arity), 0)) < 0)
                return false;
    } else {
        int value = add_node(nest, root, 0);
        last = (Value){linked.cast_op, (PyObject *)stored.dtype, zero, 1, {value}};
    }
    bool is_done = last.op == linked.cast_op && last.dtype == root->dtype;
    return last.args[0] >= 0 && (is_done || add_value(nest, last) >= 0) &&
           add_port(nest, target->buffer, NULL, &stored, root->op != linked.scatter_op);
}

/* Fill in the values and the ports. `space` gets the layout that the loops are to follow. */
static bool fill_body(Nest *nest, Node *value, const Target *target, Elements *space)
{
    *space = target->elements;
    memcpy(nest->shape, space->shape, space->ndim * sizeof *space->shape);
    if (has_own_loops(value) && !layout_of(argument(value, 0), nest->shape, space))
        return false;
    nest->ndim = space->ndim;
    nest->sweep = (Sweep){.rows = 1, .items = product_of(nest->shape, nest->ndim), .parts = 1};
    nest->value_count = nest->port_count = nest->scalar_count = 0;
    clear_marks();
    return (value->op != linked.reduce_op || plan_sweep(value, space, &nest->sweep)) &&
           add_root(nest, value, target);
}

/* Tell whether a thread would read an element that another writes. */
static bool overlaps(const Nest *nest, const Target *target)
{
    const Port *stored = &nest->ports[nest->port_count - 1];
    Reach written = span_of_elements(&target->elements), read;
    for (const Port *port = nest->ports; port < stored; port++) {
        if (port->buffer != target->buffer)
            continue;
        if (port->node == NULL || !span_of_node(port->node, offset_of(port->node), &read))
            return true;
        bool coincides = port->offset == stored->offset && read.itemsize == written.itemsize &&
                         !memcmp(port->strides, stored->strides, sizeof port->strides);
        if (!coincides && may_meet(&read, &written))
            return true;
    }
    return false;
}

/* Add a loop for each kept or each reduced axis, but merge those that continue each other. */
static void add_loops(Nest *nest, npy_intp (*strides)[MAX_LOOPS], const int *axes, int count,
                      bool is_reduced)
{
    int first = nest->loop_count;
    for (const int *axis = axes; axis < axes + count; axis++) {
        if (nest->sweep.is_reduced[*axis] != is_reduced)
            continue;
        int loop = nest->loop_count - 1;
        bool merges = loop >= first;
        for (int i = 0; merges && i < nest->port_count; i++)
            merges = strides[i][loop] == nest->ports[i].strides[*axis] * nest->shape[*axis];
        if (!merges)
            nest->counts[loop = nest->loop_count++] = 1;
        nest->counts[loop] *= nest->shape[*axis];
        for (int i = 0; i < nest->port_count; i++)
            strides[i][loop] = nest->ports[i].strides[*axis];
    }
    if (nest->loop_count > first)
        return;
    nest->counts[nest->loop_count++] = 1;
    for (int i = 0; i < nest->port_count; i++)
        strides[i][first] = 0;
}

/* From here on the ports' strides are along the loops. */
static void make_loops(Nest *nest, const Elements *space)
{
    npy_intp strides[MAX_PORTS][MAX_LOOPS];
    int axes[MAX_AXES], count = axes_in_order(space, axes);
    nest->loop_count = 0;
    if (nest->sweep.team)
        add_loops(nest, strides, axes, count, nest->sweep.is_by_columns);
    nest->first_inner_loop = nest->loop_count;
    add_loops(nest, strides, axes, count, nest->sweep.team && !nest->sweep.is_by_columns);
    for (int i = 0; i < nest->port_count; i++)
        memcpy(nest->ports[i].strides, strides[i], nest->loop_count * sizeof **strides);
}

/* A large kernel that jumps through memory repays a tiling of its own. */
static bool follows_memory(const Nest *nest)
{
    for (int i = 0; i < nest->port_count; i++)
        if (Py_ABS(nest->ports[i].strides[nest->loop_count - 1]) > 1)
            return false;
    return true;
}

static PyObject *key_for(const Nest *nest)
{
    Key key;
    key.length = 0;
    npy_intp loops[] = {nest->loop_count, nest->first_inner_loop, nest->sweep.team,
                        nest->sweep.is_by_columns, nest->sweep.parts > 1};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(loops); i++)
        put_number(&key, loops[i]);
    for (const Value *value = nest->values; value < nest->values + nest->value_count; value++) {
        put_number(&key, (npy_intp)value->op);
        put_dtype(&key, value->dtype);
        if (value->param)
            put_object(&key, value->param);
        for (int i = 0; i < value->arity; i++)
            put_number(&key, value->args[i]);
    }
    return finished_key(&key);
}

/* Have Python compile the kernel, and keep it under the key. */
static int compile(const Launcher *launcher, const Nest *nest, PyObject *key)
{
    int collects = PyGC_Disable(); /* The nest holds no references. */
    PyObject *body = PyList_New(nest->value_count);
    for (int i = 0; body && i < nest->value_count; i++) {
        const Value *value = &nest->values[i];
        PyObject *item = Py_BuildValue("OO[iii]iO", value->op, value->dtype, value->args[0],
                                       value->args[1], value->args[2], value->arity,
                                       value->param ? value->param : Py_None);
        if (item)
            PyList_SET_ITEM(body, i, item);
        else
            Py_CLEAR(body);
    }
    if (collects)
        PyGC_Enable();
    PyObject *done = PyObject_CallFunction(linked.compile_flat, "OON(iiiii)", launcher->fields, key,
                                           body, nest->loop_count, nest->first_inner_loop,
                                           nest->sweep.team, nest->sweep.is_by_columns,
                                           nest->sweep.parts > 1);
    return comes_to(done, Py_None);
}

static npy_int64 field_of(const Nest *nest, const unsigned char *code, npy_intp span)
{
    npy_int64 count = code[0] >= COUNT ? nest->counts[code[2]] : 0, shift = 0;
    while (code[0] != STRIDE && ((npy_int64)1 << shift) < count)
        shift++;
    switch (code[0]) {
    case ROWS:
    case RESULTS: return nest->sweep.rows;
    case ITEMS: return nest->sweep.items;
    case SPAN: return span;
    case COUNT: return count;
    case MULTIPLIER: return ((((npy_int64)1 << shift) - count) << 32) / count + 1;
    case SHIFT: return shift;
    default: return nest->ports[code[1]].strides[code[2]];
    }
}

static int start(const Launcher *launcher, const Nest *nest, PyObject *compiled)
{
    npy_int64 words[MAX_PORTS + 2 * MAX_SCALARS + MAX_ARGUMENT_BYTES / 8], *word = words;
    PyObject *fields = PyTuple_GET_ITEM(compiled, FIELDS);
    if (PyBytes_GET_SIZE(fields) / 3 > MAX_ARGUMENT_BYTES / 8)
        return 0;
    Launch call;
    call.kernel = PyTuple_GET_ITEM(compiled, KERNEL);
    call.handle = PyTuple_GET_ITEM(compiled, HANDLE);
    call.block = PyLong_AsSsize_t(PyTuple_GET_ITEM(compiled, BLOCK));
    call.buffer_count = 0;
    for (const Port *port = nest->ports; port < nest->ports + nest->port_count; port++, word++) {
        *word = 0;
        PyObject *buffer = port->buffer ? on_gpu(launcher, port->buffer) : NULL;
        int status = port->buffer ? start_of(launcher, buffer, word) : 1;
        if (status != 1)
            return status;
        *word += port->offset;
        if (buffer)
            call.buffers[call.buffer_count++] = buffer;
    }
    for (int i = 0; i < nest->scalar_count; i++) {
        word[0] = word[1] = 0;
        PyArray_ScalarAsCtype(nest->scalars[i], word);
        word += 1 + PyArray_IsScalar(nest->scalars[i], CDouble);
    }
    const Sweep *sweep = &nest->sweep;
    npy_intp depth = PyLong_AsSsize_t(PyTuple_GET_ITEM(compiled, DEPTH));
    npy_intp span = sweep->parts > 1 ? sweep->team * SWEEP_OF_A_PART
                    : sweep->team    ? sweep->items
                                     : call.block * depth;
    call.grid[0] = sweep->team ? (sweep->rows * sweep->team - 1) / call.block + 1
                               : (sweep->items - 1) / span + 1;
    call.grid[1] = sweep->parts;
    for (Py_ssize_t at = 0; at < PyBytes_GET_SIZE(fields); at += 3)
        *word++ = field_of(nest, (unsigned char *)PyBytes_AS_STRING(fields) + at, span);
    call.argument = (char *)words;
    call.nbytes = (char *)word - call.argument;
    return call.nbytes <= MAX_ARGUMENT_BYTES ? launch(launcher, &call) : 0;
}

/* Look the kernel up. It is None if the device lacks it, and MISS if it has only now been made. */
static PyObject *kernel_for(const Launcher *launcher, const Nest *nest)
{
    PyObject *key = key_for(nest);
    if (!is_result(key))
        return key ? Py_NewRef(Py_None) : NULL;
    PyObject *compiled = Py_XNewRef(PyDict_GetItem(part_of(launcher, FLAT_KERNELS), key));
    if (compiled == NULL && compile(launcher, nest, key) >= 0)
        compiled = MISS;
    Py_DECREF(key);
    return compiled;
}

int run_flat(const Launcher *launcher, Node *value, const Target *target)
{
    Nest nest;
    Elements space;
    if (!fill_body(&nest, value, target, &space))
        return 0;
    if (overlaps(&nest, target))
        return OVERLAPS;
    make_loops(&nest, &space);
    if (nest.sweep.items > limit_named(names.DIRECT_SIZE) && !follows_memory(&nest))
        return 0;
    PyObject *compiled = kernel_for(launcher, &nest);
    if (!is_result(compiled))
        return compiled ? COMPILED : -1;
    int status = compiled == Py_None ? 0 : start(launcher, &nest, compiled);
    Py_DECREF(compiled);
    return status;
}
