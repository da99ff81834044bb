#include "backends/pjrt/backend.h"
#include "backends/pjrt/plugin/discovery.h"
#include "backends/pjrt/plugin/executables.h"
#include "python/parts.h"
#include "runtime/devices.h"
#include "runtime/host_tensor.h"

namespace markstep {
namespace {

using Signature = std::vector<std::pair<std::string, std::vector<int64_t>>>;

std::vector<Type> types_in(const Signature& signature) {
  std::vector<Type> types;
  for (const auto& [name, shape] : signature) {
    const auto& known = c10::getStringToDtypeMap();
    const auto found = known.find(name);
    MS_REQUIRE(found != known.end(), "'{}' is not a dtype", name);
    types.push_back({from_torch(found->second), Dims(shape)});
  }
  return types;
}

// A module of StableHLO from anywhere, run on bytes of the host's.
class LoadedModule {
 public:
  LoadedModule(const std::string& stablehlo, const Signature& arguments, const Signature& results)
      : accelerator_(pjrt::accelerator_for(default_device())),
        executable_(pjrt::Executables(accelerator_).get(stablehlo)),
        arguments_(types_in(arguments)),
        results_(types_in(results)) {}

  // Each buffer is a vector of bytes.
  void run(const std::vector<py::buffer>& arguments, const std::vector<py::buffer>& results) const {
    const auto from = addresses(arguments, arguments_), to = addresses(results, results_);
    const py::gil_scoped_release released;
    std::vector<pjrt::ArrayPtr> arrays;
    arrays.reserve(arguments_.size());
    for (const Type& type : arguments_)
      arrays.push_back(accelerator_.upload(type, from[arrays.size()]));
    for (size_t index = 0; const auto& array : executable_->run(arrays, {}, results_)) {
      std::memcpy(to[index], array->download().get(), results_[index].bytes());
      ++index;
    }
  }

 private:
  static std::vector<void*> addresses(const std::vector<py::buffer>& buffers,
                                      const std::vector<Type>& types) {
    MS_INVARIANT(buffers.size() == types.size(), "{} buffers for {} types", buffers.size(),
                 types.size());
    std::vector<void*> found;
    for (const Type& type : types) {
      const py::buffer_info bytes = buffers[found.size()].request();
      MS_INVARIANT(bytes.size == type.bytes(), "{} bytes for {}", bytes.size, type);
      found.push_back(bytes.ptr);
    }
    return found;
  }

  const pjrt::Accelerator& accelerator_;
  pjrt::ExecutablePtr executable_;
  std::vector<Type> arguments_, results_;
};

}  // namespace

void define_pjrt(py::module_& module) {
  module.def("set_package_folders", pjrt::set_package_folders);
  module.def("warn_of_idle_gpu", pjrt::warn_of_idle_gpu);
  py::class_<LoadedModule>(module, "LoadedModule")
      .def(py::init([](const std::string& text, const Signature& given, const Signature& results) {
        const py::gil_scoped_release released;
        return std::make_unique<LoadedModule>(text, given, results);
      }))
      .def("run", &LoadedModule::run);
}

}  // namespace markstep
