#include "backends/pjrt/backend.h"

#include <c10/util/Exception.h>

#include "backends/pjrt/passes/pipeline.h"
#include "backends/pjrt/plugin/discovery.h"
#include "backends/pjrt/run/program.h"
#include "runtime/host.h"
#include "runtime/precision.h"
#include "support/environment.h"

namespace markstep::pjrt {
namespace {

std::atomic<bool> has_idle_gpu = false;

// As StableHLO spells it.
std::string matmul_precision() {
  const std::string wanted = environment::kPluginPrecision.value();
  if (wanted == "highest" || wants_highest_precision()) return "HIGHEST";
  if (wanted == "high") return "HIGH";
  if (wanted == "default") return "DEFAULT";
  fail(ErrorKind::kValue, text("{} must be highest, high or default, not '{}'",
                               environment::kPluginPrecision.name, wanted));
}

class PluginBackend final : public Backend {
 public:
  explicit PluginBackend(const Accelerator& accelerator)
      : accelerator_(accelerator), executables_(accelerator) {}

  CompileOptions options() const override {
    return {.threads = host_threads(),
            .skipped_passes = environment::kSkip.value(),
            .settings = matmul_precision()};
  }

  std::shared_ptr<const Program> compile(const Graph& graph,
                                         const CompileOptions& options) override {
    return make_program(run_passes(graph), accelerator_, executables_, options.settings,
                        options.threads);
  }

  // The plugin's cannot be replaced, so it refuses every call from a child.
  void forget_threads() override {}

 private:
  const Accelerator& accelerator_;
  Executables executables_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int device_index) {
  if (has_idle_gpu.exchange(false) && environment::kDeviceType.value() == "CPU" &&
      environment::kPlugin.value().empty()) {
    TORCH_WARN(
        "A GPU is visible, but the xla device runs on the CPU. Set PJRT_DEVICE=CUDA to use the "
        "GPU, or PJRT_DEVICE=CPU to silence this.");
  }
  if (!wants_plugin()) return nullptr;
  matmul_precision();  // A wrong one is refused at once.
  return std::make_unique<PluginBackend>(accelerator_for(device_index));
}

void warn_of_idle_gpu() { has_idle_gpu = true; }

}  // namespace markstep::pjrt
