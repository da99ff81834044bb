#include "backends/cpu/emit/small_extremes.h"

#include <cmath>

namespace markstep::cpu {
namespace {

// The offset of each element of this shape, in row-major order.
std::vector<int64_t> element_offsets(const Dims& shape, const Dims& strides) {
  std::vector<int64_t> offsets(product(shape));
  for (int64_t index = 0; index < std::ssize(offsets); ++index) {
    for (int64_t axis = shape.rank() - 1, rest = index; axis >= 0; rest /= shape[axis--])
      offsets[index] += rest % shape[axis] * strides[axis];
  }
  return offsets;
}

struct ExtremeSearch {
  // For each result: where its elements start, and where it goes. Then its elements' offsets.
  std::vector<int64_t> starts, places, elements;
  bool is_max, gives_indices;

  template <class T>
  void run(kernels::Addresses at) const {
    for (size_t result = 0; result < starts.size(); ++result) {
      const T* x = as<T>(at[0]) + starts[result];
      T best = x[0];
      int64_t winner = 0;
      for (int64_t index = 1; index < std::ssize(elements) && !std::isnan(best); ++index) {
        const T value = x[elements[index]];
        if (is_max ? value <= best : value >= best) continue;
        best = value;
        winner = index;
      }
      as<T>(at[1])[places[result]] = best;
      if (gives_indices) as<int64_t>(at[2])[places[result]] = winner;
    }
  }
};

}  // namespace

Kernel small_extremes_kernel(const Site& site, const Dims& axes, bool is_max, bool gives_indices) {
  constexpr int64_t kMostElements = 1024;
  constexpr int64_t kMostAxes = 64;  // ATen raises above this, as eager does.
  const Type &x = site.type(0), &result = site.result();
  const auto run = x.dtype == DType::kF32    ? &ExtremeSearch::run<float>
                   : x.dtype == DType::kI64  ? &ExtremeSearch::run<int64_t>
                   : x.dtype == DType::kBool ? &ExtremeSearch::run<uint8_t>
                                             : nullptr;
  if (run == nullptr || x.numel() == 0 || x.numel() > kMostElements || x.rank() > kMostAxes)
    return {};
  ExtremeSearch search{element_offsets(result.shape, site.strides(0)),
                       element_offsets(result.shape, result.strides()),
                       element_offsets(reordered(x.shape, axes), reordered(site.strides(0), axes)),
                       is_max, gives_indices};
  return [search = std::move(search), run](kernels::Addresses at, ThreadPool& /*workers*/) {
    (search.*run)(at);
  };
}

}  // namespace markstep::cpu
