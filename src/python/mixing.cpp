// Binds what lets a script that was written for the CPU treat the device as part of the host.
#include "frontend/mixing/mixing.h"

#include "frontend/device/autocast.h"
#include "frontend/device/random_stream.h"
#include "python/parts.h"

namespace markstep {

void define_mixing(py::module_& module) {
  module.def("enable_mixing", frontend::enable_mixing);
  module.def("adopt_custom_ops", frontend::adopt_custom_ops);
  module.def("gradient_devices", frontend::gradient_devices);
  module.def("autocast_as_host", frontend::autocast_as_host);
  module.def("draw_from_host", frontend::draw_from_host);
}

}  // namespace markstep
