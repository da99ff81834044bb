// Binds what lets a script that was written for the CPU treat the device as part of the host.
#include "frontend/mixing/mixing.h"

#include "frontend/device/host_following.h"
#include "python/parts.h"

namespace markstep {

void define_mixing(py::module_& module) {
  module.def("enable_mixing", frontend::enable_mixing);
  module.def("adopt_custom_ops", frontend::adopt_custom_ops);
  module.def("gradient_devices", frontend::gradient_devices);
  module.def("follows_host", frontend::follows_host);
  module.def("follow_host", frontend::follow_host);
  module.def("follow_host_on_thread", frontend::follow_host_on_thread);
  module.def("make_type_mutable", [](const py::type& type) {
    reinterpret_cast<PyTypeObject*>(type.ptr())->tp_flags &= ~Py_TPFLAGS_IMMUTABLETYPE;
  });
}

}  // namespace markstep
