// `F.unfold` and `F.fold`. Each is the other's gradient.
#include "ir/composites/patches.h"

#include "frontend/lowering/lowering.h"
#include "frontend/ops/window_options.h"

namespace markstep::frontend {
namespace {

std::optional<Windows> patch_windows(DType dtype, const Dims& size, const Dims& dilation,
                                     const Dims& padding, const Dims& stride) {
  const bool has_kernel =
      is_floating(dtype) || dtype == DType::kC64 || dtype == DType::kC128 || dtype == DType::kBool;
  if (!has_kernel || std::min({size.rank(), dilation.rank(), padding.rank(), stride.rank()}) != 2)
    return std::nullopt;
  return windows_of(2, size, stride, padding, dilation);
}

Outcome im2col(Call& /*call*/, const Tensor& image, const Dims& size, const Dims& dilation,
               const Dims& padding, const Dims& stride) {
  const auto batch = Batch::of(image, 4);
  const auto windows = patch_windows(image.dtype(), size, dilation, padding, stride);
  if (!batch || !windows || product(windows->stops(batch->shape(image))) == 0) return kDecline;
  return give(batch->result(emit(Im2col{*windows}, {batch->value(image)})));
}

Outcome col2im(Call& /*call*/, const Tensor& patches, const Dims& image_sizes, const Dims& size,
               const Dims& dilation, const Dims& padding, const Dims& stride) {
  const auto batch = Batch::of(patches, 3);
  const auto windows = patch_windows(patches.dtype(), size, dilation, padding, stride);
  if (!batch || !windows || image_sizes.rank() != 2 || std::ranges::min(image_sizes) <= 0 ||
      std::ranges::max(image_sizes) > INT32_MAX) {
    return kDecline;
  }
  const Dims shape = batch->shape(patches);
  const Dims image = with_spatial_sizes({shape[0], shape[1] / product(size)}, image_sizes);
  if (patches_shape(*windows, image) != shape) return kDecline;
  return give(batch->result(emit(Col2im{*windows, image}, {batch->value(patches)})));
}

}  // namespace

const Family kPatchesFamily([](Lowerings& ops) {
  ops.add("im2col", im2col);
  ops.add("col2im", col2im);
});

}  // namespace markstep::frontend
