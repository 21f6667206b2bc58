/* Reading and writing arrays under a mask, and finding its positions. Threads share the mask in
 * pieces: first each is counted, and then each knows where its elements go. */
#include "selection.h"
#include "workers.h"

#define MOST_ARRAYS 8
#define SECONDS_PER_ELEMENT 0.5e-9
#define BLOCK 32768 /* So much of a mask stays in the cache while it serves all the arrays. */

/* An array under the mask, each of whose elements stands for `run_bytes`, and those selected. */
typedef struct {
    MaskedRow row;
    npy_intp run_bytes;
    Cursor selected;
} Masked;

typedef struct {
    Masked arrays[MOST_ARRAYS];
    int count, pieces;
    PyArrayObject *mask;
    npy_intp starts[MOST_PIECES + 1]; /* How many are selected before each piece. */
} Selection;

/* Take a mask for the first axes, alone or before whole slices. The other axes must be dense. */
static bool add_array(Selection *selection, PyArrayObject *values, PyObject *key)
{
    Py_ssize_t length = PyTuple_CheckExact(key) ? PyTuple_GET_SIZE(key) : 0;
    for (Py_ssize_t i = 1; i < length; i++)
        if (!is_whole_slice(PyTuple_GET_ITEM(key, i)))
            return false;
    PyArrayObject *mask = (PyArrayObject *)(length ? PyTuple_GET_ITEM(key, 0) : key);
    if (!PyArray_CheckExact(mask) || PyArray_TYPE(mask) != NPY_BOOL || !has_plain_numbers(values))
        return false;
    int covered = PyArray_NDIM(mask), ndim = PyArray_NDIM(values);
    Masked *masked = &selection->arrays[selection->count];
    masked->row = (MaskedRow){PyArray_BYTES(mask), PyArray_BYTES(values), size_of(mask)};
    if (covered + Py_MAX(length - 1, 0) > ndim || ndim > MAX_AXES || !size_of(values) ||
        !is_one_row(mask, &masked->row.mask_step) ||
        !PyArray_CompareLists(PyArray_DIMS(mask), PyArray_DIMS(values), covered) ||
        !(masked->run_bytes = dense_bytes_from(values, covered)) ||
        (covered > 1 && !PyArray_IS_C_CONTIGUOUS(values)))
        return false;
    masked->row.step = covered == 1 ? PyArray_STRIDE(values, 0) : masked->run_bytes;
    selection->mask = mask;
    selection->count++;
    return true;
}

static MaskedRow part_of(MaskedRow row, npy_intp start, npy_intp stop)
{
    row.mask += start * row.mask_step;
    row.elements += start * row.step;
    row.count = stop - start;
    return row;
}

static npy_intp start_of(const Selection *selection, int piece)
{
    return selection->arrays->row.count * piece / selection->pieces;
}

static MaskedRow piece_of(const Selection *selection, const Masked *masked, int piece)
{
    return part_of(masked->row, start_of(selection, piece), start_of(selection, piece + 1));
}

static Cursor cursor_of(const Selection *selection, const Masked *masked, int piece)
{
    Cursor all = masked->selected;
    npy_intp before = selection->starts[piece];
    return (Cursor){all.next + before * all.step, all.step, selection->starts[piece + 1] - before};
}

static void count_piece(void *context, int piece, char *scratch)
{
    Selection *selection = context;
    selection->starts[piece + 1] = count_selected(piece_of(selection, selection->arrays, piece));
}

static void read_piece(void *context, int piece, char *scratch)
{
    const Selection *selection = context;
    npy_intp start = start_of(selection, piece), stop = start_of(selection, piece + 1);
    Cursor cursors[MOST_ARRAYS];
    for (int i = 0; i < selection->count; i++)
        cursors[i] = cursor_of(selection, &selection->arrays[i], piece);
    for (; selection->starts[piece] < selection->starts[piece + 1] && start < stop; start += BLOCK)
        for (int i = 0; i < selection->count; i++)
            read_selected(part_of(selection->arrays[i].row, start, Py_MIN(start + BLOCK, stop)),
                          &cursors[i], selection->arrays[i].run_bytes);
}

