// The hot getters of gpuprobe.pynvml, by the shape of their C call.
//
// Each calls the very function that ctypes would reach, and so needs no session. It returns None,
// and leaves the call to ctypes, at anything unusual: a replaced _nvmlGetFunctionPointer, a mock in
// its cache, or an argument that is not a plain handle or int.
#include <cstring>
#include <optional>
#include <vector>

#include "nvml/processes.hpp"
#include "python/bindings.hpp"
#include "python/forwarding.hpp"
#include "python/plain_call.hpp"
#include "reading/response_cache.hpp"

namespace gpuprobe::python {
namespace {

using nvml::Status;
using Arguments = PyObject* const*;

#ifdef Py_GIL_DISABLED
py::object item(PyObject* dict, PyObject* key, Py_ssize_t&) {
  PyObject* value = nullptr;
  PyDict_GetItemRef(dict, key, &value);
  return py::reinterpret_steal<py::object>(value);
}
#else
// Looks first at the `position` where this key was last found, in half the time of a look-up.
py::handle item(PyObject* dict, PyObject* key, Py_ssize_t& position) {
  PyObject* found = nullptr;
  PyObject* value = nullptr;
  Py_ssize_t next = position;
  if (PyDict_Next(dict, &next, &found, &value) && found == key) return value;
  value = PyDict_GetItemWithError(dict, key);
  for (position = next = 0; value && PyDict_Next(dict, &next, &found, nullptr) && found != key;) {
    position = next;
  }
  return value;
}
#endif

// Never released, and all null until fast_setup has found ctypes to be as expected.
struct {
  PyObject* names;
  PyObject* lookup_name;
  PyObject* cache_name;
  PyObject* own_lookup;
  PyObject* check;
  PyObject* max_ages;  // By symbol: seconds, or a tuple of those by the call's argument.
  PyTypeObject* function_type;
  PyTypeObject* handle_type;
} package;

struct {
  Py_ssize_t lookup;
  Py_ssize_t cache;
  Py_ssize_t symbols[1021];  // By the symbol's address.
  Py_ssize_t max_ages[1021];
} positions;

// By the symbol's address: its function in the cache, and the driver's own behind that.
struct Resolved {
  void* given;
  void* own;
};
#ifdef Py_GIL_DISABLED
thread_local
#endif
    std::array<Resolved, 1021>
        resolved;

// A ctypes object starts with the address of its bytes. The buffer protocol gives the same, slowly.
void* bytes_of(PyObject* object) {
  struct Head {
    PyObject base;
    void* bytes;
  };
  return reinterpret_cast<Head*>(object)->bytes;
}

template <typename Pointer>
Pointer& pointer_in(PyObject* object) {
  return *static_cast<Pointer*>(bytes_of(object));
}

// A process list, or an answer that is to be kept, is not left to ctypes even the first time. Says
// whether the symbol is now in the cache.
GPUPROBE_COLD bool fill_cache(PyObject* symbol, bool is_needed) {
  if (!package.names || !PyUnicode_CheckExact(symbol)) return false;
  if (!is_needed && PyDict_Contains(package.max_ages, symbol) != 1) return false;
  if (item(package.names, package.lookup_name, positions.lookup).ptr() != package.own_lookup)
    return false;
  Py_XDECREF(call_python(package.own_lookup, symbol));
  PyErr_Clear();
  const auto cache = item(package.names, package.cache_name, positions.cache);
  return cache && PyDict_CheckExact(cache.ptr()) && PyDict_Contains(cache.ptr(), symbol) == 1;
}

// The driver's function, unless somebody has put themselves in between.
template <typename... Parameters>
auto find(PyObject* symbol) -> Status (*)(Parameters...) {
  if (!package.names || !PyUnicode_CheckExact(symbol)) return nullptr;
  const auto lookup = item(package.names, package.lookup_name, positions.lookup);
  const auto cache = item(package.names, package.cache_name, positions.cache);
  if (lookup.ptr() != package.own_lookup || !cache || !PyDict_CheckExact(cache.ptr()))
    return nullptr;
  const std::size_t slot = reinterpret_cast<std::uintptr_t>(symbol) % std::size(positions.symbols);
  const auto function = item(cache.ptr(), symbol, positions.symbols[slot]);
  // Each library has a class of its own for its functions, straight under ctypes' common one.
  if (!function || Py_TYPE(function.ptr())->tp_base != package.function_type) return nullptr;
  void* const given = pointer_in<void*>(function.ptr());
  if (resolved[slot].given != given) resolved[slot] = {given, target_of(given)};
  return reinterpret_cast<Status (*)(Parameters...)>(resolved[slot].own);
}

template <typename... Parameters>
struct DeviceCall {
  PyObject* symbol;
  Status (*function)(nvmlDevice_t, Parameters...);
  nvmlDevice_t device;

