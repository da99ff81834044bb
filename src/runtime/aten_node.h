#pragma once

#include <memory>
#include <span>

#include "ir/graph.h"

namespace markstep {

struct AtenCall;

// A call of PyTorch's own CPU kernel, inside the graph.
//
// Its inputs are whole storages, in row-major order, and scalars. The kernel so sees the strides
// and the aliasing that it would see in eager mode. Its results are the storages that it writes,
// then those that it makes.
struct AtenNode {
  static constexpr std::string_view kName = "aten";
  static constexpr Trait kTraits = kFallible;
  // Equal calls are one object.
  std::shared_ptr<const AtenCall> call;

  auto attrs() const { return std::tuple(reinterpret_cast<uintptr_t>(call.get())); }
  std::string label() const;
  Types infer(InputTypes in) const;

  // The input that each of the first results is a new value of.
  std::span<const int> written_inputs() const;
  // `addresses` has the inputs, then the results. A written input may share its result's address.
  void run(std::span<const int64_t> input_bytes, std::byte* const* addresses) const;
};

}  // namespace markstep
