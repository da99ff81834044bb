// PyTorch's own kernel reads the groups' ends on the host, and slices by them. That would end the
// program at each call, and compile a new one whenever a group's size changes.
#include "ir/composites/grouped_matmul.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/matmul.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

// Eager requires each row or each column of an operand to start at a multiple of 16 bytes, and pads
// the rows of its result likewise.
int64_t row_alignment(DType dtype) { return 16 / size_of(dtype); }

bool is_aligned_matrix(const Tensor& x) {
  if (x.rank() != 2 && x.rank() != 3) return false;
  const auto lies_along = [&](int64_t inner, int64_t outer) {
    return x.strides()[inner] == 1 && x.strides()[outer] >= x.shape()[inner];
  };
  const int64_t rows = x.rank() - 2, columns = x.rank() - 1;
  const bool is_transposed = lies_along(rows, columns);
  return (is_transposed || lies_along(columns, rows)) &&
         x.strides()[is_transposed ? columns : rows] % row_alignment(x.dtype()) == 0;
}

Outcome with_aligned_rows(Value result) {
  Dims padded = result.shape();
  padded.back() = round_up(padded.back(), row_alignment(result.dtype()));
  return give(Result{result, row_major_strides(padded)});
}

Outcome grouped_mm(Call& call, const Tensor& a, const Tensor& b,
                   const std::optional<TensorOf<DType::kI32>>& ends, Unused /*bias*/,
                   std::optional<DType> result_dtype) {
  constexpr int kBiasArgument = 3;
  const DType dtype = a.dtype();
  if (opmath_dtype(dtype) != DType::kF32 || b.dtype() != dtype ||
      result_dtype.value_or(dtype) != dtype || !call.is_absent(kBiasArgument) ||
      !is_aligned_matrix(a) || !is_aligned_matrix(b)) {
    return kDecline;
  }
  if (!ends) {
    if (a.rank() != 3 || !Matmul::accepts(a.shape(), b.shape())) return kDecline;
    return with_aligned_rows(matmul(a.value(), b.value()));
  }
  // Groups of b's columns are groups of rows in the transposed product.
  const bool is_transposed = a.rank() == 3;
  const Value first = is_transposed ? transpose(b.value()) : a.value();
  const Value second = is_transposed ? transpose(a.value()) : b.value();
  if (!GroupedMatmul::accepts(first.shape(), second.shape(), ends->shape()) ||
      ends->strides()[0] != 1) {
    return kDecline;
  }
  const Value result = emit(GroupedMatmul{}, {first, second, ends->value()});
  return with_aligned_rows(is_transposed ? transpose(result) : result);
}

}  // namespace

const Family kGroupedMatmulFamily([](Lowerings& ops) { ops.add("_grouped_mm", grouped_mm); });

}  // namespace markstep::frontend
