#include "backends/pjrt/hlo/folds.h"

#include <algorithm>
#include <limits>

#include "backends/pjrt/hlo/arithmetic.h"
#include "backends/pjrt/hlo/shapes.h"

namespace markstep::pjrt {

Hlo reduce(const Hlo& x, const Dims& axes, std::string_view combine, double identity) {
  Builder& builder = *x.builder;
  Dims reduced, kept = x.shape, rest;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      rest.push_back(x.shape[axis]);
    } else {
      reduced.push_back(axis);
      kept[axis] = 1;
    }
  }
  if (reduced.empty()) return x;
  const std::string body = builder.region({{x.dtype}, {x.dtype}}, [&](const Hlos& pair) {
    return Hlos{binary(combine, pair[0], pair[1])};
  });
  return reshape(
      builder.op_with_regions("reduce", {x, builder.constant(x.dtype, identity)}, {{x.dtype, rest}},
                              {body}, "dimensions = " + array_attribute(reduced))[0],
      kept);
}

Hlo largest(const Hlo& x, const Dims& axes) {
  return reduce(x, axes, "maximum", -std::numeric_limits<double>::infinity());
}

Hlos reduce_windows(const Hlos& images, const Hlos& identities, const Window& rows,
                    const Window& columns, const Dims& shape, const Body& combine) {
  Builder& builder = *images[0].builder;
  // As far as the last window reaches, which may be short of the edge or beyond the padding.
  const auto after = [&](const Window& window, int64_t axis) {
    return window.position(shape[axis] - 1, window.size - 1) + 1 - images[0].shape[axis];
  };
  const Dims ends{0, 0, after(rows, 2), after(columns, 3)}, none(4, 0);
  Dims cut, added;
  for (const int64_t amount : ends) {
    cut.push_back(std::min<int64_t>(amount, 0));
    added.push_back(std::max<int64_t>(amount, 0));
  }
  Hlos operands;
  std::vector<Type> results, arguments;
  for (const Hlo& image : images) {
    operands.push_back(pad(image, 0, none, cut, none));
    results.push_back({image.dtype, shape});
  }
  operands.insert(operands.end(), identities.begin(), identities.end());
  for (size_t index = 0; index < operands.size(); ++index)
    arguments.push_back({operands[index].dtype});
  return builder.op_with_regions(
      "reduce_window", operands, results, {builder.region(arguments, combine)},
      text("window_dimensions = {}, window_strides = {}, window_dilations = {}, padding = {}",
           array_attribute({1, 1, rows.size, columns.size}),
           array_attribute({1, 1, rows.stride, columns.stride}),
           array_attribute({1, 1, rows.dilation, columns.dilation}),
           padding_attribute({0, 0, rows.padding, columns.padding}, added)));
}

Hlo contract(const Hlo& a, const Dims& a_axes, const Hlo& b, const Dims& b_axes,
             int64_t batch_rank) {
  Dims shape(a.shape.begin(), a.shape.begin() + batch_rank);
  for (const auto& [x, axes] : {std::tie(a, a_axes), std::tie(b, b_axes)}) {
    for (int64_t axis = batch_rank; axis < x.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) shape.push_back(x.shape[axis]);
    }
  }
  return a.builder->op(
      "dot_general", {a, b}, {a.dtype, shape},
      text("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {0}, "
           "rhs_batching_dimensions = {0}, lhs_contracting_dimensions = {1}, "
           "rhs_contracting_dimensions = {2}>, {3}",
           identity_order(batch_rank), a_axes, b_axes, a.builder->precision_attribute()));
}

Hlo branch(const Hlo& condition, const std::function<Hlo()>& if_true,
           const std::function<Hlo()>& if_false) {
  Builder& builder = *condition.builder;
  Hlo result;
  const auto arm = [&](const std::function<Hlo()>& write) {
    return builder.region({}, [&](const Hlos& /*none*/) { return Hlos{result = write()}; });
  };
  const std::vector<std::string> arms{arm(if_true), arm(if_false)};
  return builder.op_with_regions("if", {condition}, {result.type()}, arms)[0];
}

Hlos repeat(int64_t count, const Hlos& state,
            const std::function<Hlos(const Hlo& turn, const Hlos& state)>& step) {
  Builder& builder = *state[0].builder;
  Hlos carried = state;
  carried.push_back(builder.constant(DType::kI64, 0));
  const std::vector<Type> types = types_of(carried);
  const std::string goes_on =
      builder.region(types, [&](const Hlos& now) { return Hlos{now.back() < count}; });
  const std::string body = builder.region(types, [&](const Hlos& now) {
    Hlos next = step(now.back(), Hlos(now.begin(), now.end() - 1));
    next.push_back(now.back() + 1);
    return next;
  });
  Hlos last = builder.op_with_regions("while", carried, types, {goes_on, body});
  last.pop_back();
  return last;
}

}  // namespace markstep::pjrt
