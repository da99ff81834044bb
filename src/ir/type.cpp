#include "ir/type.h"

#include <algorithm>
#include <numeric>

#include "support/format.h"

namespace markstep {

Dims identity_order(int64_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Dims reordered(const Dims& items, const Dims& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(items[axis]);
  return result;
}

Dims inverse_order(const Dims& order) {
  Dims inverse(order.size());
  for (int64_t place = 0; place < order.rank(); ++place) inverse[order[place]] = place;
  return inverse;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (int64_t place = order.rank() - 1; place >= 0; --place) {
    strides[order[place]] = stride;
    stride *= std::max<int64_t>(shape[order[place]], 1);
  }
  return strides;
}

Dims row_major_strides(const Dims& shape) {
  return dense_strides(shape, identity_order(shape.rank()));
}

Dims memory_order(const Dims& shape, const Dims& strides) {
  Dims order = identity_order(shape.rank());
  const auto steps = [&](int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  for (int64_t i = 0; i < shape.rank(); ++i) {
    for (int64_t j = i + 1; j < shape.rank() && steps(i); ++j) {
      if (steps(j) && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
    }
  }
  return order;
}

bool same_strides(const Dims& shape, const Dims& a, const Dims& b) {
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

Dims channels_last_order(int64_t rank) {
  Dims order = identity_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims canonical_strides(const Dims& shape, const Dims& strides) {
  for (const Dims& order : {identity_order(shape.rank()), channels_last_order(shape.rank())}) {
    Dims format = dense_strides(shape, order);
    if (same_strides(shape, strides, format)) return format;
  }
  return strides;
}

bool is_dense(const Dims& shape, const Dims& strides) {
  return same_strides(shape, strides, dense_strides(shape, memory_order(shape, strides)));
}

Layout Layout::of(const Dims& shape, const Dims& order) {
  constexpr int64_t kMostAxes = 16;
  if (shape.rank() > kMostAxes) return {};
  const Dims canonical = memory_order(shape, dense_strides(shape, order));
  Layout layout;
  if (std::ranges::is_sorted(canonical)) return layout;
  for (int64_t place = 0; place < canonical.rank(); ++place) {
    layout.packed_ |= static_cast<uint64_t>(canonical[place]) << (4 * place);
  }
  return layout;
}

Dims Layout::order(int64_t rank) const {
  Dims order = identity_order(rank);
  for (int64_t place = 0; place < rank && !is_row_major(); ++place) {
    order[place] = static_cast<int64_t>((packed_ >> (4 * place)) & 0xf);
  }
  return order;
}

Dims Type::strides() const { return dense_strides(shape, layout.order(rank())); }

std::string to_string(const Dims& dims) { return text("[{}]", joined(dims, ",")); }

std::string to_string(const Type& type) {
  std::string plain = text("{}{}", type.dtype, type.shape);
  if (type.layout.is_row_major()) return plain;
  return text("{}{{{}}}", plain, joined(type.layout.order(type.rank()), ","));
}

}  // namespace markstep
