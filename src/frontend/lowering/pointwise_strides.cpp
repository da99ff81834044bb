#include "frontend/lowering/pointwise_strides.h"

#include <algorithm>

namespace markstep::frontend {
namespace {

// Positive if `a` lies outside `b` in memory, by the first operand that can tell.
int compare_axes(std::span<const Dims> operands, const Dims& shape, int64_t a, int64_t b) {
  for (const Dims& strides : operands) {
    if (strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] != strides[b]) return strides[a] > strides[b] ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

Dims strides_along(const IteratedOperand& operand, const Dims& shape) {
  const Tensor& tensor = *operand.tensor;
  Dims strides(shape.size() - tensor.rank(), 0);
  strides.append(operand.is_converted ? tensor.preserved_strides() : tensor.strides());
  for (int64_t back = 1; back <= tensor.rank(); ++back) {
    if (tensor.shape().end()[-back] != shape.end()[-back]) strides.end()[-back] = 0;
  }
  return strides;
}

}  // namespace

// The comparison is no total order, so the way of sorting matters.
Dims ordered_strides(const Dims& shape, std::span<const Dims> operands) {
  Dims inner_first = identity_order(shape.rank());
  std::ranges::reverse(inner_first);
  for (int64_t next = 1; next < shape.rank(); ++next) {
    for (int64_t moving = next, place = next - 1; place >= 0; --place) {
      const int order = compare_axes(operands, shape, inner_first[place], inner_first[moving]);
      if (order < 0) break;
      if (order > 0) std::swap(inner_first[place], inner_first[std::exchange(moving, place)]);
    }
  }
  std::ranges::reverse(inner_first);
  return dense_strides(shape, inner_first);
}

Dims pointwise_strides(std::span<const IteratedOperand> operands, const Dims& shape) {
  const bool have_one_shape = std::ranges::all_of(operands, [&](const IteratedOperand& each) {
    return each.tensor != nullptr && each.tensor->shape() == shape;
  });
  const auto is_contiguous = [](const IteratedOperand& each) {
    return each.tensor->is_contiguous();
  };
  if (shape.rank() <= 1 || (have_one_shape && std::ranges::all_of(operands, is_contiguous)))
    return row_major_strides(shape);

  c10::SmallVector<Dims, 3> all;
  for (const IteratedOperand& operand : operands) {
    if (operand.tensor != nullptr) all.push_back(strides_along(operand, shape));
  }
  return have_one_shape ? same_shape_strides(shape, all) : ordered_strides(shape, all);
}

Dims same_shape_strides(const Dims& shape, std::span<const Dims> operands) {
  const auto all_lie_as = [&](const Dims& wanted) {
    return std::ranges::all_of(operands,
                               [&](const Dims& each) { return same_strides(shape, each, wanted); });
  };
  if (Dims wanted = row_major_strides(shape); all_lie_as(wanted)) return wanted;
  if (shape.rank() == 4) {
    if (Dims wanted = dense_strides(shape, channels_last_order(4)); all_lie_as(wanted))
      return wanted;
  }
  const bool are_alike = std::ranges::count(operands, operands[0]) == std::ssize(operands);
  return are_alike && is_dense(shape, operands[0]) ? operands[0] : ordered_strides(shape, operands);
}

}  // namespace markstep::frontend
