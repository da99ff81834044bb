#include "frontend/lowering/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <c10/core/GradMode.h>

#include <cfloat>
#include <cmath>

#include "frontend/device/execution_ban.h"
#include "frontend/device/random_stream.h"
#include "frontend/storage/storage.h"
#include "ir/ops/elementwise.h"
#include "runtime/devices.h"
#include "runtime/host.h"

namespace markstep::frontend {
namespace {

const at::Tensor* first_device_tensor(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().is_xla()) return &value.toTensor();
    if (value.isTensorList()) return first_device_tensor(value.toListRef());
  }
  return nullptr;
}

bool is_none(const c10::IValue& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

bool to_number(const c10::Scalar& scalar, Number& number) {
  if (scalar.isFloatingPoint()) {
    number = {DType::kF32, scalar.toDouble()};
  } else if (scalar.isBoolean() || scalar.type() == c10::kLong) {
    number = {scalar.isBoolean() ? DType::kBool : DType::kI64, scalar.toDouble(), scalar.toLong()};
  } else if (scalar.isComplex()) {
    const c10::complex<double> value = scalar.toComplexDouble();
    number = {DType::kC64, value.real(), 0, value.imag()};
  } else {
    return false;
  }
  return true;
}

bool to_number(const at::Tensor& tensor, Number& number) {
  if (!tensor.is_cpu() || tensor.dim() != 0 || tensor.layout() != c10::kStrided ||
      tensor.is_neg() || tensor.is_conj() || tensor._is_zerotensor()) {
    return false;
  }
  // Python's numbers arrive as doubles and longs, many times in a step.
  const DType dtype = from_torch(tensor.scalar_type());
  const void* data = tensor.const_data_ptr();
  const bool is_read =
      dtype == DType::kF64 ? to_number(*static_cast<const double*>(data), number)
      : dtype == DType::kI64
          ? to_number(*static_cast<const int64_t*>(data), number)
          : is_arithmetic(dtype) && to_number(at::native::_local_scalar_dense_cpu(tensor), number);
  if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) number.tensor_dtype = dtype;
  return is_read;
}

bool can_negate(DType dtype) { return is_arithmetic(dtype) && dtype != DType::kBool; }

// Converts between a storage's elements and those of a tensor with these bits, in either direction.
Value apply_bits(const Geometry& geometry, Value value) {
  if (geometry.is_conjugate) value = conj(value);
  return geometry.is_negated ? -value : value;
}

}  // namespace

bool Tensor::is_contiguous() const { return impl_->is_contiguous(); }
bool Tensor::is_channels_last() const {
  return impl_->is_contiguous(c10::MemoryFormat::ChannelsLast);
}
bool Tensor::suggests_channels_last() const {
  return impl_->is_strides_like_channels_last() || impl_->is_strides_like_channels_last_3d();
}

Dims Tensor::preserved_strides() const {
  return impl_->is_non_overlapping_and_dense() ? strides()
                                               : Dims(at::infer_dense_strides(shape(), strides()));
}

bool Tensor::is_writable() const {
  return impl_->is_non_overlapping_and_dense() || !may_overlap_itself(geometry_);
}

std::span<const int64_t> Tensor::known_integers() const {
  constexpr int64_t kMostKnown = int64_t{1} << 17;
  const Buffer* buffer = storage_.contents->buffer.get();
  if (storage_.contents->pending != kNoValue || buffer == nullptr || buffer->job != 0 ||
      dtype() != DType::kI64 || geometry_.is_negated || !is_contiguous() ||
      geometry_.numel() > kMostKnown || geometry_.end_byte() > buffer->type.bytes()) {
    return {};
  }
  return {reinterpret_cast<const int64_t*>(buffer->memory.get()) + geometry_.offset,
          static_cast<size_t>(geometry_.numel())};
}

Value Tensor::value() const {
  return apply_bits(geometry_, read_view(*trace_, storage_, geometry_));
}

Result Tensor::write(Value value) const {
  MS_INVARIANT(value.dtype() == dtype() && value.shape() == shape(), "{} is written to {}{}",
               value.type(), dtype(), shape());
  write_view(*trace_, storage_, geometry_, apply_bits(geometry_, value));
  return {.argument = argument_};
}

bool Number::fits(DType dtype) const {
  const auto is_within = [&](double largest) {
    const auto fits_part = [&](double part) {
      return !std::isfinite(part) || std::abs(part) <= largest;
    };
    return fits_part(real) && fits_part(imaginary) && (kind != DType::kC64 || is_complex(dtype));
  };
  switch (real_dtype(dtype)) {
      // clang-format off
    case DType::kF32: return is_within(FLT_MAX);
    case DType::kF64: return is_within(DBL_MAX);
    case DType::kF16: return is_within(std::numeric_limits<c10::Half>::max());
    case DType::kBF16: return is_within(std::numeric_limits<c10::BFloat16>::max());
    default: break;
      // clang-format on
  }
  if (kind == DType::kBool) return is_arithmetic(dtype);
  if (kind != DType::kI64 || !is_integer(dtype)) return false;
  // The bits above the dtype's own must be copies of the sign.
  const int64_t above =
      integer >> std::min<int64_t>(8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1), 63);
  return above == 0 || (above == -1 && !is_unsigned(dtype));
}

