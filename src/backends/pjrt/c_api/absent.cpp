// Takes the place of the rest of this folder in a build that had no PJRT header.
#include "backends/pjrt/plugin/client.h"

namespace markstep::pjrt {

std::vector<std::unique_ptr<Accelerator>> open_plugin(const PluginFile& /*file*/) {
  fail(ErrorKind::kRuntime,
       "this markstep was built without PJRT's header, so it cannot load a plugin. Run "
       "`pip install xla-cpu-pjrt`, which has the header, and build markstep again.");
}

}  // namespace markstep::pjrt
