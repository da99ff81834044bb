// Binds the engine's use of memory and threads.
#include "backends/cpu/target.h"
#include "python/parts.h"
#include "runtime/devices.h"
#include "runtime/host.h"
#include "support/container.h"
#include "support/faults.h"
#include "support/memory_budget.h"
#include "support/memory_cache.h"

namespace markstep {

void define_resources(py::module_& module) {
  module.def("memory_use", [] {
    const MemoryUse use = memory_use();
    return std::pair(use.used, use.peak);
  });
  module.def("memory_budget", memory_budget);
  module.def("cached_memory", [] { return memory_use().cached; });
  module.def(
      "empty_cache",
      [] {
        for_each_device(&Device::release_memory);
        release_cached_memory();
      },
      Unlocked());
  module.def("container_memory_limit", container_memory_limit);
  module.def("container_cpu_limit", container_cpu_limit);
  module.def("find_container_under", find_container_under);
  module.def("thread_count", host_threads);
  module.def("assume_caches", [](const std::optional<std::array<int64_t, 3>>& bytes) {
    cpu::assume_caches(bytes ? std::optional(Caches{(*bytes)[0], (*bytes)[1], (*bytes)[2]})
                             : std::nullopt);
  });
  module.def("inject_faults", [](const std::string& resource, int64_t granted, int64_t refused) {
    MS_REQUIRE(resource == "memory" || resource == "thread", "there is no resource {}", resource);
    return inject_faults(resource == "memory" ? Resource::kMemory : Resource::kThread, granted,
                         refused);
  });
}

}  // namespace markstep
