#include "ir/ops/matmul.h"

#include <cmath>

#include "frontend/lowering/lowering.h"
#include "ir/composites/addmm.h"
#include "ir/ops/reductions.h"

namespace markstep::frontend {
namespace {

bool can_multiply(const Tensor& a, const Tensor& b) {
  const DType dtype = a.dtype();
  return b.dtype() == dtype && is_arithmetic(dtype) && dtype != DType::kBool &&
         dtype != DType::kC32 && !is_wide_unsigned(dtype);
}

// The operands of `mm`, `bmm` or `mv`. A vector is multiplied as a matrix of one column.
template <int64_t kRankOfA, int64_t kRankOfB>
struct MatmulOperands {
  static constexpr bool kHasVector = kRankOfB == 1;
  const AnyTensor &a, &b;

  // Nothing if the operands do not suit each other, or if their product has no elements.
  std::optional<Dims> result_shape() const {
    if (a.rank() != kRankOfA || b.rank() != kRankOfB || !can_multiply(a, b)) return std::nullopt;
    if (kHasVector ? a.shape()[1] != b.shape()[0] : !Matmul::accepts(a.shape(), b.shape()))
      return std::nullopt;
    Dims shape(a.shape().begin(), a.shape().end() - 1);
    if (!kHasVector) shape.push_back(b.shape().back());
    return product(shape) == 0 ? std::nullopt : std::optional(shape);
  }

  static Value as_matrix(Value x) { return kHasVector ? along_axis(x, 0, 2) : x; }

  Value multiplied(Call& call, const Dims& shape) const {
    if (a.is_empty()) return broadcast(constant(call.graph(), a.dtype(), 0), shape);
    const Value left = a.value(), right = as_matrix(b.value());
    call.note_matmul(left.type(), right.type());
    return reshape(matmul(left, right), shape);
  }

  // Whether eager calls BLAS, which reads neither operand if alpha is 0, and so ignores their NaNs.
  bool is_for_blas(const Dims& shape) const {
    constexpr int64_t kLeastBatchedMultiplications = 400;
    if (kRankOfA == 3) return shape[1] * shape[2] * a.shape()[2] >= kLeastBatchedMultiplications;
    return !is_16_bit_float(a.dtype()) && !(kHasVector && is_complex(a.dtype()));
  }
};

// Alpha or beta, as eager converts it. Beside integers it loses its fraction.
std::optional<Number> matmul_factor(Number number, DType dtype) {
  if (is_integer(dtype) && number.kind == DType::kF32 && std::abs(number.real) < 0x1p62)
    number = {DType::kI64, std::trunc(number.real), static_cast<int64_t>(number.real)};
  return number.fits(opmath_dtype(dtype)) ? std::optional(number) : std::nullopt;
}

template <int64_t kRankOfA, int64_t kRankOfB>
Outcome multiply_matrices(Call& call, const AnyTensor& a, const AnyTensor& b) {
  const MatmulOperands<kRankOfA, kRankOfB> operands{a, b};
  const auto shape = operands.result_shape();
  return shape ? give(contiguous(operands.multiplied(call, *shape))) : kDecline;
}

template <int64_t kRankOfA, int64_t kRankOfB>
Outcome multiply_and_add(Call& call, const Tensor& addend, const AnyTensor& a, const AnyTensor& b,
                         const Number& given_beta, const Number& given_alpha) {
  const MatmulOperands<kRankOfA, kRankOfB> operands{a, b};
  const DType dtype = a.dtype(), opmath = opmath_dtype(dtype);
  const auto shape = operands.result_shape();
  const auto alpha = matmul_factor(given_alpha, dtype), beta = matmul_factor(given_beta, dtype);
  if (!shape || !alpha || !beta || addend.dtype() != dtype ||
      !broadcasts_to(addend.shape(), *shape)) {
    return kDecline;
  }
  const auto is_zero = [](const Number& factor) {
    return factor.real == 0 && factor.imaginary == 0;
  };
  const auto scaled = [&](Value x, const Number& factor) {
    return factor.is_exactly(1) ? x : cast(cast(x, opmath) * call.scalar(factor, opmath), dtype);
  };
  // If beta is 0, the addend is ignored even where it is NaN.
  const auto addend_or_zero = [&] {
    return is_zero(*beta) ? constant(call.graph(), dtype, 0) : addend.value();
  };
  if (a.is_empty() || (is_zero(*alpha) && operands.is_for_blas(*shape)))
    return give(contiguous(broadcast(scaled(addend_or_zero(), *beta), *shape)));
  if (dtype == opmath || (is_zero(*beta) && alpha->is_exactly(1))) {
    const Value result = scaled(operands.multiplied(call, *shape), *alpha);
    return give(contiguous(is_zero(*beta) ? result : result + scaled(addend.value(), *beta)));
  }
  Values inputs{a.value(), operands.as_matrix(b.value()), operands.as_matrix(addend_or_zero())};
  call.note_matmul(inputs[0].type(), inputs[1].type());
  if (!alpha->is_exactly(1) || !beta->is_exactly(1))
    inputs.append({call.scalar(*alpha, opmath), call.scalar(*beta, opmath)});
  return give(contiguous(reshape(emit(call.graph(), Addmm{}, inputs), *shape)));
}

template <bool kConjugatesFirst>
Outcome inner_product(Call& /*call*/, const Tensor& a, const Tensor& b) {
  if (a.rank() != 1 || a.shape() != b.shape() || !can_multiply(a, b)) return kDecline;
  const Value x = kConjugatesFirst ? conj(a.value()) : a.value(), y = b.value();
  // A sum of float32 terms can fuse with the ops that give its operands, as no matmul can.
  const Value result = opmath_dtype(a.dtype()) == DType::kF32
                           ? sum(cast(x, DType::kF32) * cast(y, DType::kF32), {0})
                           : matmul(along_axis(x, 1, 2), along_axis(y, 0, 2));
  return give(contiguous(reshape(cast(result, a.dtype()), {})));
}

}  // namespace

const Family kMatmulFamily([](Lowerings& ops) {
  ops.add("mm", multiply_matrices<2, 2>);
  ops.add("bmm", multiply_matrices<3, 3>);
  ops.add("mv", multiply_matrices<2, 1>);
  ops.add("addmm", multiply_and_add<2, 2>);
  ops.add("baddbmm", multiply_and_add<3, 3>);
  ops.add("addmv", multiply_and_add<2, 1>);
  ops.add("dot", inner_product<false>);
  ops.add("vdot", inner_product<true>);
});

}  // namespace markstep::frontend
