// What the back end needs of a PJRT plugin. Only the folder `c_api` sees PJRT's header.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace markstep::pjrt {

// A buffer on one of the plugin's devices.
class Array : public DeviceMemory {
 public:
  // Whether a run has taken its memory for a result.
  virtual bool is_deleted() const = 0;
};

using ArrayPtr = std::shared_ptr<Array>;

class Executable {
 public:
  virtual ~Executable() = default;

  // Returns once the results are computed. The arguments that the text aliases to results are
  // used up, except those at the indices in `kept`.
  virtual std::vector<ArrayPtr> run(std::span<const ArrayPtr> arguments,
                                    std::span<const int64_t> kept,
                                    std::span<const Type> results) const = 0;
  virtual std::string serialize() const = 0;
  virtual Program::Footprint footprint() const = 0;
};

using ExecutablePtr = std::shared_ptr<const Executable>;

// One of the plugin's devices. Any thread may use it.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // All that an executable depends on besides its text.
  virtual std::string identity() const = 0;
  // `bytes` are in row-major order, and free again once this returns.
  virtual ArrayPtr upload(const Type& type, const void* bytes) const = 0;
  virtual ExecutablePtr compile(const std::string& stablehlo) const = 0;
  virtual ExecutablePtr deserialize(std::string_view bytes) const = 0;
};

struct PluginFile {
  std::string path;
  std::string remedy;  // A sentence on what to install if it does not work.
};

// Loads a plugin, for the rest of the process, and lists its devices.
std::vector<std::unique_ptr<Accelerator>> open_plugin(const PluginFile& file);

}  // namespace markstep::pjrt
