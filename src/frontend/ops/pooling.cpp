// Pools over two and three axes. ATen runs those over one axis as pools over two.
#include "ir/ops/pooling.h"

#include "frontend/lowering/lowering.h"
#include "frontend/ops/window_options.h"
#include "ir/composites/average_pool.h"
#include "ir/ops/elementwise.h"

namespace markstep::frontend {
namespace {

struct Pool {
  Batch batch;
  Windows windows;
  Dims input_sizes, output_sizes;  // Along the spatial axes.

  static std::optional<Pool> of(int64_t axes, const Tensor& input, const Dims& size,
                                const Dims& stride, const Dims& padding, const Dims& dilation,
                                bool rounds_up) {
    const auto batch = Batch::of(input, kFirstSpatialAxis + axes);
    auto windows = windows_of(axes, size, stride.empty() ? size : stride, padding, dilation);
    if (!batch || !windows) return std::nullopt;
    Pool pool{*batch, *std::move(windows), spatial_sizes(batch->shape(input)), {}};
    if (product(pool.input_sizes) > INT32_MAX) return std::nullopt;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Window& window = pool.windows[axis];
      const int64_t length = pool.input_sizes[axis];
      int64_t stops = window.stops(length + (rounds_up ? window.stride - 1 : 0));
      // The last window must start before the far padding.
      if (rounds_up && window.position(stops - 1, 0) >= length) --stops;
      if (stops <= 0 || window.padding > window.size / 2) return std::nullopt;
      pool.output_sizes.push_back(stops);
    }
    return pool;
  }

  bool gives(const Tensor& output, const Tensor& input) const {
    return batch.shape(output) == with_spatial_sizes(batch.shape(input), output_sizes);
  }

  // Eager refuses a single volume whose strides are those of a batch of channels-last images.
  bool can_find_maxima(const Tensor& input) const {
    return !batch.is_one_sample() || !input.suggests_channels_last();
  }

  // Whether eager's results are channels-last.
  bool maxima_are_channels_last(const Tensor& input) const {
    if (!batch.is_one_sample()) return input.suggests_channels_last();
    return input.rank() == 4 && !input.is_contiguous() &&
           same_strides(input.shape(), input.strides(), dense_strides(input.shape(), {1, 2, 3, 0}));
  }

