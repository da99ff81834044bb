// One ATen call, as a lowering sees it. This header needs none of PyTorch's large headers.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "frontend/storage/storage_view.h"

namespace c10 {
struct IValue;
struct TensorImpl;
}  // namespace c10

namespace markstep::frontend {

// One tensor that an op returns: a new one with this value and these strides, or an argument.
struct Result {
  Value value = {};  // With neither a value nor an argument, the tensor is undefined.
  Dims strides = {};
  int argument = -1;
};

// The outcome is empty if the lowering declines. The op then runs on ATen, which also raises
// eager's errors, so a lowering accepts only what is plainly valid. It must decline before it
// writes.
using Outcome = std::optional<c10::SmallVector<Result, 1>>;
inline constexpr std::nullopt_t kDecline = std::nullopt;

template <class... Results>
Outcome give(Results... results) {
  Outcome outcome(std::in_place);
  (outcome->push_back(std::move(results)), ...);
  return outcome;
}

// A tensor on the device that has at least one element.
class Tensor {
 public:
  DType dtype() const { return geometry_.dtype; }
  const Dims& shape() const { return geometry_.sizes; }
  const Dims& strides() const { return geometry_.strides; }
  int64_t rank() const { return shape().rank(); }

  bool is_contiguous() const;
  // These two are ATen's `is_contiguous(channels_last)` and `suggest_memory_format()`.
  bool is_channels_last() const;
  bool suggests_channels_last() const;
  // The strides of a copy in `preserve_format`.
  Dims preserved_strides() const;

  // Whether no two of its elements can be the same memory.
  bool is_writable() const;
  bool shares_storage(const Tensor& other) const {
    return storage_.contents == other.storage_.contents;
  }
  bool may_overlap(const Tensor& other) const {
    return shares_storage(other) && frontend::may_overlap(geometry_, other.geometry_);
  }
  // Whether writing it elementwise while reading `other` is plainly safe.
  bool is_apart_from(const Tensor& other) const {
    return !may_overlap(other) || geometry_ == other.geometry_;
  }

  // Its elements, if they came from the host, lie in a row, and are few enough to look at.
  std::span<const int64_t> known_integers() const;

  // Both apply the tensor's conjugate and negative bits, so a lowering never sees those.
  Value value() const;
  // The result is this argument itself, for the op to return.
  Result write(Value value) const;

 private:
  friend class Call;

  Trace* trace_ = nullptr;
  const c10::TensorImpl* impl_ = nullptr;
  StorageRef storage_{};
  Geometry geometry_;
  int argument_ = -1;
};

// The same, but it may have no elements. Then it has no value either.
struct AnyTensor : Tensor {
  bool is_empty() const { return product(shape()) == 0; }
};

// A tensor with a certain dtype.
template <DType kDType>
struct TensorOf : Tensor {};
using Floats = TensorOf<DType::kF32>;
using MaybeFloats = std::optional<Floats>;
using Indices = TensorOf<DType::kI64>;
using Mask = TensorOf<DType::kBool>;

// A Scalar, or a tensor of no axes on the host.
struct Number {
  DType kind = DType::kF32;  // Or kI64, kBool or kC64.
  double real = 0;
  int64_t integer = 0;
  double imaginary = 0;
  // The dtype of the host tensor that it came from. A Scalar or a wrapped number has none.
  std::optional<DType> tensor_dtype = {};

  bool is_exactly(int64_t whole) const { return kind == DType::kI64 && integer == whole; }
  // Whether it converts to `dtype` with no error and no change of kind.
  bool fits(DType dtype) const;
};

struct TensorOrNumber {
  std::optional<Tensor> tensor;
  Number number;

  DType dtype() const { return tensor ? tensor->dtype() : number.kind; }
};

// An op's generator argument.
struct Randomness {
  int argument;
};

struct Unused {};

class Call;
using Lowering = std::function<Outcome(Call&)>;

class Call {
 public:
  // Replaces the last `arity` values of the stack with the results. Returns false, and leaves the
  // stack as it was, if the lowering declined.
  static bool run(const Lowering& lowering, std::vector<c10::IValue>& stack, size_t arity);

  bool is_absent(int index) const;
  // Each returns false if the argument is not of that kind.
  bool get(int index, Tensor& tensor) const;
  bool get(int index, std::vector<Tensor>& tensors) const;
  bool get(int index, AnyTensor& tensor) const;
  bool get(int index, std::vector<AnyTensor>& tensors) const;
  bool get(int index, std::vector<std::optional<Tensor>>& tensors) const;
  bool get(int index, DType& dtype) const;
  bool get(int index, std::vector<double>& reals) const;
  bool get(int index, Number& number) const;
  bool get(int index, TensorOrNumber& either) const;
  bool get(int index, int64_t& integer) const;
  bool get(int index, double& real) const;
  bool get(int index, bool& flag) const;
  bool get(int index, Dims& integers) const;  // It takes a list of flags too.
  bool get(int index, std::string_view& word) const;
  static bool get(int index, Randomness& randomness) { return (randomness.argument = index) >= 0; }
  static bool get(int /*index*/, Unused& /*unused*/) { return true; }
  template <DType kDType>
  bool get(int index, TensorOf<kDType>& tensor) const {
    return get(index, static_cast<Tensor&>(tensor)) && tensor.dtype() == kDType;
  }
  template <class T>
  bool get(int index, std::optional<T>& maybe) const {
    return is_absent(index) || get(index, maybe.emplace());
  }

  // False if the results go into tensors that keep their strides, as in an in-place op. A lowering
  // may then leave the strides of its results empty.
  bool needs_strides() const { return needs_strides_; }

  Graph& graph() const { return trace_.graph(); }
  // Values that may differ at the next step without a new compile.
  Value scalar(const Number& number, DType dtype) const;
  Value scalar(double real, DType dtype = DType::kF32) const {
    return scalar(Number{DType::kF32, real}, dtype);
  }
  Value key(Randomness randomness) const;
  // Tells the trace of a product, so that it can tell generation from other work.
  void note_matmul(const Type& left, const Type& right) const;

  static DType default_dtype();

 private:
  friend class WritingForm;

  Call(Trace& trace, const c10::IValue* arguments, int device_index)
      : trace_(trace), arguments_(arguments), device_index_(device_index) {}

  bool describe(const c10::IValue& value, Tensor& tensor, bool may_be_empty = false) const;

  Trace& trace_;
  const c10::IValue* arguments_;
  int device_index_;
  bool needs_strides_ = true;
};

// A new tensor, in the format that eager gives it.
inline Result contiguous(Value value) { return {value, row_major_strides(value.shape())}; }
Result in_format(Value value, bool channels_last);

// The axis that `dim` names, if it is in range.
inline std::optional<int64_t> axis_of(int64_t dim, int64_t rank) {
  if (dim < -rank || dim >= rank) return std::nullopt;
  return dim < 0 ? dim + rank : dim;
}

// An option such as a stride, given once or for each of `axes` axes. Otherwise -1.
inline int64_t option_along(const Dims& list, int64_t axis, int64_t axes) {
  return list.rank() == axes ? list[axis] : list.rank() == 1 ? list[0] : -1;
}

}  // namespace markstep::frontend
