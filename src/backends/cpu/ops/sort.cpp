// Sorts and scans run on ATen's kernels, which take any strides and are safe on any data. Only a
// vector of indices has a sort of our own.
#include "ir/ops/sort.h"

#include <bit>
#include <numeric>

#include "backends/cpu/emit/aten_kernel.h"
#include "ir/ops/scan.h"

namespace markstep::cpu {
namespace {

// A stable radix sort. Indices lie in a narrow range, so it makes only two or three passes.
void sort_indices(const int64_t* given, int64_t stride, int64_t count, int64_t* sorted,
                  int64_t* order, Scratch& scratch) {
  constexpr int kDigitBits = 10;
  const Scratch::Frame frame(scratch);
  auto* keys = scratch.take<uint64_t>(count);
  for (int64_t at = 0; at < count; ++at) sorted[at] = given[at * stride];
  const auto [least, most] = std::ranges::minmax(std::span(sorted, count));
  const auto above_least = [&, base = static_cast<uint64_t>(least)](int64_t value) {
    return static_cast<uint64_t>(value) - base;
  };
  std::transform(sorted, sorted + count, keys, above_least);
  const auto passes = static_cast<int>(ceil_div(std::bit_width(above_least(most)), kDigitBits));
  // The passes go back and forth, and the last one ends in `order`.
  int64_t *from = order, *to = scratch.take<int64_t>(count);
  if (passes % 2 != 0) std::swap(from, to);
  std::iota(from, from + count, 0);
  for (int shift = 0; shift < passes * kDigitBits; shift += kDigitBits, std::swap(from, to)) {
    const auto digit = [&](int64_t at) { return keys[at] >> shift & ((1 << kDigitBits) - 1); };
    std::array<int64_t, 1 << kDigitBits> starts = {};
    for (int64_t at = 0; at < count; ++at) ++starts[digit(at)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
    for (int64_t at = 0; at < count; ++at) to[starts[digit(from[at])]++] = from[at];
  }
  for (int64_t at = 0; at < count; ++at) sorted[at] = given[order[at] * stride];
}

// ATen compares elements below some length, and above it has a radix sort on several threads.
bool is_index_sort(const Sort& op, const Type& x) {
  constexpr int64_t kLeastLength = 256, kMostLength = 1 << 17;
  return x.dtype == DType::kI64 && x.rank() == 1 && op.stable && !op.descending &&
         x.numel() >= kLeastLength && x.numel() <= kMostLength;
}

struct AlongOneAxis {
  static Layout arrange(const auto& /*op*/, LayoutRequest& node) {
    return node.follow_inputs(node.result_shape());
  }

  static Kernel kernel(const Sort& op, const Site& site) {
    if (is_index_sort(op, site.type(0))) {
      return [stride = site.strides(0)[0], count = site.type(0).numel()](kernels::Addresses at,
                                                                         ThreadPool& workers) {
        sort_indices(as<int64_t>(at[0]), stride, count, as<int64_t>(at[1]), as<int64_t>(at[2]),
                     workers.scratch());
      };
    }
    return aten_kernel(
        site, "sort.values_stable",
        {input_tensor(0), op.stable, op.axis, op.descending, result_tensor(0), result_tensor(1)});
  }

  static Kernel kernel(const TopK& op, const Site& site) {
    return aten_kernel(site, "topk.values",
                       {input_tensor(0), op.k, op.axis, op.largest, op.sorted, result_tensor(0),
                        result_tensor(1)});
  }

  static Kernel kernel(const Scan& op, const Site& site) {
    return aten_kernel(site, op.function == Function::kAdd ? "cumsum.out" : "cumprod.out",
                       {input_tensor(0), op.axis, site.result().dtype, result_tensor()});
  }
};

struct Searching {
  static Kernel kernel(const SearchSorted& op, const Site& site) {
    return aten_kernel(site, "searchsorted.Tensor_out",
                       {input_tensor(0), input_tensor(1), false, op.after_equals, std::nullopt,
                        std::nullopt, result_tensor()});
  }
};

}  // namespace

const Family kSortFamily([](Implementations& all) {
  all.add<Sort, AlongOneAxis>();
  all.add<TopK, AlongOneAxis>();
  all.add<SearchSorted, Searching>();
  all.add<Scan, AlongOneAxis>();
});

}  // namespace markstep::cpu
