/* allfold._core */
#include "call.h"

PyTypeObject *handle_type, *request_type, *block_type, *accumulator_type;
PyObject *receipt_type, *staged_output_type;

static PyObject *module_apply(PyObject *, PyObject *const *arguments, Py_ssize_t count) {
    invocation c;
    PyObject *result = nullptr;
    if (call_read(&c, 0, 1, arguments, count) && call_increment_versions(&c)) {
        absence away;
        absence_begin(&away);
        if (absence_end(&away, allfold_apply(&c.call)) && call_unstage(&c))
            result = call_get_result(&c);
    }
    call_release(&c);
    return result;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module) {
    static const handle_access access = {handle_take, handle_give_back};
    PyObject *capsule = PyCapsule_New((void *)&access, "allfold._core.handle_access", nullptr);
    const bool is_added = PyModule_AddObjectRef(module, "handle_access", capsule) == 0;
    Py_XDECREF(capsule);
    return is_added && (receipt_type = imported("allfold._types", "Receipt")) &&
           (staged_output_type = imported("allfold._types", "StagedOutput")) && errors_prepare() &&
           arrays_prepare() && add_type(module, &handle_spec, &handle_type) &&
           add_type(module, &request_spec, &request_type) &&
           add_type(module, &block_spec, &block_type) &&
           add_type(module, &accumulator_spec, &accumulator_type) &&
           PyModule_AddStringConstant(module, "version", allfold_version()) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {
        {"init", module_init, METH_VARARGS, nullptr},
        {"init_threads", module_init_threads, METH_VARARGS, nullptr},
        {"wait_any", module_wait_any, METH_O, nullptr},
        {"apply", (PyCFunction)(void (*)(void))module_apply, METH_FASTCALL, nullptr},
        {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "allfold._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
