#pragma once

#include <string>

#include "frontend/fallback/op_traits.h"
#include "runtime/aten_call.h"

namespace markstep::frontend {

// One call of an op, taken apart into what repeats from call to call and the data of this one.
class CapturedCall {
 public:
  CapturedCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  // Whether it takes tensors from the device, and all of them but `out=` ones are empty.
  bool has_only_empty_inputs() const { return has_empty_input_ && !has_filled_input_; }
  bool can_be_node() const { return has_static_shapes && needs_only_operands && can_wait_; }

  // Runs the CPU kernel on host tensors that stand for `tensors`.
  torch::jit::Stack run(std::span<const at::Tensor> host_tensors) const;
  // Whether `run` has raised a NotImplementedError, which is how a kernel refuses a dtype.
  bool was_refused() const { return was_refused_; }

  const OpTraits& traits;
  AtenCall call;
  int device_index = -1;
  // The distinct tensors, and a description of each.
  std::vector<at::Tensor> tensors;
  std::vector<AtenOperand> operands;
  std::vector<Element> numbers;
  // Whether its results' shapes follow from its signature.
  bool has_static_shapes;
  // Whether the kernel needs nothing but its numbers and a copy of each operand.
  bool needs_only_operands;
  // Everything that decides the types of the results, apart from `numbers`.
  std::string signature;

 private:
  void sign_settings();
  void find_device(c10::ArrayRef<c10::IValue> arguments);
  AtenCall::Argument capture(const c10::IValue& value, const c10::Argument& declared,
                             bool is_written);
  int capture_tensor(const at::Tensor& tensor, const c10::Argument& declared, bool is_written);
  int add_number(Element number);
  void sign_constant(const c10::IValue& value);
  bool has_overlapping_writes() const;

  bool has_empty_input_ = false, has_filled_input_ = false, can_wait_ = true;
  mutable bool was_refused_ = false;
};

// These add to a signature.
template <class T>
void append_bytes(std::string& signature, const T& plain) {
  signature.append(reinterpret_cast<const char*>(&plain), sizeof plain);
}
void append_geometry(std::string& signature, const Geometry& geometry);

}  // namespace markstep::frontend
