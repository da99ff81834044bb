// What convolutions, pools and resizing share. Their operands are [N,C,...]: a batch axis, a
// channel axis, and then one to three spatial axes.
#pragma once

#include "ir/graph.h"
#include "support/window.h"

namespace markstep {

inline constexpr int64_t kFirstSpatialAxis = 2;

inline Dims spatial_sizes(const Dims& shape) {
  return {shape.begin() + kFirstSpatialAxis, shape.end()};
}

// The first two sizes of `shape`, followed by `sizes`.
inline Dims with_spatial_sizes(const Dims& shape, const Dims& sizes) {
  Dims result{shape[0], shape[1]};
  result.append(sizes);
  return result;
}

inline Type resized(const Type& x, const Dims& sizes) {
  MS_INVARIANT(x.rank() == kFirstSpatialAxis + sizes.rank(), "{} cannot be resized to {}", x,
               sizes);
  return {x.dtype, with_spatial_sizes(x.shape, sizes)};
}

// A window for each spatial axis.
struct Windows : c10::SmallVector<Window, 3> {
  using SmallVector::SmallVector;
  Windows() = default;

  int64_t rank() const { return static_cast<int64_t>(size()); }
  // For example, `each(&Window::stride)` gives the strides.
  Dims each(int64_t Window::* field) const {
    Dims values;
    for (const Window& window : *this) values.push_back(window.*field);
    return values;
  }
  // How many whole windows fit along each spatial axis of this shape.
  Dims stops(const Dims& shape) const {
    Dims counts;
    for (int64_t axis = 0; axis < rank(); ++axis)
      counts.push_back((*this)[axis].stops(shape[kFirstSpatialAxis + axis]));
    return counts;
  }
};

inline std::string to_string(const Windows& windows) { return joined(windows, " "); }

// The shortest input on which the window has this many stops.
inline int64_t shortest_input(const Window& window, int64_t stops) {
  return window.position(stops - 1, window.size - 1) + 1 - window.padding;
}

// The window that carries gradients back, when it slides over the stops spaced by the stride.
inline Window mirrored(const Window& window) {
  return {window.size, 1, window.span() - 1 - window.padding, window.dilation};
}

}  // namespace markstep
