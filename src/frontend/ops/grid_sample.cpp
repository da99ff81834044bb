#include "ir/composites/grid_sample.h"

#include "frontend/lowering/lowering.h"

namespace markstep::frontend {
namespace {

std::optional<GridSampleParams> grid_sample_params(const Tensor& input, const Tensor& grid,
                                                   int64_t interpolation, int64_t padding,
                                                   bool aligns_corners) {
  if (!is_floating(input.dtype()) || grid.dtype() != input.dtype() ||
      !GridSampleParams::accepts(input.shape(), grid.shape()) ||
      std::min(interpolation, padding) < 0 || std::max(interpolation, padding) > 2) {
    return std::nullopt;
  }
  return GridSampleParams{static_cast<GridSampleParams::Interpolation>(interpolation),
                          static_cast<GridSampleParams::Padding>(padding), aligns_corners};
}

Outcome grid_sample(Call& /*call*/, const Tensor& input, const Tensor& grid, int64_t interpolation,
                    int64_t padding, bool aligns_corners) {
  const auto how = grid_sample_params(input, grid, interpolation, padding, aligns_corners);
  return how ? give(contiguous(emit(GridSample{*how}, {input.value(), grid.value()}))) : kDecline;
}

Outcome grid_sample_backward(Call& /*call*/, const Tensor& gradient, const Tensor& input,
                             const Tensor& grid, int64_t interpolation, int64_t padding,
                             bool aligns_corners, const Dims& wanted) {
  const auto how = grid_sample_params(input, grid, interpolation, padding, aligns_corners);
  if (!how || gradient.dtype() != input.dtype() ||
      gradient.shape() != GridSampleParams::output_shape(input.shape(), grid.shape())) {
    return kDecline;
  }
  const GridSampleGrad op{*how, wanted[0] != 0};
  const Value to_grid = emit(op, {gradient.value(), input.value(), grid.value()});
  return give(op.wants_input_grad ? contiguous(to_grid.next()) : Result{}, contiguous(to_grid));
}

}  // namespace

const Family kGridSampleFamily([](Lowerings& ops) {
  ops.add("grid_sampler_2d", grid_sample);
  ops.add("grid_sampler_2d_backward", grid_sample_backward);
});

}  // namespace markstep::frontend
