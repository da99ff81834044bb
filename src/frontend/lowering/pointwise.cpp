#include "frontend/lowering/pointwise.h"

#include <algorithm>
#include <cmath>

#include "frontend/lowering/pointwise_strides.h"
#include "frontend/lowering/promotion.h"
#include "ir/ops/indexing.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

// Whether `Scalar::to` gives this dtype without an error. It drops a fraction, and lets a negative
// integer wrap around in an unsigned dtype.
bool converts(const Number& number, DType dtype) {
  if (is_in(kOnInexact, dtype) || number.kind == DType::kBool) return number.fits(dtype);
  if (number.kind == DType::kC64 || !(std::abs(number.real) < 0x1p63)) return false;
  if (dtype == DType::kBool) return true;
  const int64_t whole = number.kind == DType::kF32 ? static_cast<int64_t>(std::floor(number.real))
                        : is_unsigned(dtype)       ? std::abs(number.integer)
                                                   : number.integer;
  return Number{DType::kI64, number.real, whole}.fits(dtype);
}

bool is_single_number(const TensorOrNumber& operand) {
  if (!operand.tensor) return true;
  for (int64_t axis = 0; axis < operand.tensor->rank(); ++axis) {
    if (operand.tensor->shape()[axis] != 1 && operand.tensor->strides()[axis] != 0) return false;
  }
  return true;
}

}  // namespace

bool Pointwise::look_at(int index, Value& /*later*/) {
  return call_.get(index, operands_.emplace_back());
}

bool Pointwise::look_at(int index, Condition& /*later*/) {
  MS_INVARIANT(operands_.size() == conditions_, "a condition must precede the other operands");
  ++conditions_;
  TensorOrNumber& operand = operands_.emplace_back();
  return call_.get(index, operand) && operand.tensor && operand.dtype() == DType::kBool;
}

bool Pointwise::look_at(int index, Factor& factor) {
  factors_.push_back(&factor);
  return call_.get(index, factor.number_);
}

bool Pointwise::look_at(int index, PromotedFactor& factor) {
  if (!look_at(index, static_cast<Factor&>(factor))) return false;
  promoted_numbers_.push_back(factor.number_);
  return true;
}

bool Pointwise::promote() {
  const std::optional<DType> common = promoted_dtype(promoted_operands(), promoted_numbers_);
  if (!common) return false;
  dtype_ = *common;
  if (has(kIntegersBecomeFloats) && !is_in(kOnInexact, dtype_)) dtype_ = Call::default_dtype();
  if ((static_cast<uint32_t>(takes_) & bits_of({dtype_})) == 0) return false;

  for (const TensorOrNumber& operand : operands_) {
    if (operand.tensor && !broadcast_into(shape_, operand.tensor->shape())) return false;
  }
  for (const TensorOrNumber& operand : promoted_operands()) {
    if (!accepts(operand)) return false;
  }

  keeps_second_precise_ =
      has(kKeepsSecondPrecise) && is_16_bit_float(dtype_) && is_single_number(operands_[1]);
  computed_dtype_ = has(kInOpmath) || keeps_second_precise_ ? opmath_dtype(dtype_) : dtype_;
  return settle_factors();
}

bool Pointwise::accepts(const TensorOrNumber& operand) const {
  const DType own = tensor_dtype(operand).value_or(operand.number.kind);
  if (own == DType::kBool && has(kNoBooleanOperand)) return false;
  if (has(kNoIntegerOperand) && !is_in(kOnInexact, own)) return false;
  const bool is_exempt = has(kLastMayBeAnyScalar) && &operand == &operands_.back() &&
                         (!operand.tensor || operand.tensor->rank() == 0);
  if (has(kSameDType) && !is_exempt && tensor_dtype(operand) != dtype_) return false;
  // ATen raises at once for a number that is zero, or wraps around to zero.
  const bool is_integer_divisor =
      has(kDividesBySecond) && is_integer(dtype_) && &operand == &operands_[1] && !operand.tensor;
  return !is_integer_divisor ||
         Element::of_integer(dtype_, operand.number.integer).as<int64_t>() != 0;
}

bool Pointwise::settle_factors() {
  for (Factor* factor : factors_) {
    if (!has(kChecksOwnFactors) && !converts(factor->number_, computed_dtype_)) return false;
    factor->call_ = &call_;
    factor->dtype_ = computed_dtype_;
  }
  return true;
}

void Pointwise::load(Value& value) {
  const bool is_second = next_ == 1;
  const TensorOrNumber& operand = operands_[next_++];
  const DType dtype = is_second && keeps_second_precise_ ? computed_dtype_ : dtype_;
  value =
      operand.tensor ? cast(operand.tensor->value(), dtype) : call_.scalar(operand.number, dtype);
  value = cast(value, computed_dtype_);
  if (is_second && has(kDividesBySecond) && is_integer(dtype_) && operand.tensor)
    value = value + cast(check_none(equal(value, 0), "ZeroDivisionError"), dtype_);
}

Value Pointwise::rounded(Value result) const {
  return broadcast(result.dtype() == computed_dtype_ ? cast(result, dtype_) : result, shape_);
}

Outcome Pointwise::finish(Value result) const {
  return result ? give(Result{rounded(result), result_strides()}) : kDecline;
}

Outcome Pointwise::finish(const std::pair<Value, Value>& results) const {
  const Dims strides = result_strides();
  return give(Result{rounded(results.first), strides}, Result{rounded(results.second), strides});
}

Dims Pointwise::result_strides() const {
  if (!call_.needs_strides()) return {};
  if (has(kContiguousResult)) return row_major_strides(shape_);
  const std::optional<Tensor>& first = operands_[0].tensor;
  if (has(kResultLikeFirst) && first && first->shape() == shape_) return first->preserved_strides();
  c10::SmallVector<IteratedOperand, 3> iterated;
  for (const TensorOrNumber& operand : operands_) {
    const bool is_converted = iterated.size() >= conditions_ && operand.dtype() != dtype_;
    iterated.push_back({operand.tensor ? &*operand.tensor : nullptr, is_converted});
  }
  if (has(kFirstComesLast)) std::ranges::rotate(iterated, iterated.begin() + 1);
  return pointwise_strides(iterated, shape_);
}

}  // namespace markstep::frontend
