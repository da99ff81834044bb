#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/pooling.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

using Scale = std::optional<double>;

// Where a scale says other than the sizes do, eager's own kernels disagree on which counts.
bool is_plain(const Dims& from, const Dims& to, Scale rows = {}, Scale columns = {}) {
  const auto agrees = [](int64_t length, int64_t resized, Scale scale) {
    return length > 0 && resized > 0 &&
           (!scale || static_cast<float>(1 / *scale) ==
                          static_cast<float>(length) / static_cast<float>(resized));
  };
  return from.rank() == 4 && to.rank() == 2 && agrees(from[2], to[0], rows) &&
         agrees(from[3], to[1], columns);
}

Outcome resize(const Floats& image, Resizing how, const Dims& size, Scale rows, Scale columns) {
  if (!is_plain(image.shape(), size, rows, columns)) return kDecline;
  return give(in_format(emit(Resize{how, size[0], size[1]}, {image.value()}),
                        image.suggests_channels_last()));
}

bool is_gradient_of(const Floats& gradient, const Dims& image, const Dims& size) {
  return gradient.shape() == Dims{image[0], image[1], size[0], size[1]};
}

Outcome resize_backward(const Floats& gradient, Resizing how, const Dims& size, const Dims& image,
                        Scale rows, Scale columns, bool channels_last) {
  if (!is_plain(image, size, rows, columns) || !is_gradient_of(gradient, image, size))
    return kDecline;
  return give(
      in_format(emit(ResizeGrad{how, image[2], image[3]}, {gradient.value()}), channels_last));
}

Resizing bilinear_by(bool corners) {
  return corners ? Resizing::kBilinearByCorners : Resizing::kBilinear;
}

Outcome nearest(Call& /*call*/, const Floats& image, const Dims& size, Scale rows, Scale columns) {
  return resize(image, Resizing::kNearest, size, rows, columns);
}

Outcome nearest_backward(Call& /*call*/, const Floats& gradient, const Dims& size,
                         const Dims& image, Scale rows, Scale columns) {
  return resize_backward(gradient, Resizing::kNearest, size, image, rows, columns,
                         gradient.suggests_channels_last());
}

Outcome bilinear(Call& /*call*/, const Floats& image, const Dims& size, bool corners, Scale rows,
                 Scale columns) {
  return resize(image, bilinear_by(corners), size, rows, columns);
}

Outcome bilinear_backward(Call& /*call*/, const Floats& gradient, const Dims& size,
                          const Dims& image, bool corners, Scale rows, Scale columns) {
  return resize_backward(gradient, bilinear_by(corners), size, image, rows, columns,
                         gradient.suggests_channels_last());
}

// How many pixels each result of an adaptive pool sums.
Value window_sizes(Value image, const Dims& size) {
  const Value ones = broadcast(constant_like(image, 1), {1, 1, image.shape()[2], image.shape()[3]});
  return emit(Resize{Resizing::kSum, size[0], size[1]}, {ones});
}

Outcome adaptive_pool(Call& /*call*/, const Floats& image, const Dims& size) {
  if (!is_plain(image.shape(), size)) return kDecline;
  const Value x = image.value(), sums = emit(Resize{Resizing::kSum, size[0], size[1]}, {x});
  return give(in_format(sums / window_sizes(x, size), image.suggests_channels_last()));
}

Outcome adaptive_pool_backward(Call& /*call*/, const Floats& gradient, const Floats& image) {
  if (gradient.rank() != 4) return kDecline;
  const Dims &whole = image.shape(), size{gradient.shape()[2], gradient.shape()[3]};
  if (!is_plain(whole, size) || !is_gradient_of(gradient, whole, size)) return kDecline;
  const Value shares = gradient.value() / window_sizes(image.value(), size);
  return give(in_format(emit(ResizeGrad{Resizing::kSum, whole[2], whole[3]}, {shares}),
                        image.suggests_channels_last()));
}

}  // namespace

const Family kResizingFamily([](Lowerings& ops) {
  ops.add("upsample_nearest2d", nearest);
  ops.add("upsample_nearest2d_backward", nearest_backward);
  ops.add("upsample_bilinear2d", bilinear);
  ops.add("upsample_bilinear2d_backward", bilinear_backward);
  ops.add("_adaptive_avg_pool2d", adaptive_pool);
  ops.add("_adaptive_avg_pool2d_backward", adaptive_pool_backward);
});

}  // namespace markstep::frontend
