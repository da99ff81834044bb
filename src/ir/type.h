#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>
#include <span>
#include <string>
#include <tuple>

#include "support/dtype.h"

namespace markstep {

// Sizes, strides or axes.
struct Dims : c10::SmallVector<int64_t, 6> {
  using SmallVector::SmallVector;
  Dims() = default;
  explicit Dims(std::span<const int64_t> items) : SmallVector(items.begin(), items.end()) {}

  int64_t rank() const { return static_cast<int64_t>(size()); }
};

inline int64_t product(std::span<const int64_t> sizes) {
  int64_t total = 1;
  for (const int64_t size : sizes) total *= size;
  return total;
}
Dims identity_order(int64_t rank);
// result[i] = items[order[i]].
Dims reordered(const Dims& items, const Dims& order);
Dims inverse_order(const Dims& order);
// The strides of a gapless tensor whose axes lie in memory in `order`, outermost first.
Dims dense_strides(const Dims& shape, const Dims& order);
Dims row_major_strides(const Dims& shape);
// Axes by falling stride. Those that never step (size 1 or stride 0) keep their places.
Dims memory_order(const Dims& shape, const Dims& strides);
// Whether both address the same elements; the stride of an axis of size 1 does not matter.
bool same_strides(const Dims& shape, const Dims& a, const Dims& b);
// Strides that address the same elements, and that a library cannot misread. An axis of size 1 may
// have any stride, but ATen guesses a tensor's format from all of them. A dense tensor gets exactly
// the strides of ATen's contiguous format if it fits that, or else of channels-last.
Dims canonical_strides(const Dims& shape, const Dims& strides);
// The order of axes that puts axis 1, the channels, innermost.
Dims channels_last_order(int64_t rank);
// Whether the strides cover a range of memory once, in any order of axes.
bool is_dense(const Dims& shape, const Dims& strides);

// The order in memory of a value's axes. It changes no result, only where elements lie.
class Layout {
 public:
  Layout() = default;  // Row-major.
  // Orders that place the elements of `shape` alike give equal layouts.
  static Layout of(const Dims& shape, const Dims& order);
  static Layout channels_last(const Dims& shape) {
    return of(shape, channels_last_order(shape.rank()));
  }

  bool is_row_major() const { return packed_ == 0; }
  Dims order(int64_t rank) const;

  auto attrs() const { return std::tie(packed_); }
  bool operator==(const Layout&) const = default;

 private:
  uint64_t packed_ = 0;  // Four bits an axis.
};

struct Type {
  DType dtype = DType::kF32;
  Dims shape = {};
  Layout layout = {};  // Row-major until the back end chooses, except for a graph's inputs.

  int64_t rank() const { return shape.rank(); }
  int64_t numel() const { return product(shape); }
  int64_t bytes() const { return numel() * size_of(dtype); }
  Dims strides() const;

  auto attrs() const { return std::tie(dtype, shape, layout); }
  bool operator==(const Type&) const = default;
};

std::string to_string(const Dims& dims);
// f32[8,16,4,4], followed by {0,2,3,1} if the layout is not row-major.
std::string to_string(const Type& type);

}  // namespace markstep
