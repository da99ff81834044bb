#include "ir/ops/movement.h"

namespace markstep {
namespace {

Dims padded_shape(const Pad& op, Dims shape) {
  for (int64_t axis = 0; axis < shape.rank(); ++axis)
    shape[axis] += op.before[axis] + op.after[axis];
  return shape;
}

}  // namespace

Type Pad::infer(InputTypes in) const {
  const Type& x = in[0];
  MS_INVARIANT(before.rank() == x.rank() && after.rank() == x.rank() && in[1].rank() == 0 &&
                   in[1].dtype == x.dtype,
               "pad: cannot put {} of {} before {}, and {} after", before, in[1], x, after);
  const Dims shape = padded_shape(*this, x.shape);
  MS_INVARIANT(std::ranges::all_of(shape, [](int64_t size) { return size > 0; }),
               "pad: {} and {} leave nothing of {}", before, after, x);
  return {x.dtype, shape};
}

// The elements of x that are not cut go into a slice of a filled value.
Value Pad::decompose(const Values& in) const {
  const Value x = in[0], filled = broadcast(in[1], padded_shape(*this, x.shape()));
  Slice part{{}, Dims(x.rank(), 1)};
  Dims first_kept, starts;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    first_kept.push_back(std::max<int64_t>(-before[axis], 0));
    starts.push_back(std::max<int64_t>(before[axis], 0));
    part.shape.push_back(x.shape()[axis] - first_kept.back() + std::min<int64_t>(after[axis], 0));
    if (part.shape.back() <= 0) return filled;
  }
  const Value kept = slice(x, first_kept, part.shape, part.steps);
  if (part.shape == filled.shape()) return kept;
  Values inputs = slice_inputs(filled, starts, part.shape);
  inputs.push_back(kept);
  return emit(x.graph(), Update<Slice>{part}, inputs);
}

Type Reverse::infer(InputTypes in) const {
  for (const int64_t axis : axes) {
    MS_INVARIANT(axis >= 0 && axis < in[0].rank() && std::ranges::count(axes, axis) == 1,
                 "reverse: {} are not distinct axes of {}", axes, in[0]);
  }
  return {in[0].dtype, in[0].shape};
}

Value concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : emit(parts[0].graph(), Concat{axis}, parts);
}

Value pad(Value x, Value fill, const Dims& before, const Dims& after) {
  const Dims none(x.rank(), 0);
  return before == none && after == none ? x : emit(Pad{before, after}, {x, fill});
}

Value reverse(Value x, Dims axes) {
  const auto unchanged =
      std::ranges::remove_if(axes, [&](int64_t axis) { return x.shape()[axis] == 1; });
  axes.erase(unchanged.begin(), unchanged.end());
  return axes.empty() ? x : emit(Reverse{std::move(axes)}, {x});
}

}  // namespace markstep
