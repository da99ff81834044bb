#include "backends/pjrt/plugin/discovery.h"

#include <filesystem>
#include <mutex>

#include "support/environment.h"

namespace markstep::pjrt {
namespace {

struct KnownPlugin {
  std::string_view device_type, package;
  std::vector<std::string_view> files;  // Under a folder of packages, best first.
};

const KnownPlugin kKnownPlugins[] = {
    {"CPU", "xla-cpu-pjrt", {"xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"}},
    {"CUDA",
     "'jax-cuda13-plugin[with-cuda]'",
     {"jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"}},
    {"TPU", "libtpu", {"libtpu/libtpu.so"}},
};

std::mutex discovery_mutex;
std::vector<std::string> package_folders;

PluginFile find_plugin() {
  if (const std::string named = environment::kPlugin.value(); !named.empty()) {
    return {std::filesystem::absolute(named),
            text("Set {} to the shared library of a current plugin, or unset it and run "
                 "`pip install xla-cpu-pjrt` for the CPU's.",
                 environment::kPlugin.name)};
  }
  const std::string type = environment::kDeviceType.value();
  for (const KnownPlugin& known : kKnownPlugins) {
    if (known.device_type != type) continue;
    const std::string remedy = text("Run `pip install --upgrade {}`.", known.package);
    for (const std::string_view file : known.files) {
      for (const std::filesystem::path folder : package_folders) {
        std::error_code unreadable;
        if (std::filesystem::exists(folder / file, unreadable)) return {folder / file, remedy};
      }
    }
    fail(ErrorKind::kRuntime, text("the PJRT plugin for {}={} is not installed. {}",
                                   environment::kDeviceType.name, type, remedy));
  }
  fail(ErrorKind::kValue,
       text("{} must be CPU, CUDA or TPU, not '{}'. For another device, set {} to its plugin.",
            environment::kDeviceType.name, type, environment::kPlugin.name));
}

}  // namespace

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(discovery_mutex);
  package_folders = std::move(folders);
}

bool wants_plugin() {
  const std::string backend = environment::kBackend.value();
  if (!backend.empty() && backend != "native" && backend != "pjrt") {
    fail(ErrorKind::kValue,
         text("{} must be native or pjrt, not '{}'", environment::kBackend.name, backend));
  }
  const bool names_plugin =
      environment::kDeviceType.value() != "CPU" || !environment::kPlugin.value().empty();
  if (backend == "native" && names_plugin) {
    fail(ErrorKind::kValue, text("{}=native runs on the CPU alone, but {} or {} asks for a plugin",
                                 environment::kBackend.name, environment::kDeviceType.name,
                                 environment::kPlugin.name));
  }
  return backend == "pjrt" || names_plugin;
}

const Accelerator& accelerator_for(int index) {
  static auto& devices = *new std::vector<std::unique_ptr<Accelerator>>;
  const std::lock_guard lock(discovery_mutex);
  if (devices.empty()) devices = open_plugin(find_plugin());
  return *devices[(environment::kLocalRank.integer(0, INT32_MAX) + index) % std::ssize(devices)];
}

}  // namespace markstep::pjrt
