/* Which callees cross the boundary. Python decides, and this remembers. */
#include "boundary.h"

/* Verdicts are kept under weak references, since a dead key's address may be used again. */
#define VERDICTS 4096
#define PROBES 4
#define ASK_THE_INSTANCE 2
static struct Verdict {
    PyWeakReference *key;
    int crosses;
} verdicts[VERDICTS + PROBES];

static inline struct Verdict *first_probe(PyObject *key)
{
    return verdicts + (((uint64_t)(uintptr_t)key * 0x9E3779B97F4A7C15u) >> 40) % VERDICTS;
}

/* Closures of one code share a verdict, unless a decorator has made one pass for another. */
static inline PyObject *key_of(PyObject *subject)
{
    PyObject *attributes = PyFunction_Check(subject) ? ((PyFunctionObject *)subject)->func_dict : 0;
    bool is_bare = PyFunction_Check(subject) && !(attributes && PyDict_GET_SIZE(attributes));
    return is_bare ? PyFunction_GET_CODE(subject) : subject;
}

Py_NO_INLINE static int judge(PyObject *subject)
{
    if (!Py_IsInitialized())
        return 0;
    Py_INCREF(subject);
    PyObject *answer = call_unseen(linked.judge, subject);
    int crosses = answer == Py_None ? ASK_THE_INSTANCE : answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    /* Judging may have given a function new code, and so a new key. */
    PyObject *reference = crosses < 0 ? NULL : PyWeakref_NewRef(key_of(subject), NULL);
    if (reference) {
        struct Verdict *place = first_probe(key_of(subject));
        for (int i = 1; i < PROBES && place->key && place->key->wr_object != Py_None; i++)
            place++;
        place->crosses = crosses;
        Py_XSETREF(place->key, (PyWeakReference *)reference);
    }
    Py_DECREF(subject);
    return reference ? crosses : -1;
}

static inline int verdict_on(PyObject *subject)
{
    PyObject *key = key_of(subject);
    struct Verdict *place = first_probe(key);
    for (int i = 0; i < PROBES && place[i].key; i++)
        if (place[i].key->wr_object == key)
            return place[i].crosses;
    return judge(subject);
}

/* Do as `sites._crosses` does. */
int crosses(PyObject *callee)
{
    PyObject *subject = (PyObject *)Py_TYPE(callee);
    if (PyFunction_Check(callee) || PyType_Check(callee)) {
        subject = callee;
    } else if (PyMethod_Check(callee)) {
        return crosses(PyMethod_GET_FUNCTION(callee));
    } else if (subject == (PyObject *)&PyMethodDescr_Type ||
               subject == (PyObject *)&PyWrapperDescr_Type) {
        subject = (PyObject *)PyDescr_TYPE(callee);
    } else if (subject == (PyObject *)&PyCFunction_Type || subject == (PyObject *)&PyCMethod_Type) {
        PyObject *owner = PyCFunction_GET_SELF(callee);
        subject = !owner || PyModule_Check(owner) ? callee
                  : PyType_Check(owner)           ? owner
                                                  : (PyObject *)Py_TYPE(owner);
    } else if (subject == linked.partial) {
        PyObject *function = PyObject_GetAttr(callee, names.func);
        int answer = function ? crosses(function) : -1;
        Py_XDECREF(function);
        return answer;
    }
    int answer = verdict_on(subject);
    return answer == ASK_THE_INSTANCE && subject != callee ? verdict_on(callee) : answer;
}
