#pragma once

#include <memory>
#include <span>

#include "ir/graph.h"

namespace markstep {

struct TypedAtenCall;

// A call of PyTorch's own CPU kernel, inside the graph.
//
// Its inputs are the elements of each operand that has any, with their axes in the order of memory,
// and then the call's numbers. Its results are `TypedAtenCall::results` in the same form. Whatever
// the kernel returns is checked against those, and it cannot resize the graph's memory.
struct AtenNode {
  static constexpr std::string_view kName = "aten";
  static constexpr Trait kTraits = kFallible;
  // Equal calls are one object.
  std::shared_ptr<const TypedAtenCall> call;
  // A dry run only finds out whether the kernel raises. It writes to scratch memory and takes no
  // input for the written operand. Its one result is a byte for a `CheckedAtenNode` to depend on.
  bool is_dry_run = false;

  auto attrs() const { return std::tuple(reinterpret_cast<uintptr_t>(call.get()), is_dry_run); }
  std::string label() const;
  Types infer(InputTypes in) const;

  // The input that each of the first results is a new value of.
  std::vector<int> written_inputs() const;
  // `addresses` has the inputs, then the results. A written input may share its result's address.
  void run(size_t input_count, std::byte* const* addresses) const;
};

// The same call after its dry run, whose result is its last input. It can no longer fail, so it may
// overwrite a stored value, and costs only the elements that it touches.
struct CheckedAtenNode : AtenNode {
  static constexpr std::string_view kName = "checked_aten";
  static constexpr Trait kTraits = kNoTraits;
};

// Null unless the op is one of the two above.
inline const AtenNode* as_aten_node(const Op& op) {
  const auto* node = op.as<AtenNode>();
  return node != nullptr ? node : op.as<CheckedAtenNode>();
}

}  // namespace markstep
