// Which plugin the environment asks for, and where it is.
#pragma once

#include "backends/pjrt/plugin/client.h"

namespace markstep::pjrt {

// Python says beforehand where its packages are, because a device may start on a thread that cannot
// call Python.
void set_package_folders(std::vector<std::string> folders);

// Whether devices run on a plugin, and not on the native back end.
bool wants_plugin();

// The plugin's device that stands for `xla:index` in this process. The first call loads the plugin,
// which is the CPU's unless the environment names another.
const Accelerator& accelerator_for(int index);

}  // namespace markstep::pjrt
