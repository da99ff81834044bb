// Each interpolation is separable: a sample is a sum over the taps of the two axes, each pair of
// them weighted by the product of their weights. Values here are [N,C,row taps,column taps,points],
// with size 1 along the axes that they do not depend on.
#include "ir/composites/grid_sample.h"

#include <array>

#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"
#include "ir/ops/movement.h"
#include "ir/ops/reductions.h"

namespace markstep {
namespace {

// One spatial axis of the input, and where the grid's points fall along it.
class SampledAxis {
 public:
  // The derivative is the weight's, by the grid's coordinate. The nearest element has none.
  struct Taps {
    Value index, weight, derivative;
  };

  SampledAxis(const GridSampleParams& how, Value input, Value grid, int64_t axis)
      : how_(how), axis_(axis), length_(static_cast<double>(input.shape()[axis])) {
    const Dims& points = grid.shape();
    const Value coordinate =
        reshape(narrow(grid, 3, 3 - axis, 1), {points[0], 1, 1, 1, points[1] * points[2]});
    const double scale = (how.aligns_corners ? length_ - 1 : length_) / 2;
    const Value from_edge = (coordinate + 1) * scale;
    point_ = {how.aligns_corners ? from_edge : from_edge - 0.5, constant_like(grid, scale)};
  }

  Taps taps() const {
    using Interpolation = GridSampleParams::Interpolation;
    if (how_.interpolation == Interpolation::kBicubic) return cubic_taps();
    const auto [position, derivative] = in_opmath(padded(point_));
    if (how_.interpolation == Interpolation::kNearest)
      return {index_at(round(position)), constant_like(position, 1), {}};
    const Value before = floor(position), beyond = position - before, offset = tap_numbers(2);
    const Value is_before = equal(offset, 0);
    return {index_at(before + offset), where(is_before, 1 - beyond, beyond),
            where(is_before, -derivative, derivative)};
  }

 private:
  struct Point {
    Value position, derivative;
  };

  // Eager finds a point in the grid's own dtype, and a 16-bit rounding can move it a whole element.
  static Point in_opmath(const Point& point) {
    const DType dtype = opmath_dtype(point.position.dtype());
    return {cast(point.position, dtype), cast(point.derivative, dtype)};
  }

  Value tap_numbers(int64_t count) const {
    const Value like = point_.position;
    return cast(along_axis(emit(like.graph(), Iota{count}), axis_, like.rank()),
                opmath_dtype(like.dtype()));
  }

  // A NaN is out of range too.
  Value index_at(Value position) const {
    return cast(where(both(position >= 0, position < length_), position, -1), DType::kI64);
  }

  Point reflected(const Point& point) const {
    const double edge = how_.aligns_corners ? 0 : -0.5;
    const double period = 2 * (how_.aligns_corners ? length_ - 1 : length_);
    if (period == 0) return point;
    const Value offset = point.position - edge, distance = abs(offset);
    const Value rising = distance - trunc(distance / period) * period, falling = period - rising;
    const Value is_mirrored = not_equal(offset < 0, falling < rising);
    return {minimum(rising, falling) + edge,
            where(is_mirrored, -point.derivative, point.derivative)};
  }

  // Brings a point into the input, unless the padding is zeros. A NaN goes to the first element.
  Point padded(const Point& point) const {
    using Padding = GridSampleParams::Padding;
    if (how_.padding == Padding::kZeros) return point;
    const auto [position, derivative] =
        how_.padding == Padding::kReflection ? reflected(point) : point;
    return {where(position > 0, at_most(position, length_ - 1), 0),
            where(both(position > 0, position < length_ - 1), derivative, 0)};
  }

  // Keys' cubic convolution. Here the padding moves each tap, and not the point.
  Taps cubic_taps() const {
    constexpr double kA = -0.75;
    const Point point = in_opmath(point_);
    const Value before = floor(point.position), offset = tap_numbers(4) - 1;
    // Eager evaluates the polynomials in the grid's dtype too, where their terms partly cancel.
    const Value d = cast(abs(point.position - before - offset), point_.position.dtype());
    const Value is_near = both(offset >= 0, offset <= 1);
    const Value weight = where(is_near, ((kA + 2) * d - (kA + 3)) * d * d + 1,
                               ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA);
    const Value by_distance =
        where(is_near, (3 * (kA + 2) * d - 2 * (kA + 3)) * d, (3 * kA * d - 10 * kA) * d + 8 * kA);
    return {index_at(padded({before + offset, point.derivative}).position),
            cast(weight, offset.dtype()),
            cast(where(offset <= 0, by_distance, -by_distance), offset.dtype()) * point.derivative};
  }

  GridSampleParams how_;
  int64_t axis_;
  double length_;
  Point point_;
};

struct GridTaps {
  GridTaps(const GridSampleParams& how, Value given, Value grid)
      : input(reshape(cast(given, opmath_dtype(given.dtype())),
                      with_spatial_sizes(given.shape(), {given.shape()[2], given.shape()[3], 1}))),
        rows(SampledAxis(how, input, grid, 2).taps()),
        columns(SampledAxis(how, input, grid, 3).taps()) {}

  Values indices() const { return {rows.index, columns.index}; }
  Value elements() const { return gather(input, {2, 3}, indices()); }
  Value weights() const { return rows.weight * columns.weight; }

  Value input;
  SampledAxis::Taps rows, columns;
};

}  // namespace

std::string to_string(const GridSampleParams& how) {
  constexpr std::array kInterpolations{"bilinear", "nearest", "bicubic"};
  constexpr std::array kPaddings{"zeros", "border", "reflection"};
  return text("{} {}{}", kInterpolations[static_cast<size_t>(how.interpolation)],
              kPaddings[static_cast<size_t>(how.padding)], how.aligns_corners ? " by_corners" : "");
}

Value GridSample::decompose(const Values& in) const {
  const GridTaps taps(how, in[0], in[1]);
  return reshape(sum(taps.elements() * taps.weights(), {2, 3}),
                 GridSampleParams::output_shape(in[0].shape(), in[1].shape()));
}

Values GridSampleGrad::decompose(const Values& in) const {
  const GridTaps taps(how, in[1], in[2]);
  const auto &rows = taps.rows, &columns = taps.columns;
  const Dims output = in[0].shape(), points = in[2].shape();
  const Value gradient = reshape(cast(in[0], taps.input.dtype()),
                                 with_spatial_sizes(output, {1, 1, output[2] * output[3]}));
  const Value zero = constant_like(gradient, 0);
  Values results{broadcast(zero, points)};
  if (rows.derivative) {
    const Value to_weights = sum(gradient * taps.elements(), {1});
    const auto to_coordinate = [&](Value derivatives) {
      return reshape(sum(to_weights * derivatives, {2, 3}), {points[0], points[1], points[2], 1});
    };
    results[0] = concat({to_coordinate(rows.weight * columns.derivative),
                         to_coordinate(rows.derivative * columns.weight)},
                        3);
  }
  if (wants_input_grad) {
    const Value sums = scatter(Scatter{{2, 3}, Scatter::kAdd}, broadcast(zero, taps.input.shape()),
                               taps.indices(), gradient * taps.weights());
    results.push_back(reshape(sums, in[1].shape()));
  }
  return results;
}

}  // namespace markstep