bool Call::run(const Lowering& lowering, std::vector<c10::IValue>& stack, size_t arity) {
  const c10::ArrayRef<c10::IValue> arguments(stack.data() + stack.size() - arity, arity);
  const at::Tensor* first = first_device_tensor(arguments);
  if (first == nullptr) return false;
  const int device_index = first->device().index();
  c10::SmallVector<at::Tensor, 3> returns;
  bool accepted = false;
  device(device_index).record([&](Trace& trace) {
    Call call(trace, arguments.data(), device_index);
    const Outcome outcome = lowering(call);
    if (!outcome) return;
    accepted = true;
    for (const Result& result : *outcome) {
      at::Tensor& made = returns.emplace_back();
      if (result.argument >= 0) made = arguments[result.argument].toTensor();
      if (!result.value) continue;
      const Geometry geometry{result.value.dtype(), result.value.shape(), result.strides};
      made = new_tensor(device_index, geometry);
      if (geometry.numel() != 0)
        write_view(trace, storage_ref(made.storage()), geometry, result.value);
    }
  });
  if (!accepted) return false;
  stack.resize(stack.size() - arity);
  for (at::Tensor& tensor : returns) stack.emplace_back(std::move(tensor));
  return true;
}

bool Call::is_absent(int index) const { return is_none(arguments_[index]); }

bool Call::describe(const c10::IValue& value, Tensor& tensor, bool may_be_empty) const {
  if (!value.isTensor()) return false;
  const at::Tensor& given = value.toTensor();
  if (!given.is_xla() || given.device().index() != device_index_ ||
      (given.numel() == 0 && !may_be_empty) || given.layout() != c10::kStrided ||
      given.is_nested() || given._is_zerotensor() ||
      (given.is_neg() && !can_negate(from_torch(given.scalar_type())))) {
    return false;
  }
  tensor.trace_ = &trace_;
  tensor.impl_ = given.unsafeGetTensorImpl();
  tensor.geometry_ = geometry_of(given);
  tensor.storage_ = storage_ref(given.storage(), tensor.geometry_);
  return true;
}

bool Call::get(int index, Tensor& tensor) const {
  tensor.argument_ = index;
  return describe(arguments_[index], tensor);
}

bool Call::get(int index, std::vector<Tensor>& tensors) const {
  return std::ranges::all_of(arguments_[index].toListRef(), [&](const c10::IValue& item) {
    return describe(item, tensors.emplace_back());
  });
}

bool Call::get(int index, AnyTensor& tensor) const {
  tensor.argument_ = index;
  return describe(arguments_[index], tensor, true);
}

bool Call::get(int index, std::vector<AnyTensor>& tensors) const {
  return std::ranges::all_of(arguments_[index].toListRef(), [&](const c10::IValue& item) {
    return describe(item, tensors.emplace_back(), true);
  });
}

bool Call::get(int index, std::vector<std::optional<Tensor>>& tensors) const {
  return std::ranges::all_of(arguments_[index].toListRef(), [&](const c10::IValue& item) {
    std::optional<Tensor>& tensor = tensors.emplace_back();
    return is_none(item) || describe(item, tensor.emplace());
  });
}

bool Call::get(int index, DType& dtype) const {
  if (!arguments_[index].isInt()) return false;
  dtype = from_torch(arguments_[index].toScalarType());
  return true;
}

bool Call::get(int index, std::vector<double>& reals) const {
  if (!arguments_[index].isDoubleList()) return false;
  reals = arguments_[index].toDoubleVector();
  return true;
}

bool Call::get(int index, Number& number) const {
  const c10::IValue& value = arguments_[index];
  if (value.isTensor()) return to_number(value.toTensor(), number);
  return value.isScalar() && to_number(value.toScalar(), number);
}

bool Call::get(int index, TensorOrNumber& either) const {
  const c10::IValue& value = arguments_[index];
  return value.isTensor() && value.toTensor().is_xla() ? get(index, either.tensor.emplace())
                                                       : get(index, either.number);
}

bool Call::get(int index, int64_t& integer) const {
  if (!arguments_[index].isInt()) return false;
  integer = arguments_[index].toInt();
  return true;
}

bool Call::get(int index, double& real) const {
  if (!arguments_[index].isDouble()) return false;
  real = arguments_[index].toDouble();
  return true;
}

bool Call::get(int index, bool& flag) const {
  if (!arguments_[index].isBool()) return false;
  flag = arguments_[index].toBool();
  return true;
}

bool Call::get(int index, Dims& integers) const {
  if (!arguments_[index].isList()) return false;
  for (const c10::IValue& item : arguments_[index].toListRef()) {
    if (!item.isInt() && !item.isBool()) return false;
    integers.push_back(item.isInt() ? item.toInt() : int64_t{item.toBool()});
  }
  return true;
}

bool Call::get(int index, std::string_view& word) const {
  if (!arguments_[index].isString()) return false;
  word = arguments_[index].toStringView();
  return true;
}

Value Call::scalar(const Number& number, DType dtype) const {
  return trace_.scalar(dtype, number.kind == DType::kI64
                                  ? Element::of_integer(dtype, number.integer)
                                  : Element::of(dtype, number.real, number.imaginary));
}

Value Call::key(Randomness randomness) const {
  return trace_.scalar(
      DType::kI64, Element::of(next_random_key(arguments_[randomness.argument], device_index_)));
}

void Call::note_matmul(const Type& left, const Type& right) const {
  Decoding& decoding = trace_.decoding();
  if (c10::GradMode::is_enabled() || trace_.is_updating() || !is_execution_allowed() ||
      is_in_backward())
    decoding.keep_whole();
  decoding.note_matmul(left.shape.end()[-2], right.bytes());
}

DType Call::default_dtype() { return from_torch(c10::get_default_dtype_as_scalartype()); }

Result in_format(Value value, bool channels_last) {
  const Dims order = (channels_last ? channels_last_order : identity_order)(value.rank());
  return {value, dense_strides(value.shape(), order)};
}

}  // namespace markstep::frontend
