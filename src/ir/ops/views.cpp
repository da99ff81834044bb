#include "ir/ops/views.h"

#include <algorithm>

#include "ir/ops/sources.h"

namespace markstep {

Type Reshape::infer(InputTypes in) const {
  MS_INVARIANT(product(shape) == in[0].numel(), "reshape: {} cannot become {}", in[0], shape);
  return {in[0].dtype, shape};
}

// Splitting an axis always works; merging two works if one steps over the other exactly.
bool Reshape::view(const Type& x, std::span<const ValueId> /*inputs*/, Access& access) const {
  Dims strides(shape.size(), 0);
  int64_t source = x.rank() - 1;
  int64_t run = 1, stride = 0;  // What is left of the evenly spaced run being split.
  for (int64_t axis = shape.rank() - 1; axis >= 0 && x.numel() != 0; --axis) {
    for (; run % shape[axis] != 0; --source) {
      if (x.shape[source] == 1) continue;
      if (run == 1) stride = access.strides[source];
      if (access.strides[source] != stride * run) return false;
      run *= x.shape[source];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  access.strides = std::move(strides);
  return true;
}

Type Permute::infer(InputTypes in) const {
  MS_INVARIANT(std::ranges::is_permutation(order, identity_order(in[0].rank())),
               "permute: {} is no order of the axes of {}", order, in[0]);
  return {in[0].dtype, reordered(in[0].shape, order)};
}

bool Permute::view(const Type& /*x*/, std::span<const ValueId> /*inputs*/, Access& access) const {
  access.strides = reordered(access.strides, order);
  return true;
}

Type Broadcast::infer(InputTypes in) const {
  MS_INVARIANT(broadcasts_to(in[0].shape, shape), "broadcast: {} cannot become {}", in[0], shape);
  return {in[0].dtype, shape};
}

bool Broadcast::view(const Type& x, std::span<const ValueId> /*inputs*/, Access& access) const {
  access.strides = broadcast_strides(x.shape, access.strides, shape.rank());
  return true;
}

Type Slice::infer(InputTypes in) const {
  const Type& x = in[0];
  MS_INVARIANT(shape.rank() == x.rank() && steps.rank() == x.rank(),
               "slice: {} and {} do not have the rank of {}", shape, steps, x);
  size_t starts = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    MS_INVARIANT((shape[axis] - 1) * steps[axis] < x.shape[axis], "slice: {} by {} overruns {}",
                 shape, steps, x);
    starts += shape[axis] != x.shape[axis] ? 1 : 0;
  }
  MS_INVARIANT(in.size() == 1 + starts, "slice: {} of {} needs {} starts", shape, x, starts);
  return {x.dtype, shape};
}

bool Slice::view(const Type& x, std::span<const ValueId> inputs, Access& access) const {
  size_t start = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape[axis])
      access.shifts.push_back({inputs[start++], access.strides[axis]});
    access.strides[axis] *= steps[axis];
  }
  return true;
}

Type Strided::infer(InputTypes in) const {
  MS_INVARIANT(in[0].rank() == 1 && in.size() == 2, "strided: needs a vector and an offset, not {}",
               in[0]);
  return {in[0].dtype, shape};
}

bool Strided::view(const Type& /*x*/, std::span<const ValueId> inputs, Access& access) const {
  const int64_t unit = access.strides[0];
  access.shifts.push_back({inputs[1], unit});
  access.strides = strides;
  for (int64_t& stride : access.strides) stride *= unit;
  return true;
}

Value reshape(Value x, const Dims& shape) {
  return x.shape() == shape ? x : emit(Reshape{shape}, {x});
}

Value permute(Value x, const Dims& order) {
  return std::ranges::is_sorted(order) ? x : emit(Permute{order}, {x});
}

Value broadcast(Value x, const Dims& shape) {
  return x.shape() == shape ? x : emit(Broadcast{shape}, {x});
}

Value transpose(Value x) {
  Dims order = identity_order(x.rank());
  std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return permute(x, order);
}

Value slice(Value x, const Dims& starts, const Dims& shape, const Dims& steps) {
  if (x.shape() == shape) return x;
  return emit(x.graph(), Slice{shape, steps}, slice_inputs(x, starts, shape));
}

Value narrow(Value x, int64_t axis, int64_t start, int64_t length) {
  Dims starts(x.rank(), 0), shape = x.shape();
  starts[axis] = start;
  shape[axis] = length;
  return slice(x, starts, shape, Dims(x.rank(), 1));
}

Value with_rank(Value x, int64_t rank) {
  Dims shape(rank - x.rank(), 1);
  shape.append(x.shape());
  return reshape(x, shape);
}

Value along_axis(Value x, int64_t axis, int64_t rank) {
  Dims shape(rank, 1);
  shape[axis] = x.type().numel();
  return reshape(x, shape);
}

Values slice_inputs(Value x, const Dims& starts, const Dims& shape) {
  Values inputs{x};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape()[axis])
      inputs.push_back(constant(x.graph(), DType::kI64, static_cast<double>(starts[axis])));
  }
  return inputs;
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  Dims widened = target;
  return broadcast_into(widened, shape) && widened == target;
}

bool broadcast_into(Dims& shape, const Dims& other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  const int64_t skipped = shape.rank() - other.rank();
  for (int64_t axis = 0; axis < other.rank(); ++axis) {
    int64_t& size = shape[skipped + axis];
    if (size == 1) size = other[axis];
    if (other[axis] != 1 && other[axis] != size) return false;
  }
  return true;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, int64_t rank) {
  Dims result(rank, 0);
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) result[rank - shape.rank() + axis] = strides[axis];
  }
  return result;
}

}  // namespace markstep
