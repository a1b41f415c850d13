/* What PyTorch's tensors need beyond DLPack. Both extensions have this. */
#include "array.h"

bool is_tensor_type(PyObject *type) {
    return PyObject_HasAttrString(type, "untyped_storage");
}

bool array_retain_storage(array *a) {
    static PyObject *method_name;
    if (!a->tensor)
        return true;
    if (a->is_stream_ordered &&
        !call_array_helper("record_current_stream", PyTuple_Pack(1, a->tensor)))
        return false;
    if (a->object && array_needs_unstage(a)) { /* the copy from the stage needs the layout too */
        PyObject *alias = PyObject_CallMethod(a->tensor, "detach", nullptr), *original = a->object;
        a->object = alias;
        Py_DECREF(original);
        return alias != nullptr;
    }
    return (method_name || (method_name = PyUnicode_InternFromString("untyped_storage"))) &&
           (a->storage = PyObject_CallMethodObjArgs(a->tensor, method_name, nullptr));
}

/* torch.autograd.graph.increment_version wraps the same function, and takes half as long again. */
bool array_increment_version(array *a) {
    static PyObject *function;
    if (!a->tensor || !a->written)
        return true;
    if (!function && !(function = imported("torch._C", "_increment_version")))
        return false;
    PyObject *result = PyObject_CallFunction(function, "((O))", a->tensor);
    Py_XDECREF(result);
    return result != nullptr;
}
