#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/indexing/selection.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

void sampled_matmul(const SampledMatmulSpec& spec, const SampledMatmulOperands& operands,
                    ThreadPool& workers) {
  const int64_t width = spec.width, length = width / spec.heads;
  const auto rows_of = [&](int64_t entry) -> std::pair<const float*, const float*> {
    const int64_t left = operands.left_rows[entry], right = operands.right_rows[entry];
    if (left < 0 || left >= spec.left_height || right < 0 || right >= spec.right_height) return {};
    return {operands.left + left * width, operands.right + right * width};
  };
  for_each_range(workers, spec.entries, width, [&](int64_t first, int64_t last) {
    for (int64_t entry = first; entry < last; ++entry) {
      if (const auto ahead = rows_of(std::min(entry + kSlicesAhead, last - 1)); ahead.first) {
        prefetch_slice(ahead.first, width);
        prefetch_slice(ahead.second, width);
      }
      const auto rows = rows_of(entry);
      for (int64_t head = 0; head < spec.heads; ++head) {
        Vec total = {};
        for_each_vector(rows.first ? length : 0, [&](int64_t at, int64_t lanes) MS_INLINE {
          at += head * length;
          total += load(rows.first + at, lanes) * load(rows.second + at, lanes);
        });
        operands.result[entry * spec.heads + head] = lane_sum(total);
      }
    }
  });
}

}  // namespace

void add_sampled_matmul(Kernels& table) { table.sampled_matmul = sampled_matmul; }

}  // namespace markstep::kernels
