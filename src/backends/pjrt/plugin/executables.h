#pragma once

#include <unordered_map>

#include "backends/pjrt/plugin/client.h"

namespace markstep::pjrt {

// Compiles for one device, unless a program in use or the disk cache has the same text already.
class Executables {
 public:
  explicit Executables(const Accelerator& accelerator) : accelerator_(accelerator) {}

  ExecutablePtr get(const std::string& stablehlo);

 private:
  ExecutablePtr load_or_compile(const std::string& key, const std::string& stablehlo) const;

  const Accelerator& accelerator_;
  std::unordered_map<std::string, std::weak_ptr<const Executable>> in_use_;
};

}  // namespace markstep::pjrt
