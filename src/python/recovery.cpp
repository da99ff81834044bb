// Binds what Python needs to roll back an optimizer's step after a failure.
#include "frontend/device/step.h"
#include "python/parts.h"
#include "runtime/background_thread.h"
#include "runtime/devices.h"

namespace markstep {
namespace {

// A place in a step on one device, such as the end of an optimizer's update.
struct UpdateMark {
  Device& device;
  StepMark mark;
};

UpdateMark mark_here(int index) {
  UpdateMark here{device(index), {}};
  // Ending an update that is not there only makes a mark, one that can also be waited for.
  here.device.record([&](Trace& trace) {
    here.mark = trace.is_updating() ? trace.mark() : here.device.end_update();
  });
  return here;
}

// Never released, since that could come after the interpreter's end.
PyObject* failure_callback = nullptr;

void call_failure_callback() {
  if (failure_callback == nullptr || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire held;
  py::handle{failure_callback}();
}

}  // namespace

void define_recovery(py::module_& module) {
  py::class_<UpdateMark>(module, "Update")
      .def("is_submitted",
           [](const UpdateMark& update) { return update.device.is_submitted(update.mark); })
      .def("is_undone", [](const UpdateMark& update) { return update.mark.is_undone(); })
      .def("is_settled",
           [](const UpdateMark& update) { return update.device.is_settled(update.mark); })
      .def(
          "wait_for_checks",
          [](const UpdateMark& update) { update.device.wait_for_checks(update.mark); }, Unlocked());
  module.def("begin_update", [](int index) { device(index).begin_update(); }, Unlocked());
  module.def(
      "end_update", [](int index) { return UpdateMark{device(index), device(index).end_update()}; },
      Unlocked());
  module.def("mark", mark_here, Unlocked());
  module.def("mark_background_thread", mark_background_thread);
  module.def("on_failure",
             [](py::function callback) { failure_callback = callback.release().ptr(); });
  set_failure_listener(call_failure_callback);
  frontend::register_step_queries();
}

}  // namespace markstep
