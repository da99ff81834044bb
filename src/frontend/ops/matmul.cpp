#include "ir/ops/matmul.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

template <int64_t kRank>
Outcome multiply(Call& /*call*/, const Floats& a, const Floats& b) {
  if (a.rank() != kRank || !Matmul::accepts(a.shape(), b.shape())) return kDecline;
  return give(contiguous(matmul(a.value(), b.value())));
}

template <int64_t kRank>
Outcome multiply_add(Call& call, const Floats& bias, const Floats& a, const Floats& b,
                     const Number& beta, const Number& alpha) {
  // A factor of 0 ignores its operand, even a NaN there.
  if (a.rank() != kRank || !Matmul::accepts(a.shape(), b.shape()) || alpha.real == 0 ||
      !alpha.fits(DType::kF32) || !beta.fits(DType::kF32)) {
    return kDecline;
  }
  const auto scaled = [&](Value x, const Number& factor) {
    return factor.is_exactly(1) ? x : x * call.scalar(factor, DType::kF32);
  };
  const Value result = scaled(matmul(a.value(), b.value()), alpha);
  if (!broadcasts_to(bias.shape(), result.shape())) return kDecline;
  return give(contiguous(beta.real == 0 ? result : result + scaled(bias.value(), beta)));
}

}  // namespace

const Family kMatmulFamily([](Lowerings& ops) {
  ops.add("mm", multiply<2>);
  ops.add("bmm", multiply<3>);
  ops.add("addmm", multiply_add<2>);
  ops.add("baddbmm", multiply_add<3>);
});

}  // namespace markstep::frontend
