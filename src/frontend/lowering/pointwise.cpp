#include "frontend/lowering/pointwise.h"

#include <algorithm>

#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

using Tensors = c10::SmallVector<const Tensor*, 3>;

// Each kind has one dtype here, so promotion takes the highest kind, whatever the operands' ranks.
int kind_of(DType dtype) {
  return dtype == DType::kF32 ? 2 : dtype == DType::kI64 ? 1 : dtype == DType::kBool ? 0 : -1;
}

// Positive if `a` lies outside `b` in memory, by the first tensor that can tell.
int compare_axes(const Tensors& tensors, const Dims& shape, int64_t a, int64_t b) {
  for (const Tensor* tensor : tensors) {
    const auto stride = [&](int64_t axis) {
      const int64_t own = axis - (shape.rank() - tensor->rank());
      return own < 0 || tensor->shape()[own] != shape[axis] ? 0 : tensor->strides()[own];
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

// TensorIterator's rule. The comparison is no total order, so the way of sorting matters.
Dims ordered_strides(const Tensors& tensors, const Dims& shape) {
  Dims inner_first = identity_order(shape.rank());
  std::ranges::reverse(inner_first);
  for (int64_t next = 1; next < shape.rank(); ++next) {
    for (int64_t moving = next, place = next - 1; place >= 0; --place) {
      const int order = compare_axes(tensors, shape, inner_first[place], inner_first[moving]);
      if (order < 0) break;
      if (order > 0) std::swap(inner_first[place], inner_first[std::exchange(moving, place)]);
    }
  }
  std::ranges::reverse(inner_first);
  return dense_strides(shape, inner_first);
}

}  // namespace

bool Pointwise::add_operand(int index, bool promotes) {
  auto& [operand, does_promote] = operands_.emplace_back();
  does_promote = promotes;
  return call_.get(index, operand) && kind_of(operand.dtype()) >= 0 &&
         (promotes || (operand.tensor && operand.dtype() == DType::kBool));
}

bool Pointwise::promote(bool in_place) {
  bool has_float_tensor = false, has_other_tensor = false, has_mask = false;
  for (const auto& [operand, promotes] : operands_) {
    if (operand.tensor && !broadcast_into(shape_, operand.tensor->shape())) return false;
    if (!promotes) continue;
    if (kind_of(operand.dtype()) > kind_of(dtype_)) dtype_ = operand.dtype();
    has_mask |= operand.dtype() == DType::kBool;
    if (operand.tensor)
      (operand.dtype() == DType::kF32 ? has_float_tensor : has_other_tensor) = true;
  }
  if (takes_ == Takes::kAnyAsFloats) dtype_ = DType::kF32;
  if ((takes_ == Takes::kFloats && (has_other_tensor || !has_float_tensor || has_mask)) ||
      (takes_ == Takes::kNumbers && has_mask) ||
      (takes_ == Takes::kNumbersAndMasks && dtype_ == DType::kBool) ||
      (takes_ == Takes::kMasks && dtype_ != DType::kBool) ||
      (dtype_ == DType::kF32 && !has_float_tensor && !Call::default_dtype_is_f32())) {
    return false;
  }
  const std::optional<Tensor>& self = operands_[0].first.tensor;
  if (in_place && (!self || self->shape() != shape_ || !self->is_writable())) return false;
  const auto is_fine = [&](const auto& entry) {
    const auto& [tensor, number] = entry.first;
    if (!tensor) return number.fits(dtype_);
    // Eager converts such a tensor first, and the copy's strides would steer the result's.
    if (entry.second && tensor->dtype() != dtype_ &&
        tensor->preserved_strides() != tensor->strides() && !tensor->is_contiguous() && !in_place) {
      return false;
    }
    return !in_place || self->is_apart_from(*tensor);
  };
  const auto fits = [&](const Number& number) {
    return number.kind != DType::kBool && number.fits(dtype_);
  };
  return std::ranges::all_of(operands_, is_fine) && std::ranges::all_of(factors_, fits);
}

void Pointwise::load(Value& value) {
  const Operand& operand = operands_[next_++].first;
  value =
      operand.tensor ? cast(operand.tensor->value(), dtype_) : call_.scalar(operand.number, dtype_);
}

Outcome Pointwise::finish(Value result, bool in_place, Leads leads) const {
  if (!result) return kDecline;
  result = broadcast(result, shape_);
  if (!in_place) return give(Result{result, result_strides(leads)});
  const Tensor& self = *operands_[0].first.tensor;
  if (kind_of(result.dtype()) > kind_of(self.dtype())) return kDecline;
  return give(self.write(cast(result, self.dtype())));
}

Dims Pointwise::result_strides(Leads leads) const {
  Tensors tensors;
  for (const auto& [operand, promotes] : operands_) {
    if (operand.tensor) tensors.push_back(&*operand.tensor);
  }
  if (leads == Leads::kSecond && tensors.size() > 1) std::swap(tensors[0], tensors[1]);
  const auto all = [&](auto holds) { return std::ranges::all_of(tensors, holds); };
  if (tensors.size() == operands_.size() &&
      all([&](const Tensor* each) { return each->shape() == shape_; })) {
    if (all(std::mem_fn(&Tensor::is_contiguous))) return row_major_strides(shape_);
    if (all(std::mem_fn(&Tensor::is_channels_last))) return dense_strides(shape_, {0, 2, 3, 1});
    const Dims& first = tensors[0]->strides();
    if (is_dense(shape_, first) &&
        all([&](const Tensor* each) { return each->strides() == first; }))
      return first;
  }
  return ordered_strides(tensors, shape_);
}

std::string in_place_name(std::string_view name) {
  if (name == "pow.Tensor_Scalar") return "pow_.Scalar";
  return std::string(name).insert(std::min(name.find('.'), name.size()), "_");
}

}  // namespace markstep::frontend
