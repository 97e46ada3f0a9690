// gpuprobe.span. It is a raw type, since a span may stand in a hot loop.
#include "python/bindings.hpp"

#include <atomic>

#include "os/fork.hpp"
#include "python/arguments.hpp"
#include "python/gil.hpp"
#include "timeline/span_log.hpp"

namespace gpuprobe::python {
namespace {

using timeline::NameId;
using timeline::SpanEvent;
using timeline::SpanLog;

constexpr Py_ssize_t kLongestSpanName = 1000;

#ifdef Py_GIL_DISABLED
using Count = std::atomic<unsigned>;
#else
using Count = unsigned;
#endif

struct Span {
  PyObject_HEAD PyObject* name;
  Count noted;  // How often it is open in the log.
  timeline::Owner owner;
};

// By name. Never released.
PyObject* span_ids;
std::atomic<bool> synchronizes{false};
std::atomic<bool> reports_ends{false};
Parameters<1> span_parameters{"span", {"name"}};

Span& as_span(PyObject* self) { return *reinterpret_cast<Span*>(self); }

py::object ask_support(const char* function, PyObject* first = nullptr,
                       PyObject* second = nullptr) {
  const py::object module =
      checked(parking_at_exit([] { return PyImport_ImportModule("gpuprobe._usage.spans"); }));
  return checked(call_python(py::object(module.attr(interned(function))).ptr(), first, second));
}

NameId id_of(SpanLog& log, PyObject* name) {
  if (const auto known = py::reinterpret_steal<py::object>(PyObject_GetItem(span_ids, name)))
    return static_cast<NameId>(PyLong_AsLong(known.ptr()));
  PyErr_Clear();
  const NameId id = log.add_name(ask_support("as_json", name).cast<std::string>());
  // Names that differ only in a secret share an id, so the ids alone do not bound this.
  const bool has_room = py::len(span_ids) < 2 * timeline::kMostNames;
  if (id != timeline::kOther && has_room) py::handle{span_ids}[name] = id;
  return id;
}

// Each asyncio task, and each greenlet, runs in a context of its own.
const void* this_task() {
  PyThreadState* thread = PyThreadState_Get();
  if (!thread->context)
    checked(PyContext_CopyCurrent());  // A thread gets its own when first asked.
  return thread->context;
}

PyObject* make_span(PyObject* type, PyObject* const* arguments, std::size_t count, PyObject* keys) {
  return translating_exceptions([&]() -> PyObject* {
    PyObject* given = span_parameters.match(arguments, PyVectorcall_NARGS(count), keys)[0];
    if (!PyUnicode_Check(given)) {
      return PyErr_Format(
          PyExc_TypeError,
          "A span's name is text, as in span(\"step\") or @span(\"step\"): not %.80R.", given);
    }
    const bool is_long = PyUnicode_GET_LENGTH(given) > kLongestSpanName;
    py::object name = checked(is_long ? PyUnicode_Substring(given, 0, kLongestSpanName)
                                      : PyUnicode_FromObject(given));
    Span* span = PyObject_New(Span, reinterpret_cast<PyTypeObject*>(type));
    if (!span) return nullptr;
    span->name = name.release().ptr();
    new (&span->noted) Count(0);
    span->owner = 0;
    return reinterpret_cast<PyObject*>(span);
  });
}

PyObject* new_span(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return PyVectorcall_Call(reinterpret_cast<PyObject*>(type), arguments, keywords);
}

PyObject* enter_span(PyObject* self, PyObject*) {
  return translating_exceptions([&] {
    if (SpanLog& log = os::per_process<SpanLog>(); log.has_readers()) {
      if (synchronizes.load(std::memory_order_relaxed)) ask_support("synchronize");
      if (reports_ends.load(std::memory_order_relaxed))
        ask_support("report_end", as_span(self).name, Py_True);
      log.note(self, this_task(), id_of(log, as_span(self).name), as_span(self).owner);
      ++as_span(self).noted;
    }
    return Py_NewRef(self);
  });
}

PyObject* exit_span(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return translating_exceptions([&] {
    if (as_span(self).noted == 0) return Py_NewRef(Py_None);
    // After an error, CUDA may only raise another.
    const bool has_failed = count > 0 && arguments[0] != Py_None;
    if (synchronizes.load(std::memory_order_relaxed) && !has_failed) ask_support("synchronize");
    --as_span(self).noted;
    if (SpanLog& log = os::per_process<SpanLog>(); log.has_readers())
      log.note(self, this_task(), SpanEvent::kEnd);
    if (has_failed && count > 1 && PyErr_GivenExceptionMatches(arguments[0], PyExc_Exception)) {
      ask_support("report_error", arguments[1], as_span(self).name);
    } else if (reports_ends.load(std::memory_order_relaxed)) {
      ask_support("report_end", as_span(self).name, Py_False);
    }
    return Py_NewRef(Py_None);
  });
}

// One that was never left ends here, so that no more are open than the program itself holds.
void free_span(PyObject* self) {
  for (; as_span(self).noted; --as_span(self).noted) {
    SpanLog& log = os::per_process<SpanLog>();
    if (log.has_readers()) log.note(self, PyThreadState_Get()->context, SpanEvent::kEnd);
  }
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(as_span(self).name);
  PyObject_Free(self);
  Py_DECREF(type);
}

PyObject* decorate(PyObject* self, PyObject* arguments, PyObject*) {
  PyObject* function = nullptr;
  if (!PyArg_UnpackTuple(arguments, "span", 1, 1, &function)) return nullptr;
  return translating_exceptions(
      [&] { return ask_support("decorate", as_span(self).name, function).release().ptr(); });
}

PyObject* describe_span(PyObject* self) {
  return PyUnicode_FromFormat("span(%R)", as_span(self).name);
}

PyObject* reduce_span(PyObject* self, PyObject*) {
  return Py_BuildValue("O(O)", Py_TYPE(self), as_span(self).name);
}

// For gc.callbacks. One in Python would now and then swallow a KeyboardInterrupt.
PyObject* note_gc(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return translating_exceptions([&] {
    SpanLog& log = os::per_process<SpanLog>();
    if (log.has_readers() && count > 0 && PyUnicode_Check(arguments[0])) {
      const bool is_start = PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0;
      log.note(nullptr, nullptr, is_start ? SpanEvent::kGcStart : SpanEvent::kGcStop);
    }
    return Py_NewRef(Py_None);
  });
}

PyMethodDef note_gc_method{"note_gc", as_method(note_gc), METH_FASTCALL, nullptr};

PyMethodDef span_methods[] = {{"__enter__", enter_span, METH_NOARGS, nullptr},
                              {"__exit__", as_method(exit_span), METH_FASTCALL, nullptr},
                              {"__reduce__", reduce_span, METH_NOARGS, nullptr},
                              {}};

char span_doc[] =
    "span(name)\n--\n\n"
    "Marks a phase of the program, as a `with` block or a decorator, for any running "
    "`Timeline`.\n\n"
    "With no timeline it does nothing. It never calls the driver.\n\n"
    "Args:\n    name: Spans of one name are added up. Its first 1000 characters count.";

}  // namespace

void forget_span_names() { PyDict_Clear(span_ids); }

void register_span(py::module_& module) {
  span_ids = py::dict().release().ptr();
  span_parameters.intern();
  PyType_Slot slots[] = {{Py_tp_new, as_slot(new_span)},
                         {Py_tp_dealloc, as_slot(free_span)},
                         {Py_tp_call, as_slot(decorate)},
                         {Py_tp_repr, as_slot(describe_span)},
                         {Py_tp_methods, span_methods},
                         {Py_tp_doc, span_doc},
                         {}};
  PyType_Spec spec{"gpuprobe.span", sizeof(Span), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
                   slots};
  const py::object type = checked(PyType_FromSpec(&spec));
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_vectorcall = make_span;
  module.attr("span") = type;
  module.def("owned_span", [type = py::handle(type)](const py::str& name, timeline::Owner owner) {
    py::object span = type(name);
    as_span(span.ptr()).owner = owner;
    return span;
  });
  module.attr("note_gc") = checked(PyCFunction_New(&note_gc_method, nullptr));
  module.def("report_span_ends", [](bool is_wanted) { reports_ends = is_wanted; });
  module.def("synchronize_spans", [](bool is_wanted) { synchronizes = is_wanted; });
}

}  // namespace gpuprobe::python
