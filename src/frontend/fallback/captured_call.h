#pragma once

#include <string>

#include "frontend/fallback/op_traits.h"
#include "ir/ops/sources.h"
#include "runtime/aten_call.h"

namespace markstep::frontend {

// One call of an op, taken apart into what repeats and the data of this time.
class CapturedCall {
 public:
  // A device storage, a host storage, or else a scalar.
  struct Input {
    DType dtype;
    c10::Storage storage = {};
    Element scalar = {};
    bool is_written = false;
  };

  CapturedCall(const c10::OperatorHandle& op, const OpTraits& facts,
               c10::ArrayRef<c10::IValue> arguments);

  // The offsets of its tensors that are windows on larger storages, and the sizes of those. The
  // signature leaves these out, since few results depend on them.
  std::string placement() const;
  const OpTraits& facts() const { return facts_; }

  AtenCall call;
  std::vector<Input> inputs;
  int device_index = -1;
  bool can_wait;
  // Equal for calls whose results have the same types, unless those depend on `placement`.
  std::string signature;

 private:
  void sign_settings();
  void find_device(c10::ArrayRef<c10::IValue> arguments);
  AtenCall::Argument capture(const c10::IValue& value, const c10::Argument& declared,
                             bool is_written);
  AtenCall::Tensor capture_tensor(const at::Tensor& tensor, bool is_written, bool is_index);
  AtenCall::Number capture_number(const c10::IValue& number);
  int add_input(Input input);
  void sign_constant(const c10::IValue& value);
  template <class T>
  void sign(const T& plain) {
    signature.append(reinterpret_cast<const char*>(&plain), sizeof plain);
  }

  const OpTraits& facts_;
  std::vector<at::Tensor> distinct_;
};

}  // namespace markstep::frontend
