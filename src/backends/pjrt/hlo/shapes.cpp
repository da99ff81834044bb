#include "backends/pjrt/hlo/shapes.h"

#include <algorithm>

#include "backends/pjrt/hlo/arithmetic.h"

namespace markstep::pjrt {
namespace {

Dims axes_from(int64_t first, int64_t count) {
  Dims axes = identity_order(count);
  for (int64_t& axis : axes) axis += first;
  return axes;
}

// The axes of `take`'s result that come from `x`.
Dims untouched_axes(const Hlo& x, int64_t axis, const Hlo& indices) {
  Dims axes = identity_order(axis);
  axes.append(axes_from(axis + indices.rank(), x.rank() - axis - 1));
  return axes;
}

Hlo scatter(const Hlo& x, int64_t axis, const Hlo& indices, const Hlo& values, const Body& merge) {
  Builder& builder = *x.builder;
  // A plugin may narrow the indices, which could bring a wild one into range.
  const Hlo safe = select(is_within(indices, x.shape[axis]), indices, x.shape[axis]);
  return builder.op_with_regions(
      "scatter", {x, safe, values}, {x.type()}, {builder.region({{x.dtype}, {x.dtype}}, merge)},
      text("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {0}, "
           "inserted_window_dims = [{1}], scatter_dims_to_operand_dims = [{1}], "
           "index_vector_dim = {2}>",
           untouched_axes(x, axis, indices), axis, indices.rank()))[0];
}

}  // namespace

Hlo filled(Builder& builder, const Type& type, double value) {
  return broadcast(builder.constant(type.dtype, value), type.shape);
}

Hlo iota(Builder& builder, const Type& type, int64_t axis) {
  return builder.op("iota", {}, type, text("iota_dimension = {} : i64", axis));
}

Hlo reshape(const Hlo& x, const Dims& shape) {
  return x.shape == shape ? x : x.builder->op("reshape", {x}, {x.dtype, shape});
}

Hlo permute(const Hlo& x, const Dims& order) {
  if (std::ranges::is_sorted(order)) return x;
  return x.builder->op("transpose", {x}, {x.dtype, reordered(x.shape, order)},
                       "permutation = " + array_attribute(order));
}

Hlo broadcast(const Hlo& x, const Dims& shape) {
  return x.shape == shape ? x : spread(x, axes_from(shape.rank() - x.rank(), x.rank()), shape);
}

Hlo spread(const Hlo& x, const Dims& axes, const Dims& shape) {
  return x.builder->op("broadcast_in_dim", {x}, {x.dtype, shape},
                       "broadcast_dimensions = " + array_attribute(axes));
}

Hlo reverse(const Hlo& x, const Dims& axes) {
  return x.builder->op("reverse", {x}, x.type(), "dimensions = " + array_attribute(axes));
}

Hlo concatenate(const Hlos& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  Type whole = parts[0].type();
  whole.shape[axis] = 0;
  for (const Hlo& part : parts) whole.shape[axis] += part.shape[axis];
  return parts[0].builder->op("concatenate", parts, whole, text("dimension = {} : i64", axis));
}

Hlo pad(const Hlo& x, double value, const Dims& before, const Dims& after, const Dims& between) {
  return pad(x, x.builder->constant(x.dtype, value), before, after, between);
}

Hlo pad(const Hlo& x, const Hlo& fill, const Dims& before, const Dims& after, const Dims& between) {
  Dims shape = x.shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    shape[axis] += before[axis] + after[axis] + between[axis] * (x.shape[axis] - 1);
  if (shape == x.shape && before == Dims(x.rank(), 0) && after == before) return x;
  return x.builder->op(
      "pad", {x, fill}, {x.dtype, shape},
      text("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
           array_attribute(before), array_attribute(after), array_attribute(between)));
}

Hlo with_length(const Hlo& x, int64_t length) {
  if (length <= x.shape[0]) return narrow(x, 0, 0, length);
  const Dims none(x.rank(), 0);
  Dims after = none;
  after[0] = length - x.shape[0];
  return pad(x, 0, none, after, none);
}

Hlo slice(const Hlo& x, const Dims& starts, const Dims& ends, const Dims& steps) {
  Dims shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    shape.push_back(ceil_div(ends[axis] - starts[axis], steps[axis]));
  if (shape == x.shape) return x;
  return x.builder->op(
      "slice", {x}, {x.dtype, shape},
      text("start_indices = {}, limit_indices = {}, strides = {}", array_attribute(starts),
           array_attribute(ends), array_attribute(steps)));
}

Hlo narrow(const Hlo& x, int64_t axis, int64_t start, int64_t length) {
  Dims starts(x.rank(), 0), ends = x.shape;
  starts[axis] = start;
  ends[axis] = start + length;
  return slice(x, starts, ends, Dims(x.rank(), 1));
}

Hlo slice_at(const Hlo& x, const Hlos& starts, const Dims& shape) {
  if (shape == x.shape) return x;
  Hlos operands{x};
  operands.insert(operands.end(), starts.begin(), starts.end());
  return x.builder->op("dynamic_slice", operands, {x.dtype, shape},
                       "slice_sizes = " + array_attribute(shape));
}

Hlo update_at(const Hlo& x, const Hlos& starts, const Hlo& part) {
  if (part.shape == x.shape) return part;
  Hlos operands{x, part};
  operands.insert(operands.end(), starts.begin(), starts.end());
  return x.builder->op("dynamic_update_slice", operands, x.type());
}

Hlo take(const Hlo& x, int64_t axis, const Hlo& indices) {
  Dims sizes = x.shape, shape(x.shape.begin(), x.shape.begin() + axis);
  sizes[axis] = 1;
  shape.append(indices.shape);
  shape.append(x.shape.begin() + axis + 1, x.shape.end());
  return x.builder->op(
      "gather", {x, indices}, {x.dtype, shape},
      text("dimension_numbers = #stablehlo.gather<offset_dims = {0}, collapsed_slice_dims = [{1}], "
           "start_index_map = [{1}], index_vector_dim = {2}>, slice_sizes = {3}",
           untouched_axes(x, axis, indices), axis, indices.rank(), array_attribute(sizes)));
}

Hlo take_or_zero(const Hlo& x, int64_t axis, const Hlo& indices) {
  const Hlo taken = take(x, axis, indices), is_valid = is_within(indices, x.shape[axis]);
  return select(spread(is_valid, axes_from(axis, indices.rank()), taken.shape), taken, 0);
}

Hlo add_at(const Hlo& x, int64_t axis, const Hlo& indices, const Hlo& values) {
  return scatter(x, axis, indices, values,
                 [](const Hlos& pair) { return Hlos{pair[0] + pair[1]}; });
}

Hlo put_at(const Hlo& x, int64_t axis, const Hlo& indices, const Hlo& values) {
  return scatter(x, axis, indices, values, [](const Hlos& pair) { return Hlos{pair[1]}; });
}

}  // namespace markstep::pjrt
