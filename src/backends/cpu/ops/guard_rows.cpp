#include "backends/cpu/ops/guard_rows.h"

#include <atomic>
#include <cmath>
#include <numeric>

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

class RowGuard {
 public:
  RowGuard(const GuardRows& op, const Site& site)
      : row_costs_(op.row_costs),
        first_divisor_(row_costs_.size() + op.moderate_count),
        first_positive_(first_divisor_ + op.divisor_count),
        are_moderate_(site.kernels.are_moderate) {
    for (size_t input = 0; input < site.input_count(); ++input) {
      types_.push_back(site.type(input));
      starts_.push_back(starts_.back() + (input < row_costs_.size() ? 0 : types_.back().numel()));
    }
  }

  void operator()(kernels::Addresses at, ThreadPool& workers) const {
    const bool skips = repays_checks(at) && passes_checks(at, workers);
    for (size_t input = 0; input < row_costs_.size(); ++input) {
      bool* to = as<bool>(at[types_.size() + input]);
      if (skips) {
        std::copy_n(as<bool>(at[input]), types_[input].numel(), to);
      } else {
        std::fill_n(to, types_[input].numel(), true);
      }
    }
  }

 private:
  bool repays_checks(kernels::Addresses at) const {
    // Reading an element from memory takes about as long as this many multiply-adds.
    constexpr int64_t kCostOfCheck = 16;
    int64_t saved = 0;
    for (size_t input = 0; input < row_costs_.size(); ++input) {
      const bool* flags = as<bool>(at[input]);
      saved += row_costs_[input] * std::count(flags, flags + types_[input].numel(), false);
    }
    return saved > kCostOfCheck * starts_.back();
  }

  // The threads share the elements of all the inputs, counted end to end.
  bool passes_checks(kernels::Addresses at, ThreadPool& workers) const {
    std::atomic<bool> passes = true;
    kernels::for_each_range(workers, starts_.back(), 1, [&](int64_t first, int64_t last) {
      for (size_t input = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
           starts_[input] < last && passes; ++input) {
        const int64_t from = std::max(first, starts_[input]),
                      to = std::min(last, starts_[input + 1]);
        const std::byte* data = at[input] + (from - starts_[input]) * size_of(types_[input].dtype);
        if (!passes_check(input, data, to - from)) passes = false;
      }
    });
    return passes;
  }

  bool passes_check(size_t input, const std::byte* data, int64_t count) const {
    if (input < first_divisor_) return are_moderate_(data, types_[input].dtype, count);
    return std::ranges::all_of(std::span(reinterpret_cast<const float*>(data), count),
                               [&](float x) {
                                 return (input < first_positive_ ? std::abs(x) : std::sqrt(x)) >
                                        1 / kernels::kModerateLimit;
                               });
  }

  Dims row_costs_;
  size_t first_divisor_, first_positive_;
  decltype(kernels::Kernels::are_moderate) are_moderate_;
  std::vector<Type> types_;
  std::vector<int64_t> starts_ = {0};  // Of each input's elements, and their end.
};

struct Guarding {
  // The order of the checked elements does not matter.
  static Layout arrange(const GuardRows& /*op*/, LayoutRequest& node) {
    for (size_t input = 0; input < node.input_count(); ++input) {
      const Dims& shape = node.type(input).shape;
      node.require(input, Layout::of(shape, memory_order(shape, node.strides(input))));
    }
    return {};
  }
  static Kernel kernel(const GuardRows& op, const Site& site) { return RowGuard(op, site); }
};

const Family kGuardRowsFamily([](Implementations& all) { all.add<GuardRows, Guarding>(); });

}  // namespace
}  // namespace markstep::cpu
