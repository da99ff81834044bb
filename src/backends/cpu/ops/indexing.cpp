#include "ir/ops/indexing.h"

#include <atomic>
#include <numeric>

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

// Threads only find out whether any index is bad. The first bad one is then found by one thread, so
// that the error is always the same.
template <class Index>
void check_indices(const CheckIndices& rule, const Index* indices, int64_t count, int64_t* checked,
                   ThreadPool& workers) {
  std::atomic<bool> has_bad_index = false;
  kernels::for_each_range(workers, count, 2, [&](int64_t first, int64_t last) {
    const CheckIndices own = rule;  // The compiler can keep a copy's fields in registers.
    const int64_t wrap = own.counts_from_end() ? own.limit : 0;
    bool is_good = true;
    for (int64_t at = first; at < last; ++at) {
      const int64_t index = indices[at];
      is_good &= own.accepts(index);
      checked[at] = index + (index < 0 ? wrap : 0);
    }
    if (!is_good) has_bad_index = true;
  });
  if (!has_bad_index) return;
  rule.refuse(*std::find_if_not(indices, indices + count,
                                [&](Index index) { return rule.accepts(index); }));
}

struct Indexing {
  static Kernel kernel(const CheckIndices& op, const Site& site) {
    return [op, count = site.result().numel(), is_wide = site.type(0).dtype == DType::kI64](
               Addresses at, ThreadPool& workers) {
      if (is_wide) {
        check_indices(op, as<int64_t>(at[0]), count, as<int64_t>(at[1]), workers);
      } else {
        check_indices(op, as<int32_t>(at[0]), count, as<int64_t>(at[1]), workers);
      }
    };
  }

  static Kernel kernel(const Iota& op, const Site& /*site*/) {
    return [op](Addresses at, ThreadPool& workers) {
      kernels::for_each_range(workers, op.length, 1, [&](int64_t first, int64_t last) {
        std::iota(as<int64_t>(at[0]) + first, as<int64_t>(at[0]) + last, first);
      });
    };
  }
};

}  // namespace

const Family kIndexingFamily([](Implementations& all) {
  all.add<CheckIndices, Indexing>();
  all.add<Iota, Indexing>();
});

}  // namespace markstep::cpu
