#include "ir/composites/patches.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"

namespace markstep {
namespace {

// For each tap and each stop, the index of its pixel in a flattened channel, or -1 in the padding.
Value patch_indices(Graph& graph, const Windows& windows, const Dims& image) {
  Dims table = windows.each(&Window::size);
  table.append(windows.stops(image));
  Value index = constant(graph, DType::kI64, 0), is_inside = constant(graph, DType::kBool, 1);
  for (int64_t axis = 0; axis < windows.rank(); ++axis) {
    const Window& window = windows[axis];
    const auto length = static_cast<double>(image[kFirstSpatialAxis + axis]);
    const Value tap = iota(graph, table, axis), stop = iota(graph, table, windows.rank() + axis);
    const Value position = stop * static_cast<double>(window.stride) +
                           tap * static_cast<double>(window.dilation) -
                           static_cast<double>(window.padding);
    is_inside = both(is_inside, both(position >= 0, position < length));
    index = index * length + position;
  }
  return reshape(where(is_inside, index, -1), {product(table)});
}

Dims with_flat_channels(const Dims& image) {
  return with_spatial_sizes(image, {product(spatial_sizes(image))});
}

}  // namespace

Dims patches_shape(const Windows& windows, const Dims& image) {
  return {image[0], image[1] * product(windows.each(&Window::size)), product(windows.stops(image))};
}

Value Im2col::decompose(const Values& in) const {
  const Dims image = in[0].shape();
  const Value indices = patch_indices(in[0].graph(), windows, image);
  const Value channels = reshape(in[0], with_flat_channels(image));
  return reshape(gather_slices(channels, kFirstSpatialAxis, indices),
                 patches_shape(windows, image));
}

Value Col2im::decompose(const Values& in) const {
  const Value indices = patch_indices(in[0].graph(), windows, image_shape);
  const Value patches = reshape(cast(in[0], opmath_dtype(in[0].dtype())),
                                with_spatial_sizes(image_shape, indices.shape()));
  const Value zeros = broadcast(constant_like(patches, 0), with_flat_channels(image_shape));
  return reshape(scatter_slices(zeros, kFirstSpatialAxis, indices, patches, Scatter::kAdd),
                 image_shape);
}

}  // namespace markstep
