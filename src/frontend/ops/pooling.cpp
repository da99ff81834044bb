#include "ir/ops/pooling.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

struct Pool {
  Window rows, columns;
  int64_t height, width;  // Of the pooled image.

  static std::optional<Pool> of(const Floats& image, const Dims& size, const Dims& stride,
                                const Dims& padding, const Dims& dilation, bool rounds_up) {
    if (image.rank() != 4 || image.shape()[2] * image.shape()[3] > INT32_MAX) return std::nullopt;
    Pool pool{};
    for (int64_t axis = 0; axis < 2; ++axis) {
      const auto option = [&](const Dims& list) { return option_along(list, axis, 2); };
      const Window window{option(size), option(stride.empty() ? size : stride), option(padding),
                          option(dilation)};
      if (window.size <= 0 || window.stride <= 0 || window.dilation <= 0 || window.padding < 0 ||
          window.padding > window.size / 2 ||
          std::max({window.size, window.stride, window.dilation}) > INT32_MAX) {
        return std::nullopt;
      }
      const int64_t length = image.shape()[2 + axis];
      int64_t stops = window.stops(length + (rounds_up ? window.stride - 1 : 0));
      // The last window must start before the far padding.
      if (rounds_up && window.position(stops - 1, 0) >= length) --stops;
      if (stops <= 0) return std::nullopt;
      (axis == 0 ? pool.rows : pool.columns) = window;
      (axis == 0 ? pool.height : pool.width) = stops;
    }
    return pool;
  }

  bool gives(const Tensor& pooled, const Floats& image) const {
    return pooled.shape() == Dims{image.shape()[0], image.shape()[1], height, width};
  }

  // What each window's sum is divided by.
  Value divisor(Call& call, const Floats& image, bool counts_padding,
                std::optional<int64_t> given) const {
    const int64_t tall = image.shape()[2] + (counts_padding ? 2 * rows.padding : 0);
    const int64_t wide = image.shape()[3] + (counts_padding ? 2 * columns.padding : 0);
    SumPool count{rows, columns, height, width};
    if (counts_padding) count.rows.padding = count.columns.padding = 0;
    const auto is_whole = [](const Window& window, int64_t stops, int64_t length) {
      return window.padding == 0 && window.stops(length) == stops;
    };
    if (given || (is_whole(count.rows, height, tall) && is_whole(count.columns, width, wide))) {
      return constant(call.graph(), DType::kF32,
                      static_cast<double>(given.value_or(rows.size * columns.size)));
    }
    return emit(count, {broadcast(constant(call.graph(), DType::kF32, 1), {1, 1, tall, wide})});
  }
};

Outcome max_pool(Call& /*call*/, const Floats& image, const Dims& size, const Dims& stride,
                 const Dims& padding, const Dims& dilation, bool rounds_up) {
  const auto pool = Pool::of(image, size, stride, padding, dilation, rounds_up);
  if (!pool) return kDecline;
  const Value maxima =
      emit(MaxPool{pool->rows, pool->columns, pool->height, pool->width}, {image.value()});
  const bool channels_last = image.suggests_channels_last();
  return give(in_format(maxima, channels_last),
              in_format(cast(maxima.next(), DType::kI64), channels_last));
}

Outcome max_pool_backward(Call& /*call*/, const Floats& gradient, const Floats& image,
                          const Dims& size, const Dims& stride, const Dims& padding,
                          const Dims& dilation, bool rounds_up, const Indices& places) {
  const auto pool = Pool::of(image, size, stride, padding, dilation, rounds_up);
  if (!pool || !pool->gives(gradient, image) || !pool->gives(places, image)) return kDecline;
  const Value grad = emit(MaxPoolGrad{pool->rows, image.shape()[2], image.shape()[3]},
                          {gradient.value(), cast(places.value(), DType::kI32)});
  return give(in_format(grad, image.suggests_channels_last()));
}

Outcome average_pool(Call& call, const Floats& image, const Dims& size, const Dims& stride,
                     const Dims& padding, bool rounds_up, bool counts_padding,
                     std::optional<int64_t> divisor) {
  const auto pool = Pool::of(image, size, stride, padding, {1}, rounds_up);
  if (!pool || divisor == 0) return kDecline;
  const Value sums =
      emit(SumPool{pool->rows, pool->columns, pool->height, pool->width}, {image.value()});
  return give(in_format(sums / pool->divisor(call, image, counts_padding, divisor),
                        image.suggests_channels_last()));
}

Outcome average_pool_backward(Call& call, const Floats& gradient, const Floats& image,
                              const Dims& size, const Dims& stride, const Dims& padding,
                              bool rounds_up, bool counts_padding, std::optional<int64_t> divisor) {
  const auto pool = Pool::of(image, size, stride, padding, {1}, rounds_up);
  if (!pool || divisor == 0 || !pool->gives(gradient, image)) return kDecline;
  const Value shares = gradient.value() / pool->divisor(call, image, counts_padding, divisor);
  const Value grad =
      emit(SumPoolGrad{pool->rows, pool->columns, image.shape()[2], image.shape()[3]}, {shares});
  return give(in_format(grad, image.suggests_channels_last()));
}

}  // namespace

const Family kPoolingFamily([](Lowerings& ops) {
  ops.add("max_pool2d_with_indices", max_pool);
  ops.add("max_pool2d_with_indices_backward", max_pool_backward);
  ops.add("avg_pool2d", average_pool);
  ops.add("avg_pool2d_backward", average_pool_backward);
});

}  // namespace markstep::frontend
