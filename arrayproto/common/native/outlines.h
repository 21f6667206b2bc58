/* What describing a graph takes: a table of the nodes that have been seen, and a compact key. */
#ifndef ARRAYPROTO_OUTLINES_H
#define ARRAYPROTO_OUTLINES_H

#include "graph.h"

#define MAX_MARKS 2048
#define UNMARKED -1

/* There is one table of marks, so no Python code may run while it is in use. */
void clear_marks(void);

/* Return where the mark for an object and a number is, or NULL if the table is full. */
int *mark_of(const void *object, npy_intp number);

#define MAX_KEY_BYTES 32768
#define LONGEST_NUMBER 10 /* A byte holds seven of its bits. */

typedef struct {
    Py_ssize_t length; /* It passes the maximum if there was too much to hold. */
    char bytes[MAX_KEY_BYTES + LONGEST_NUMBER];
} Key;

static inline void put_number(Key *key, npy_intp number)
{
    if (key->length > MAX_KEY_BYTES)
        return;
    npy_uintp rest = (npy_uintp)number;
    for (; rest >= 0x80; rest >>= 7)
        key->bytes[key->length++] = (char)(rest | 0x80);
    key->bytes[key->length++] = (char)rest;
}

/* Integers and tuples go in by value. Anything else goes in by its address, so whatever is kept
 * under the key has to keep that alive. */
void put_object(Key *key, PyObject *object);

static inline void put_dtype(Key *key, PyObject *dtype)
{
    put_number(key, ((PyArray_Descr *)dtype)->type_num);
}

/* Return the key as bytes, or MISS if it is too long. */
static inline PyObject *finished_key(const Key *key)
{
    return key->length > MAX_KEY_BYTES ? MISS : PyBytes_FromStringAndSize(key->bytes, key->length);
}

bool is_held(Node *node);

/* Do as `capture.outline` does, and add the rest of the graph to a list of its roots.
 * Return 1, 0 for a miss, or -1. */
int outline_graph(PyObject *graph, Key *key);

#endif
