#include "ir/ops/indexing.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

struct Indexing {
  static Kernel kernel(const CheckIndices& op, const Site& site) {
    return [op, count = site.result().numel()](Addresses at, ThreadPool& /*workers*/) {
      op.check({as<int64_t>(at[0]), static_cast<size_t>(count)});
      std::memcpy(at[1], at[0], count * sizeof(int64_t));
    };
  }

  static Kernel kernel(const Iota& op, const Site& /*site*/) {
    return [op](Addresses at, ThreadPool& /*workers*/) {
      std::iota(as<int64_t>(at[0]), as<int64_t>(at[0]) + op.length, int64_t{0});
    };
  }

  static Kernel kernel(const Pick& /*op*/, const Site& site) {
    return [size = matrix_size(site.type(0)), run = site.kernels.pick](Addresses at, ThreadPool&) {
      run(size, as<float>(at[0]), as<int64_t>(at[1]), as<float>(at[2]));
    };
  }

  static Kernel kernel(const PlaceInRows& /*op*/, const Site& site) {
    return [size = matrix_size(site.result()), run = site.kernels.place](Addresses at,
                                                                         ThreadPool& workers) {
      run(size, as<float>(at[0]), as<int64_t>(at[1]), as<float>(at[2]), workers);
    };
  }

  static Kernel kernel(const TakeRows& /*op*/, const Site& site) {
    return by_rows(site.kernels.take_rows, site.type(0), site);
  }

  static Kernel kernel(const AddRows& /*op*/, const Site& site) {
    return by_rows(site.kernels.add_rows, site.result(), site);
  }

  static Kernel by_rows(decltype(kernels::Kernels::take_rows) run, const Type& table,
                        const Site& site) {
    return [run, size = matrix_size(table), count = site.type(1).numel()](Addresses at,
                                                                          ThreadPool& workers) {
      run(size, as<float>(at[0]), count, as<int64_t>(at[1]), as<float>(at[2]), workers);
    };
  }
};

}  // namespace

const Family kIndexingFamily([](Implementations& all) {
  all.add<CheckIndices, Indexing>();
  all.add<Iota, Indexing>();
  all.add<Pick, Indexing>();
  all.add<PlaceInRows, Indexing>();
  all.add<TakeRows, Indexing>();
  all.add<AddRows, Indexing>();
});

}  // namespace markstep::cpu
