// An ATen call with its tensors and changing numbers taken out, so that it can be made again on
// other data.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <span>
#include <vector>

#include "ir/ops/sources.h"
#include "runtime/host_tensor.h"

namespace markstep {

struct AtenCall {
  struct Argument {
    enum class Kind : uint8_t {
      kConstant,
      kTensor,
      kTensors,
      kOptionalTensors,
      kReal,
      kInteger,
      kGenerator,  // Its number is a random key.
    };
    Kind kind = Kind::kConstant;
    c10::IValue constant = {};
    // Indices into the call's tensors, with -1 for an undefined one. A tensor that is passed twice
    // has one index, since kernels tell an in-place call by identity.
    std::vector<int> tensors = {};
    int number = -1;  // An index into the call's numbers.
  };

  // Runs the CPU kernel, and gives what it returns.
  torch::jit::Stack run(std::span<const at::Tensor> tensors,
                        std::span<const Element> numbers) const;

  c10::OperatorHandle op;
  std::vector<Argument> arguments = {};
};

// One of the distinct tensors that an ATen call takes. Its geometry has no offset.
struct AtenOperand {
  Geometry geometry;
  bool is_written = false;
  bool is_wrapped_number = false;

  // A tensor with this geometry, on host memory.
  at::Tensor on(c10::Storage storage) const;
};

// An ATen call whose operands and results have known geometries, which lets it be a node.
struct TypedAtenCall {
  // One tensor among the returns. With neither field set, it is undefined.
  struct Returned {
    int operand = -1;                       // Set if the op returns that operand itself.
    std::optional<Geometry> geometry = {};  // Set if the op makes a new tensor.
  };

  // Picks the results out of what a run leaves behind, on the host or on the device: the written
  // operands, and then the new tensors. Empty tensors are left out.
  std::vector<at::Tensor> results_of(std::span<const at::Tensor> tensors,
                                     const torch::jit::Stack& returned) const;

  AtenCall call;
  std::vector<AtenOperand> operands = {};
  // The geometry that each written operand has afterwards. Only an empty `out=` tensor changes.
  std::vector<std::pair<int, Geometry>> written = {};
  std::vector<std::vector<Returned>> returns = {};  // A return may be a list of tensors.
  std::vector<Geometry> results = {};               // In the order of `results_of`.
};

// The name of an op that is written as `add.Tensor`, or as `neg` if it has no overload name.
c10::OperatorName aten_name(std::string_view op);

// The kind of type that a schema declares for an argument, whether or not it is optional.
c10::TypeKind declared_kind(const c10::Argument& declared);
// Whether it is a number to compute with. Sizes, axes and enumerators are declared as `int`.
bool takes_number(const c10::Argument& declared);

// The view without the repeats of its broadcast axes.
Geometry without_repeats(Geometry view);
// How a view sees a copy of just its own elements, which keeps their order in memory.
Geometry compacted(Geometry view);

// Copies a host tensor to a view of the same sizes. Where the view repeats an element, so must the
// tensor.
void copy_elements(const at::Tensor& from, const c10::Storage& to, const Geometry& view);

// Resizable host memory that reads as zeros. A large block costs only the pages that are touched.
c10::Storage zeroed_storage(int64_t bytes);

// Calls `visit` with each tensor in a value, which may be a list. None counts as undefined.
void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);

}  // namespace markstep
