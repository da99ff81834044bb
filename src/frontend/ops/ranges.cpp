// Tensors that are made from their own positions. PyTorch's factories make an empty tensor on the
// device, and pass it to these `out=` overloads.
#include <cmath>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/ops/indexing.h"

namespace markstep::frontend {
namespace {

// Doubles hold every integer up to this.
constexpr double kLargestExactInteger = 0x1p53;

bool is_whole(const Number& number) { return number.kind == DType::kI64; }

// The number of elements, as eager counts them. It is not positive if there are none, or if eager
// refuses the range.
int64_t range_length(const Number& start, const Number& end, const Number& step, DType dtype) {
  if (step.real == 0 || !std::isfinite(step.real) || start.kind == DType::kC64 ||
      end.kind == DType::kC64 || step.kind == DType::kC64) {
    return 0;
  }
  int64_t span = 0;
  if (dtype == DType::kI64 && is_whole(start) && is_whole(end) && is_whole(step)) {
    const int64_t sign = step.integer > 0 ? 1 : -1;
    const bool overflows = __builtin_sub_overflow(end.integer, start.integer, &span) ||
                           __builtin_add_overflow(span, step.integer - sign, &span);
    return overflows || span == INT64_MIN ? 0 : span / step.integer;
  }
  const double length = std::ceil((end.real - start.real) / step.real);
  return length > 0 && length < kLargestExactInteger ? static_cast<int64_t>(length) : 0;
}

// Eager computes integers in int64, 16-bit floats in float32, and other floats in float64. Where
// that is exact, int64 gives the same values, and an accelerator has less trouble with it.
DType range_dtype(const Number& start, const Number& end, const Number& step, DType dtype) {
  const double exact = is_16_bit_float(dtype) ? 0x1p23 : kLargestExactInteger / 2;
  const auto is_exact = [&](const Number& number) {
    return is_whole(number) && std::abs(number.real) <= exact;
  };
  if (is_integer(dtype) || (is_exact(start) && is_exact(step) && std::abs(end.real) <= exact))
    return DType::kI64;
  return is_16_bit_float(dtype) ? DType::kF32 : DType::kF64;
}

Outcome lower_arange(Call& call, const Number& start, const Number& end, const Number& step,
                     const AnyTensor& out) {
  const DType dtype = out.dtype(), wide = range_dtype(start, end, step, dtype);
  const int64_t length = range_length(start, end, step, dtype);
  const Value first = converted_scalar(call, start, wide),
              stride = converted_scalar(call, step, wide);
  if (length <= 0 || !first || !stride || !is_common_dtype(dtype) || dtype == DType::kBool)
    return kDecline;
  const Value counts = cast(emit(call.graph(), Iota{length}), wide);
  return give(contiguous(cast(mul_add(counts, stride, first), dtype)));
}

Outcome lower_eye(Call& call, int64_t rows, int64_t columns, const AnyTensor& out) {
  if (rows <= 0 || columns <= 0 || !is_common_dtype(out.dtype())) return kDecline;
  const Dims shape{rows, columns};
  return give(contiguous(
      cast(equal(iota(call.graph(), shape, 0), iota(call.graph(), shape, 1)), out.dtype())));
}

Outcome lower_square_eye(Call& call, int64_t size, const AnyTensor& out) {
  return lower_eye(call, size, size, out);
}

}  // namespace

const Family kRangesFamily([](Lowerings& ops) {
  ops.add("arange.start_out", lower_arange);
  ops.add("eye.m_out", lower_eye);
  ops.add("eye.out", lower_square_eye);
});

}  // namespace markstep::frontend