static void write_piece(void *context, int piece, char *scratch)
{
    const Selection *selection = context;
    Cursor cursor = cursor_of(selection, selection->arrays, piece);
    write_selected(piece_of(selection, selection->arrays, piece), &cursor,
                   selection->arrays->run_bytes);
}

/* Write the index of each selected element, one row of the mask at a time. */
static void locate_piece(void *context, int piece, char *scratch)
{
    const Selection *selection = context;
    const npy_intp *shape = PyArray_DIMS(selection->mask);
    int last = PyArray_NDIM(selection->mask) - 1;
    Cursor cursor = cursor_of(selection, selection->arrays, piece);
    cursor.next += last * sizeof(npy_intp);
    npy_intp start = start_of(selection, piece), stop = start_of(selection, piece + 1);
    for (npy_intp end; start < stop; start = end) {
        npy_intp column = start % shape[last], outer = start / shape[last];
        end = Py_MIN(start - column + shape[last], stop);
        MaskedRow row = part_of(selection->arrays->row, start, end);
        char *first = cursor.next;
        row.step = 1;
        locate_selected(row, &cursor, row.elements - column);
        for (int axis = last - 1; axis >= 0 && first < cursor.next; outer /= shape[axis--])
            for (char *each = first; each < cursor.next; each += cursor.step)
                ((npy_intp *)each)[axis - last] = outer % shape[axis];
    }
}

static void on_pieces(PieceWork *work, Selection *selection, bool may_release_gil)
{
    npy_intp size = selection->arrays->row.count;
    share_briefly(work, selection, selection->pieces, (double)size * SECONDS_PER_ELEMENT,
                  may_release_gil && size >= SIZE_WITHOUT_GIL);
}

/* Cut the mask into pieces, and return how many elements it selects. */
static npy_intp count_all(Selection *selection, PyObject *backend)
{
    npy_intp size = selection->arrays->row.count;
    selection->pieces = backend && size >= 64 ? threads_for_size(backend, (double)size / 2) : 1;
    on_pieces(count_piece, selection, false);
    selection->starts[0] = 0;
    for (int piece = 0; piece < selection->pieces; piece++)
        selection->starts[piece + 1] += selection->starts[piece];
    return selection->starts[selection->pieces];
}

static Region shape_selected(const Selection *selection, PyArrayObject *values, npy_intp count)
{
    Region result = {.ndim = 1, .shape = {count}};
    for (int axis = PyArray_NDIM(selection->mask); axis < PyArray_NDIM(values); axis++)
        result.shape[result.ndim++] = PyArray_DIM(values, axis);
    return result;
}

/* Use an array for the selected elements of the latest one added, unless it does not fit them. */
static bool take_selected(Selection *selection, PyArrayObject *values, PyObject *given,
                          npy_intp count)
{
    PyArrayObject *array = (PyArrayObject *)given;
    Masked *masked = &selection->arrays[selection->count - 1];
    Region wanted = shape_selected(selection, values, count);
    if (!PyArray_CheckExact(given) || !has_plain_numbers(array) ||
        PyArray_TYPE(array) != PyArray_TYPE(values) || PyArray_NDIM(array) != wanted.ndim ||
        !PyArray_CompareLists(PyArray_DIMS(array), wanted.shape, wanted.ndim) ||
        !PyArray_IS_C_CONTIGUOUS(array))
        return false;
    masked->selected = (Cursor){PyArray_BYTES(array), masked->run_bytes};
    return true;
}