  Status operator()(Parameters... rest) const { return function(device, rest...); }
};

// The same for a function whose first argument, the one after the symbol, is a device.
template <typename... Parameters>
std::optional<DeviceCall<Parameters...>> find_for_device(Arguments arguments, Py_ssize_t count,
                                                         Py_ssize_t least, bool is_list = false) {
  const bool fits = count >= least && Py_IS_TYPE(arguments[1], package.handle_type);
  if (!fits) return std::nullopt;
  auto function = find<nvmlDevice_t, Parameters...>(arguments[0]);
  if (!function && fill_cache(arguments[0], is_list))
    function = find<nvmlDevice_t, Parameters...>(arguments[0]);
  if (!function) return std::nullopt;
  return {{arguments[0], function, pointer_in<nvmlDevice_t>(arguments[1])}};
}

// Wraps as ctypes does.
std::optional<unsigned> to_unsigned(PyObject* number) {
  if (!PyLong_CheckExact(number)) return std::nullopt;
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
  return overflow ? std::nullopt : std::optional(static_cast<unsigned>(value));
}

// Runs `call`, then gives `result()` or raises pynvml's error.
template <typename Call, typename Result>
PyObject* answer(Call&& call, Result&& result) {
  return translating_exceptions([&] {
    const Status status = plain_call(call);
    if (nvml::ok(status)) return result();
    return call_python(package.check, py::int_(static_cast<int>(status)).ptr());
  });
}

// 0 where the program accepts no old answer to this call.
double max_age_of(PyObject* symbol, unsigned argument) {
  const std::size_t slot = reinterpret_cast<std::uintptr_t>(symbol) % std::size(positions.max_ages);
  const auto limit = item(package.max_ages, symbol, positions.max_ages[slot]);
  if (!limit || !PyTuple_Check(limit.ptr())) return limit ? PyFloat_AsDouble(limit.ptr()) : 0;
  const bool is_listed = argument < PyTuple_GET_SIZE(limit.ptr());
  return is_listed ? PyFloat_AsDouble(PyTuple_GET_ITEM(limit.ptr(), argument)) : 0;
}

// As answer(), for a call that fills `bytes`, of `size()`, which may be those of its last answer.
template <typename Bound, typename Size, typename Call, typename Result>
GPUPROBE_APART PyObject* answer_or_recall(const Bound& bound, std::array<unsigned, 2> inputs,
                                          void* bytes, Size size, Call call, Result result) {
  const double max_age = max_age_of(bound.symbol, inputs[0]);
  if (max_age <= 0) return answer(call, result);
  return translating_exceptions([&] {
    reading::ResponseCache& cache = reading::ResponseCache::instance();
    const reading::ResponseCache::Key key = {reinterpret_cast<std::uintptr_t>(bound.function),
                                             reinterpret_cast<std::uintptr_t>(bound.device),
                                             inputs[0], inputs[1]};
    const std::size_t length = size();
    if (cache.recall(key, max_age, bytes, length)) return result();
    return answer(
        [&] {
          const double asked_at = os::now();
          const Status status = call();
          cache.keep(key, asked_at, bytes, nvml::ok(status) ? length : 0);
          return status;
        },
        result);
  });
}

template <typename Bound, typename Size, typename Call, typename Result>
PyObject* answer_reading(const Bound& bound, std::array<unsigned, 2> inputs, void* bytes, Size size,
                         Call call, Result result) {
  if (PyDict_GET_SIZE(package.max_ages) == 0) return answer(call, result);
  return answer_or_recall(bound, inputs, bytes, size, call, result);
}

template <typename Number, typename Bound, typename... Inputs>
PyObject* number_from(const Bound& call, Inputs... inputs) {
  Number value = 0;
  return answer_reading(
      call, {inputs...}, &value, [] { return sizeof(Number); },
      [&] { return call(inputs..., &value); }, [&] { return PyLong_FromUnsignedLongLong(value); });
}

// A zeroed ctypes object. It needs no __init__.
py::object blank(PyTypeObject* type) {
  return py::reinterpret_steal<py::object>(type->tp_new(type, py::tuple().ptr(), nullptr));
}

// (symbol)
PyObject* fast_count(PyObject*, Arguments arguments, Py_ssize_t count) {
  const auto function = count == 1 ? find<unsigned*>(arguments[0]) : nullptr;
  if (!function) Py_RETURN_NONE;
  unsigned value = 0;
  return answer([&] { return function(&value); }, [&] { return PyLong_FromUnsignedLong(value); });
}

// (symbol, index)
PyObject* fast_handle(PyObject*, Arguments arguments, Py_ssize_t count) {
  const auto index = count == 2 ? to_unsigned(arguments[1]) : std::nullopt;
  const auto function = index ? find<unsigned, nvmlDevice_t*>(arguments[0]) : nullptr;
  if (!function) Py_RETURN_NONE;
  nvmlDevice_t device = nullptr;
  return answer([&] { return function(*index, &device); },
                [&] {
                  PyObject* handle = blank(package.handle_type).release().ptr();
                  if (handle) pointer_in<nvmlDevice_t>(handle) = device;
                  return handle;
                });
}

// (symbol, handle) or (symbol, handle, number)
GPUPROBE_HOT PyObject* fast_uint(PyObject*, Arguments arguments, Py_ssize_t count) {
  if (count < 3) {
    if (const auto call = find_for_device<unsigned*>(arguments, count, 2)) {
      return number_from<unsigned>(*call);
    }
  } else if (const auto input = to_unsigned(arguments[2])) {
    if (const auto call = find_for_device<unsigned, unsigned*>(arguments, count, 3)) {
      return number_from<unsigned>(*call, *input);
    }
  }
  Py_RETURN_NONE;
}

// (symbol, handle)
GPUPROBE_HOT PyObject* fast_uint64(PyObject*, Arguments arguments, Py_ssize_t count) {
  const auto call = find_for_device<unsigned long long*>(arguments, count, 2);
  if (!call) Py_RETURN_NONE;
  return number_from<unsigned long long>(*call);
}

// (symbol, handle) or (symbol, handle, number, number). Gives a tuple.
template <typename Number>
PyObject* fast_pair(PyObject*, Arguments arguments, Py_ssize_t count) {
  Number both[2] = {};
  Number& first = both[0];
  Number& second = both[1];
  const auto pair = [&] { return py::make_tuple(first, second).release().ptr(); };
  if (count < 4) {
    if (const auto call = find_for_device<Number*, Number*>(arguments, count, 2)) {
      return answer_reading(
          *call, {}, both, [] { return 2 * sizeof(Number); },
          [&] { return (*call)(&first, &second); }, pair);
    }
  } else if (const auto a = to_unsigned(arguments[2]), b = to_unsigned(arguments[3]); a && b) {
    if (const auto call =
            find_for_device<unsigned, unsigned, Number*, Number*>(arguments, count, 4)) {
      return answer([&] { return (*call)(*a, *b, &first, &second); }, pair);
    }
  }
  Py_RETURN_NONE;
}
constexpr auto fast_uint_pair = fast_pair<unsigned>;
constexpr auto fast_int_pair = fast_pair<int>;

// (symbol, handle, size)
PyObject* fast_text(PyObject*, Arguments arguments, Py_ssize_t count) {
  char buffer[128] = {};
  const auto call = find_for_device<char*, unsigned>(arguments, count, 3);
  const auto size = call ? to_unsigned(arguments[2]) : std::nullopt;
  if (!size || *size > sizeof buffer) Py_RETURN_NONE;
  return answer([&] { return (*call)(buffer, *size); },
                [&] {
                  const auto length = static_cast<Py_ssize_t>(strnlen(buffer, *size));
                  return PyUnicode_DecodeUTF8(buffer, length, nullptr);
                });
}

// (symbol, handle, a ctypes struct's class, values for its first fields, which are unsigned ints)
GPUPROBE_HOT PyObject* fast_struct(PyObject*, Arguments arguments, Py_ssize_t count) {
  const auto call = find_for_device<void*>(arguments, count, 3);
  if (!call || !PyType_Check(arguments[2])) Py_RETURN_NONE;
  py::object record = blank(reinterpret_cast<PyTypeObject*>(arguments[2]));
  if (!record) return nullptr;
  auto* fields = static_cast<unsigned*>(bytes_of(record.ptr()));
  std::array<unsigned, 2> inputs{};
  for (Py_ssize_t i = 3; i < count; ++i) {
    const auto value = i < 5 ? to_unsigned(arguments[i]) : std::nullopt;
    if (!value) Py_RETURN_NONE;
    fields[i - 3] = inputs[static_cast<std::size_t>(i - 3)] = *value;
  }
  const auto size = [&] {
    Py_buffer view;
    if (PyObject_GetBuffer(record.ptr(), &view, PyBUF_SIMPLE) < 0) throw py::error_already_set();
    const auto length = static_cast<std::size_t>(view.len);
    PyBuffer_Release(&view);
    return length;
  };
  return answer_reading(
      *call, inputs, fields, size, [&] { return (*call)(fields); },
      [&] { return record.release().ptr(); });
}

std::size_t record_size(std::string_view symbol, void* function) {
  const nvml::Library* library =
      symbol.find("_v3") != symbol.npos ? nvml::library_holding(function) : nullptr;
  return library ? nvml::v3_record_size(*library) : sizeof(nvmlProcessInfo_t);
}

// (symbol, handle). Gives each record's fields as a tuple.
PyObject* fast_processes(PyObject*, Arguments arguments, Py_ssize_t count) {
  const auto call = find_for_device<unsigned*, void*>(arguments, count, 2, true);
  if (!call) Py_RETURN_NONE;
  std::vector<nvmlProcessInfo_t> processes;
  const char* symbol = PyUnicode_AsUTF8(call->symbol);
  if (!symbol) return nullptr;
  const auto list = [&] {
    return nvml::read_process_list(
        *call, record_size(symbol, reinterpret_cast<void*>(call->function)), 0, processes);
  };
  return answer(list, [&] {
    py::list rows;
    for (const auto& [pid, memory, gpu_instance, compute_instance] : processes) {
      rows.append(py::make_tuple(pid, memory, gpu_instance, compute_instance));
    }
    return rows.release().ptr();
  });
}

// Also the `errcheck` of each ctypes function that changes something: it passes on the result.
PyObject* drop_recent_values(PyObject*, Arguments arguments, Py_ssize_t count) {
  reading::drop_recent_values();
  return Py_NewRef(count ? arguments[0] : Py_None);
}

void fast_setup(const py::dict& names, const py::type& function_type, const py::buffer& handle,
                const py::dict& max_ages) {
  if (handle.request().ptr != bytes_of(handle.ptr())) return;
  package.lookup_name = interned("_nvmlGetFunctionPointer").release().ptr();
  package.cache_name = interned("_nvmlGetFunctionPointer_cache").release().ptr();
  package.own_lookup = py::object(names[package.lookup_name]).release().ptr();
  package.check = py::object(names["_nvmlCheckReturn"]).release().ptr();
  package.function_type = reinterpret_cast<PyTypeObject*>(function_type.inc_ref().ptr());
  package.handle_type = reinterpret_cast<PyTypeObject*>(py::type::of(handle).release().ptr());
  package.max_ages = max_ages.inc_ref().ptr();
  package.names = names.inc_ref().ptr();
}

#define GPUPROBE_GETTER(name) {#name, as_method(name), METH_FASTCALL, nullptr}
PyMethodDef getters[] = {
    GPUPROBE_GETTER(fast_count),
    GPUPROBE_GETTER(fast_handle),
    GPUPROBE_GETTER(fast_uint),
    GPUPROBE_GETTER(fast_uint64),
    GPUPROBE_GETTER(fast_uint_pair),
    GPUPROBE_GETTER(fast_int_pair),
    GPUPROBE_GETTER(fast_text),
    GPUPROBE_GETTER(fast_struct),
    GPUPROBE_GETTER(fast_processes),
    GPUPROBE_GETTER(drop_recent_values),
    {},
};
#undef GPUPROBE_GETTER

}  // namespace

void register_dropin(py::module_& module) {
  if (PyModule_AddFunctions(module.ptr(), getters) < 0) throw py::error_already_set();
  module.def(
      "process_record_size",
      [](const std::string& symbol, std::uintptr_t function) {
        void* const target = target_of(reinterpret_cast<void*>(function));
        return plain_call([&] { return record_size(symbol, target); });
      },
      "symbol"_a, "function"_a);
  module.def("fast_setup", fast_setup, py::arg("namespace"), py::arg("function_type"),
             py::arg("handle"), py::arg("max_ages"));
}

}  // namespace gpuprobe::python
