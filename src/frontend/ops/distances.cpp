#include "ir/composites/distances.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

bool has_distance_kernel(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; }

// Two batches of matrices, whose batch axes broadcast against each other.
struct CdistOperands {
  const Tensor &a, &b;
  Dims batch;

  static std::optional<CdistOperands> of(const Tensor& a, const Tensor& b, double p) {
    if (a.rank() < 2 || b.rank() < 2 || a.shape().back() != b.shape().back() ||
        a.dtype() != b.dtype() || !(p >= 0)) {
      return std::nullopt;
    }
    Dims batch(a.shape().begin(), a.shape().end() - 2);
    if (!broadcast_into(batch, Dims(b.shape().begin(), b.shape().end() - 2))) return std::nullopt;
    return CdistOperands{a, b, batch};
  }

  static int64_t rows(const Tensor& x) { return x.shape().end()[-2]; }
  Dims batch_of(int64_t height, int64_t width) const {
    Dims shape = batch;
    shape.append({height, width});
    return shape;
  }
  Value value(const Tensor& x) const {
    return broadcast(x.value(), batch_of(rows(x), x.shape().back()));
  }
  bool gives(const Tensor& distances) const {
    return distances.dtype() == a.dtype() && distances.shape() == batch_of(rows(a), rows(b));
  }
};

Outcome cdist(Call& /*call*/, const Tensor& a, const Tensor& b, double p,
              std::optional<int64_t> given_mode) {
  enum Mode : uint8_t { kMatmulIfLarge, kAlwaysMatmul, kNeverMatmul };
  constexpr int64_t kMostSmallRows = 25;
  const int64_t mode = given_mode.value_or(kMatmulIfLarge);
  const auto operands = CdistOperands::of(a, b, p);
  if (!operands || mode < kMatmulIfLarge || mode > kNeverMatmul) return kDecline;
  const bool is_large = std::max(CdistOperands::rows(a), CdistOperands::rows(b)) > kMostSmallRows;
  const Cdist op{p, p == 2 && (mode == kAlwaysMatmul || (mode == kMatmulIfLarge && is_large))};
  if (!(op.allows_matmul ? is_floating(a.dtype()) : has_distance_kernel(a.dtype())))
    return kDecline;
  return give(contiguous(emit(op, {operands->value(a), operands->value(b)})));
}

Outcome cdist_backward(Call& /*call*/, const Tensor& gradient, const Tensor& a, const Tensor& b,
                       double p, const Tensor& distances) {
  const auto operands = CdistOperands::of(a, b, p);
  if (!operands || !has_distance_kernel(a.dtype()) || !operands->gives(gradient) ||
      !operands->gives(distances)) {
    return kDecline;
  }
  return give(contiguous(emit(CdistGrad{p}, {gradient.value(), operands->value(a),
                                             operands->value(b), distances.value()})));
}

bool has_pdist(const Tensor& x, double p) {
  return x.rank() == 2 && x.shape()[0] > 1 && x.is_contiguous() && has_distance_kernel(x.dtype()) &&
         p >= 0;
}

Outcome pdist(Call& /*call*/, const Tensor& x, double p) {
  return has_pdist(x, p) ? give(contiguous(emit(Pdist{p}, {x.value()}))) : kDecline;
}

Outcome pdist_backward(Call& /*call*/, const Tensor& gradient, const Tensor& x, double p,
                       const Tensor& distances) {
  const auto is_for_pairs = [&](const Tensor& pairs) {
    return pairs.dtype() == x.dtype() && pairs.shape() == Dims{pair_count(x.shape()[0])};
  };
  if (!has_pdist(x, p) || !is_for_pairs(gradient) || !is_for_pairs(distances) ||
      !distances.is_contiguous()) {
    return kDecline;
  }
  return give(contiguous(emit(PdistGrad{p}, {gradient.value(), x.value(), distances.value()})));
}

}  // namespace

const Family kDistancesFamily([](Lowerings& ops) {
  ops.add("_cdist_forward", cdist);
  ops.add("_cdist_backward", cdist_backward);
  ops.add("_pdist_forward", pdist);
  ops.add("_pdist_backward", pdist_backward);
});

}  // namespace markstep::frontend
