#include "backends/cpu/kernels/winograd/winograd.h"

#include "backends/cpu/kernels/winograd/transforms.h"

namespace markstep::kernels::winograd {
namespace {

// The cost model is rough and direct sums are more accurate, so they win a near tie.
constexpr double kMargin = 0.85;

bool applies(const Window& window) {
  return window.size == kWindow && window.stride == 1 && window.dilation == 1 &&
         window.padding < kWindow;
}

// The pairs of a position and a tap that do not fall in the padding.
double products_along(const Window& window, int64_t length) {
  const int64_t padded = window.padding * (window.padding + 1);
  return static_cast<double>(window.stops(length) * kWindow - padded);
}

// In multiply-adds of vectors.
double direct_cost(const ConvolutionSpec& spec) {
  const int64_t in = spec.input.channels, out = spec.result.channels;
  if (spec.direction == Direction::kFilterGrad) {
    return static_cast<double>(spec.result_images() * spec.result.pixels() * out *
                               ceil_div(spec.taps() * in, kLanes));
  }
  const int64_t each = spec.direction == Direction::kForward ? in * ceil_div(out, kLanes)
                                                             : out * ceil_div(in, kLanes);
  return static_cast<double>(spec.result_images() * spec.planes.window.size * each) *
         products_along(spec.rows, spec.input.height) *
         products_along(spec.columns, spec.input.width);
}

}  // namespace

std::unique_ptr<Contraction> make_if_faster(const ConvolutionSpec& spec) {
  if (!spec.allows_winograd || spec.groups != 1 || !applies(spec.rows) || !applies(spec.columns)) {
    return nullptr;
  }
  // No vector of stacked channels may span two planes.
  const ImageSize read = spec.direction == Direction::kInputGrad ? spec.result : spec.input;
  if (spec.planes.window.size > 1 && read.channels % kLanes != 0) return nullptr;
  const Work direct = Work::multiply_adds(kLanes) * direct_cost(spec);
  const Work budget =
      direct * (kMargin / static_cast<double>(spec.partitioner.busy_threads(direct)));
  return spec.direction == Direction::kFilterGrad ? winograd::make_filter_grad(spec, budget)
                                                  : make_filtering(spec, budget);
}

}  // namespace markstep::kernels::winograd
