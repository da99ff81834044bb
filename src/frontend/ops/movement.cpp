#include "ir/ops/movement.h"

#include <algorithm>

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"

namespace markstep::frontend {
namespace {

// Numbered as `c10::MemoryFormat`.
enum MemoryFormat : uint8_t { kContiguous, kPreserve, kChannelsLast };

Outcome clone(Call& /*call*/, const Tensor& self, std::optional<int64_t> format) {
  if (format.value_or(kPreserve) == kPreserve)
    return give(Result{self.value(), self.preserved_strides()});
  if (format == kContiguous) return give(contiguous(self.value()));
  return format == kChannelsLast && self.rank() == 4 ? give(in_format(self.value(), true))
                                                     : kDecline;
}

Outcome copy_(Call& /*call*/, const Tensor& self, const Tensor& source) {
  const bool converts =
      self.dtype() == source.dtype() || (is_castable(self.dtype()) && is_castable(source.dtype()));
  if (!converts || !broadcasts_to(source.shape(), self.shape()) || !self.is_writable() ||
      !self.is_apart_from(source)) {
    return kDecline;
  }
  return give(self.write(broadcast(cast(source.value(), self.dtype()), self.shape())));
}

bool can_hold(const Tensor& self, const Number& number) {
  const DType dtype = self.dtype();
  return self.is_writable() && number.fits(dtype) &&
         (dtype == DType::kF32 || dtype == DType::kI64 || dtype == DType::kBool);
}

Outcome fill_(Call& call, const Tensor& self, const Number& number) {
  if (!can_hold(self, number)) return kDecline;
  return give(self.write(broadcast(call.scalar(number, self.dtype()), self.shape())));
}

Outcome zero_(Call& call, const Tensor& self) {
  if (!self.is_writable()) return kDecline;
  return give(self.write(broadcast(constant(call.graph(), self.dtype(), 0), self.shape())));
}

Outcome masked_fill_(Call& call, const Tensor& self, const Mask& mask, const Number& number) {
  if (!can_hold(self, number) || !broadcasts_to(mask.shape(), self.shape()) ||
      !self.is_apart_from(mask)) {
    return kDecline;
  }
  return give(self.write(where(mask.value(), call.scalar(number, self.dtype()), self.value())));
}

Outcome cat(Call& call, const std::vector<Tensor>& tensors, int64_t dim) {
  const Tensor& first = tensors[0];
  const auto axis = axis_of(dim, first.rank());
  if (!axis) return kDecline;
  Values parts;
  for (const Tensor& tensor : tensors) {
    if (tensor.rank() != first.rank() || tensor.dtype() != first.dtype()) return kDecline;
    Dims shape = tensor.shape();
    shape[*axis] = first.shape()[*axis];
    if (shape != first.shape()) return kDecline;
    parts.push_back(tensor.value());
  }
  return give(in_format(emit(call.graph(), Concat{*axis}, parts),
                        std::ranges::all_of(tensors, &Tensor::suggests_channels_last)));
}

}  // namespace

const Family kMovementFamily([](Lowerings& ops) {
  ops.add("clone", clone);
  ops.add("copy_", copy_);
  ops.add("fill_.Scalar", fill_);
  ops.add("zero_", zero_);
  ops.add("masked_fill_.Scalar", masked_fill_);
  ops.add("cat", cat);
});

}  // namespace markstep::frontend