PyObject *selected_from(PyArrayObject *values, PyObject *key, PyObject *backend)
{
    Selection selection;
    selection.count = 0;
    if (!add_array(&selection, values, key))
        return MISS;
    Region shape = shape_selected(&selection, values, count_all(&selection, backend));
    PyObject *result = PyArray_SimpleNew(shape.ndim, shape.shape, PyArray_TYPE(values));
    if (result) {
        selection.arrays->selected =
            (Cursor){PyArray_BYTES((PyArrayObject *)result), selection.arrays->run_bytes};
        on_pieces(read_piece, &selection, true);
    }
    return result;
}

bool store_selected(PyArrayObject *view, PyObject *key, PyObject *value, PyObject *backend)
{
    Cell cell;
    Region region;
    Selection selection;
    selection.count = 0;
    npy_intp itemsize = PyArray_ITEMSIZE(view);
    int kind = kind_of_number(value);
    if (!add_array(&selection, view, key) || !is_freely_writeable(view) ||
        !has_rows_in_order(region_of(view, &region), view) ||
        may_overlap(&region, itemsize, selection.mask))
        return false;
    npy_intp count = count_all(&selection, backend);
    selection.arrays->selected = (Cursor){cell.bytes, 0};
    bool is_taken = kind >= 0 ? selection.arrays->run_bytes == itemsize &&
                                    convert_number(value, kind, PyArray_TYPE(view), &cell)
                              : take_selected(&selection, view, value, count) &&
                                    !may_overlap(&region, itemsize, (PyArrayObject *)value);
    if (is_taken && count)
        on_pieces(write_piece, &selection, false);
    return is_taken;
}

/* The arguments are an ndarray, a key and a backend. */
PyObject *try_subscript(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    if (count != 3 || !PyArray_CheckExact(args[0]))
        return MISS;
    PyObject *result = picked_from((PyArrayObject *)args[0], args[1], args[2]);
    return result == MISS ? selected_from((PyArrayObject *)args[0], args[1], args[2]) : result;
}

/* The arguments are a mask, a tuple of ndarrays, one of those to fill from them, and a backend. */
PyObject *try_compaction(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Selection selection;
    selection.count = 0;
    npy_intp total = 0;
    if (count != 4 || !PyTuple_CheckExact(args[1]) || !PyTuple_CheckExact(args[2]) ||
        !Py_SIZE(args[1]) || Py_SIZE(args[1]) > MOST_ARRAYS || Py_SIZE(args[1]) != Py_SIZE(args[2]))
        return MISS;
    for (Py_ssize_t i = 0; i < Py_SIZE(args[1]); i++) {
        PyArrayObject *values = (PyArrayObject *)PyTuple_GET_ITEM(args[1], i);
        if (!PyArray_CheckExact(values) || !add_array(&selection, values, args[0]))
            return MISS;
        total = i ? total : count_all(&selection, args[3]);
        if (!take_selected(&selection, values, PyTuple_GET_ITEM(args[2], i), total))
            return MISS;
    }
    on_pieces(read_piece, &selection, true);
    Py_RETURN_NONE;
}

/* The arguments are a mask, room for a row of indices for each true element, and a backend. */
PyObject *try_positions(PyObject *data, PyObject *const *args, Py_ssize_t count, PyObject *keys)
{
    Selection selection;
    selection.count = 0;
    if (count != 3)
        return MISS;
    PyArrayObject *mask = (PyArrayObject *)args[0], *rows = (PyArrayObject *)args[1];
    if (!PyArray_CheckExact(mask) || !add_array(&selection, mask, args[0]) ||
        !PyArray_CheckExact(rows) || PyArray_TYPE(rows) != NPY_INTP || sizeof(npy_intp) != 8 ||
        !PyArray_ISCARRAY(rows) ||
        size_of(rows) != count_all(&selection, args[2]) * PyArray_NDIM(mask))
        return MISS;
    selection.arrays->selected = (Cursor){PyArray_BYTES(rows), PyArray_NDIM(mask) * 8};
    on_pieces(locate_piece, &selection, true);
    Py_RETURN_NONE;
}
