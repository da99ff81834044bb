// Copies elements of any size between strided places.
#include <array>
#include <numeric>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/simd.h"
#include "support/error.h"

namespace markstep::kernels {
namespace {

template <size_t kBytes>
void copy_run(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
              int64_t count) {
  constexpr auto kSize = static_cast<int64_t>(kBytes);
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * kBytes);
  } else if (from_stride == 0 && to_stride == 1) {
    std::array<std::byte, kBytes> element{};
    std::memcpy(element.data(), from, kBytes);
    for (int64_t at = 0; at < count; ++at) std::memcpy(to + at * kSize, element.data(), kBytes);
  } else if (from_stride == -1 && to_stride == 1) {
    for (int64_t at = 0; at < count; ++at) std::memcpy(to + at * kSize, from - at * kSize, kBytes);
  } else {
    for (int64_t at = 0; at < count; ++at) {
      std::memcpy(to + at * to_stride * kSize, from + at * from_stride * kSize, kBytes);
    }
  }
}

auto copy_run_for(int64_t bytes) {
  constexpr std::array kRuns = {copy_run<1>, copy_run<2>, copy_run<4>, copy_run<8>, copy_run<16>};
  for (size_t power = 0; power < kRuns.size(); ++power) {
    if (bytes == int64_t{1} << power) return kRuns[power];
  }
  fail_invariant(__FILE__, __LINE__, text("cannot copy elements of {} bytes", bytes));
}

void copy(const CopySpec& spec, const std::byte* from, std::byte* to, ThreadPool& workers) {
  const auto run = copy_run_for(spec.element_bytes);
  const int64_t columns = spec.shape.back();
  const int64_t count =
      std::accumulate(spec.shape.begin(), spec.shape.end(), int64_t{1}, std::multiplies<>());
  for_each_range(workers, count, 1, [&](int64_t first, int64_t last) {
    while (first < last) {
      int64_t from_offset = 0, to_offset = 0, rest = first;
      for (int64_t axis = std::ssize(spec.shape) - 1; axis >= 0; --axis) {
        from_offset += rest % spec.shape[axis] * spec.from_strides[axis];
        to_offset += rest % spec.shape[axis] * spec.to_strides[axis];
        rest /= spec.shape[axis];
      }
      const int64_t length = std::min(last - first, columns - first % columns);
      run(from + from_offset * spec.element_bytes, spec.from_strides.back(),
          to + to_offset * spec.element_bytes, spec.to_strides.back(), length);
      first += length;
    }
  });
}

}  // namespace

void add_copy(Kernels& table) { table.copy = copy; }

}  // namespace markstep::kernels
