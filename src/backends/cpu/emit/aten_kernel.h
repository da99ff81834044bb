// Runs a primitive by PyTorch's CPU kernel, on just the memory of its operands. The op is called by
// name, which keeps PyTorch's large headers out of the files that use this.
#pragma once

#include <variant>

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {

// A tensor over one of the node's inputs or results. By default it has that value's own shape and
// strides; `view` gives it others.
struct AtenTensor {
  struct View {
    Dims shape, strides;
    int64_t offset = 0;  // In elements.
    std::optional<DType> dtype = {};
  };

  bool is_result;
  size_t index;
  std::optional<View> view = {};
};

inline AtenTensor input_tensor(size_t index) { return {false, index}; }
inline AtenTensor result_tensor(size_t index = 0) { return {true, index}; }

// A list of optional tensors, as `index` takes.
using AtenTensors = std::vector<std::optional<AtenTensor>>;

// `std::nullopt` is None. Dims also serve as a list of flags, and a tensor of no axes as a number.
using AtenArgument = std::variant<std::nullopt_t, AtenTensor, AtenTensors, bool, int64_t, double,
                                  Dims, std::vector<double>, std::string_view, DType>;

// `op` is a name such as "sort.values_stable". Arguments left out at the end take their defaults.
// The op writes a result if it is given that result's tensor, as `out=` forms are. Otherwise
// `returns` says where each tensor that it returns is copied to, if anywhere.
Kernel aten_kernel(const Site& site, std::string_view op,
                   const std::vector<AtenArgument>& arguments, const AtenTensors& returns = {});

// The same, for an op that works alone on each index of the `batch_axes`, which all its tensors
// have. Where one of those is long enough, our own threads call the op on slices of it. A slice's
// temporaries then stay in the cache, and OpenMP's threads do not wake and compete with ours.
Kernel sliced_aten_kernel(const Site& site, const Dims& batch_axes, std::string_view op,
                          const std::vector<AtenArgument>& arguments,
                          const AtenTensors& returns = {});

// Runs one kernel after another, on the same operands.
Kernel in_sequence(std::vector<Kernel> kernels);

// How many threads ATen should use on this node's operands.
int aten_threads(const Site& site);

}  // namespace markstep::cpu
