#include <limits>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/math.h"

namespace markstep::kernels {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

// Calls `body` with each vector of a row, the last filled up with -infinity.
template <class Body>
MS_INLINE inline void for_each_padded(const float* row, int64_t length, Body body) {
  for_each_vector(length, [&](int64_t at, int64_t lanes) MS_INLINE {
    body(lanes == kLanes ? load(row + at) : filled(load(row + at, lanes), lanes, kLowest));
  });
}

// Reads each row twice while it is in the cache. The maximum skips a NaN, but the sum does not.
void softmax_totals(Matrix size, const float* x, float* shifts, float* sums, ThreadPool& workers) {
  constexpr int64_t kCostOfExp = 4;
  for_each_range(workers, size.rows, kCostOfExp * size.columns, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      const float* values = x + row * size.columns;
      Vec largest = splat(kLowest), total = {};
      for_each_padded(values, size.columns,
                      [&](Vec value) MS_INLINE { largest = value > largest ? value : largest; });
      const float most = lane_maximum(largest), shift = shifts[row] = most == kLowest ? 0 : most;
      for_each_padded(values, size.columns, [&](Vec value) MS_INLINE {
        total = math::coarse_exp_plus<math::Lanes>(value - shift, total).value;
      });
      sums[row] = lane_sum(total);
    }
  });
}

}  // namespace

void add_softmax(Kernels& table) { table.softmax_totals = softmax_totals; }

}  // namespace markstep::kernels
