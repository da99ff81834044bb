#include <pybind11/functional.h>

#include <unordered_map>

#include "frontend/device/watch.h"
#include "python/parts.h"
#include "runtime/observer.h"

namespace markstep {
namespace {

// The starts of the file names that are not the user's. Guarded by the GIL.
std::vector<std::string>& library_paths() {
  static auto* const kPaths = new std::vector<std::string>;
  return *kPaths;
}

// Names may hold any bytes.
py::object as_text(const std::string& bytes) {
  return py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

std::string as_bytes(const py::handle& words) {
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(words.ptr(), &size)) return {bytes, bytes + size};
  PyErr_Clear();  // It holds a lone surrogate.
  return py::reinterpret_steal<py::bytes>(
      PyUnicode_AsEncodedString(words.ptr(), "utf-8", "backslashreplace"));
}

// The innermost line outside the libraries, or else the outermost of all.
std::string locate_in_python() {
  if (Py_IsInitialized() == 0) return "";
  const py::gil_scoped_acquire held;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const auto code =
        py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
    const std::string file = as_bytes(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
    auto outer =
        py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
    const auto holds_file = [&](const std::string& path) { return file.starts_with(path); };
    if (!outer || std::ranges::none_of(library_paths(), holds_file))
      return file + ":" + std::to_string(PyFrame_GetLineNumber(raw));
    frame = std::move(outer);
  }
  return "";
}

py::tuple as_python(const Capture& capture) {
  // Steps repeat their names, so each becomes one object.
  std::unordered_map<std::string_view, py::object> known;
  const auto shared = [&](const std::string& bytes) {
    py::object& words = known[bytes];
    if (!words) words = as_text(bytes);
    return words;
  };
  py::list events;
  for (const Event& each : capture.events) {
    events.append(py::make_tuple(shared(each.kind), shared(each.name), each.thread, each.start,
                                 each.duration, shared(each.place.scope), shared(each.place.source),
                                 shared(each.place.op), shared(each.detail), each.flops, each.bytes,
                                 each.memory));
  }
  return py::make_tuple(events, capture.thread_names, capture.dropped);
}

void observe_with(const py::object& callback, bool wants_graphs) {
  if (callback.is_none()) return set_observer(nullptr);
  const auto observe = [callback](const Submission& it) {
    if (Py_IsInitialized() == 0) return;
    const py::gil_scoped_acquire held;
    callback(as_text(it.graph), it.hash, it.was_compiled, it.is_eager, it.input_count,
             it.output_count,
             py::make_tuple(it.input_bytes, it.output_bytes, it.footprint.reused_bytes,
                            it.footprint.temporary_bytes, it.footprint.own_bytes));
  };
  set_observer(new Observer{observe, wants_graphs});
}

}  // namespace

void define_profiler(py::module_& module) {
  set_locator(locate_in_python);
  module.def("set_library_paths", [](const std::vector<py::str>& paths) {
    library_paths().clear();
    for (const py::str& path : paths) library_paths().push_back(as_bytes(path));
  });
  py::class_<Scope>(module, "Scope")
      .def(py::init([](const py::str& name) { return std::make_unique<Scope>(as_bytes(name)); }))
      .def("end", [](Scope& scope, std::string kind, const py::str& detail) {
        scope.end(std::move(kind), as_bytes(detail));
      });
  module.def("event_time", event_time);
  module.def("is_capturing", is_capturing);
  module.def("start_capture", start_capture);
  module.def("stop_capture", [] { return as_python(stop_capture()); });
  module.def("take_events", [] { return as_python(take_events()); });
  module.def("discard_capture", [] { stop_capture(); });
  module.def("keep_locations", keep_locations);
  module.def("observe", observe_with);
  module.def("check_finite", frontend::check_finite);
}

}  // namespace markstep