  // Eager takes fewer dtypes over three axes, and there no window may be longer than the input.
  bool can_average(DType dtype, std::optional<int64_t> divisor) const {
    if (divisor == 0 || (!is_floating(dtype) && dtype != DType::kI64)) return false;
    return windows.rank() == 2 ||
           (!is_16_bit_float(dtype) &&
            std::ranges::equal(windows, input_sizes, std::less_equal<>(), &Window::size));
  }
};

bool averages_are_channels_last(int64_t axes, const Tensor& input) {
  return axes == 2 && input.suggests_channels_last();
}

template <int64_t kAxes>
Outcome max_pool(Call& /*call*/, const Tensor& input, const Dims& size, const Dims& stride,
                 const Dims& padding, const Dims& dilation, bool rounds_up) {
  const auto pool = Pool::of(kAxes, input, size, stride, padding, dilation, rounds_up);
  const DType dtype = input.dtype();
  if (!pool || !pool->can_find_maxima(input) || !(is_floating(dtype) || is_integer(dtype)) ||
      is_wide_unsigned(dtype)) {
    return kDecline;
  }
  const Value maxima = emit(MaxPool{pool->windows, pool->output_sizes}, {pool->batch.value(input)});
  const bool channels_last = pool->maxima_are_channels_last(input);
  return give(pool->batch.result(maxima, channels_last),
              pool->batch.result(cast(maxima.next(), DType::kI64), channels_last));
}

template <int64_t kAxes>
Outcome max_pool_backward(Call& /*call*/, const Tensor& gradient, const Tensor& input,
                          const Dims& size, const Dims& stride, const Dims& padding,
                          const Dims& dilation, bool rounds_up, const Indices& indices) {
  const auto pool = Pool::of(kAxes, input, size, stride, padding, dilation, rounds_up);
  if (!pool || !pool->can_find_maxima(input) || !pool->can_find_maxima(gradient) ||
      !is_floating(input.dtype()) || gradient.dtype() != input.dtype() ||
      !pool->gives(gradient, input) || !pool->gives(indices, input)) {
    return kDecline;
  }
  const Batch& batch = pool->batch;
  const Value grad = emit(MaxPoolGrad{pool->windows, pool->input_sizes},
                          {batch.value(gradient), cast(batch.value(indices), DType::kI32)});
  return give(batch.result(grad, pool->maxima_are_channels_last(input)));
}

template <int64_t kAxes>
Outcome average_pool(Call& /*call*/, const Tensor& input, const Dims& size, const Dims& stride,
                     const Dims& padding, bool rounds_up, bool counts_padding,
                     std::optional<int64_t> divisor) {
  const auto pool = Pool::of(kAxes, input, size, stride, padding, {1}, rounds_up);
  if (!pool || !pool->can_average(input.dtype(), divisor)) return kDecline;
  const AveragePool op{pool->windows, pool->output_sizes, counts_padding, divisor.value_or(0)};
  return give(pool->batch.result(emit(op, {pool->batch.value(input)}),
                                 averages_are_channels_last(kAxes, input)));
}

template <int64_t kAxes>
Outcome average_pool_backward(Call& /*call*/, const Tensor& gradient, const Tensor& input,
                              const Dims& size, const Dims& stride, const Dims& padding,
                              bool rounds_up, bool counts_padding, std::optional<int64_t> divisor) {
  const auto pool = Pool::of(kAxes, input, size, stride, padding, {1}, rounds_up);
  if (!pool || !pool->can_average(input.dtype(), divisor) || gradient.dtype() != input.dtype() ||
      !pool->gives(gradient, input)) {
    return kDecline;
  }
  const AveragePoolGrad op{pool->windows, pool->input_sizes, counts_padding, divisor.value_or(0)};
  return give(pool->batch.result(emit(op, {pool->batch.value(gradient)}),
                                 averages_are_channels_last(kAxes, input)));
}

template <int64_t kAxes>
Outcome adaptive_pool(Call& /*call*/, const Tensor& input, const Dims& sizes) {
  const auto batch = Batch::of(input, kFirstSpatialAxis + kAxes);
  if (!batch || !is_floating(input.dtype()) || sizes.rank() != kAxes ||
      std::ranges::min(sizes) <= 0)
    return kDecline;
  return give(batch->result(emit(AdaptivePool{sizes}, {batch->value(input)}),
                            averages_are_channels_last(kAxes, input)));
}

template <int64_t kAxes>
Outcome adaptive_pool_backward(Call& /*call*/, const Tensor& gradient, const Tensor& input) {
  const auto batch = Batch::of(input, kFirstSpatialAxis + kAxes);
  if (!batch || !is_floating(input.dtype()) || gradient.dtype() != input.dtype() ||
      gradient.rank() != input.rank()) {
    return kDecline;
  }
  const Dims whole = batch->shape(input), sizes = spatial_sizes(whole);
  if (with_spatial_sizes(batch->shape(gradient), sizes) != whole) return kDecline;
  return give(batch->result(emit(AdaptivePoolGrad{sizes}, {batch->value(gradient)}),
                            averages_are_channels_last(kAxes, input)));
}

template <int64_t kAxes>
void add_pools(Lowerings& ops) {
  ops.add(text("max_pool{}d_with_indices", kAxes), max_pool<kAxes>);
  ops.add(text("max_pool{}d_with_indices_backward", kAxes), max_pool_backward<kAxes>);
  ops.add(text("avg_pool{}d", kAxes), average_pool<kAxes>);
  ops.add(text("avg_pool{}d_backward", kAxes), average_pool_backward<kAxes>);
  ops.add(text("_adaptive_avg_pool{}d", kAxes), adaptive_pool<kAxes>);
  ops.add(text("_adaptive_avg_pool{}d_backward", kAxes), adaptive_pool_backward<kAxes>);
}

}  // namespace

const Family kPoolingFamily([](Lowerings& ops) {
  add_pools<2>(ops);
  add_pools<3>(ops);
});

}  // namespace markstep::frontend
