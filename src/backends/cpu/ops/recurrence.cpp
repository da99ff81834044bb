#include "ir/composites/recurrence.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

kernels::RecurrenceSpec spec_of(const auto& op, const Site& site, size_t state) {
  return {op.is_lstm,
          op.is_reversed,
          site.type(0).numel(),
          site.type(state).shape[0],
          site.type(state).shape[1],
          site.partitioner()};
}

struct Recurring {
  static Support support(const auto& /*op*/, InputTypes inputs, const Target& /*target*/) {
    return widened_if_16_bit(inputs);
  }

  static int64_t multiplications(const auto& /*op*/, const Site& site) {
    return site.type(2).shape[0] * site.type(1).numel();
  }

  static Kernel kernel(const Recurrence& op, const Site& site) {
    return
        [spec = spec_of(op, site, 4), run = site.kernels.recur](Addresses at, ThreadPool& workers) {
          const auto floats = [&](int index) { return as<float>(at[index]); };
          run(spec,
              {.running = as<int64_t>(at[0]),
               .weights = floats(1),
               .inputs = floats(2),
               .bias = floats(3),
               .first = {floats(4), floats(5)},
               .outputs = floats(6),
               .last = {floats(7), floats(8)},
               .record = {floats(9), {floats(10), floats(11)}}},
              workers);
        };
  }

  static Kernel kernel(const RecurrenceGrads& op, const Site& site) {
    return [spec = spec_of(op, site, 6), run = site.kernels.recur_backward](Addresses at,
                                                                            ThreadPool& workers) {
      const auto floats = [&](int index) { return as<float>(at[index]); };
      run(spec,
          {.running = as<int64_t>(at[0]),
           .weights = floats(1),
           .record = {floats(2), {floats(3), floats(4)}},
           .outputs_grad = floats(5),
           .last_grad = {floats(6), floats(7)},
           .inputs_grad = floats(8),
           .products_grad = floats(spec.is_lstm ? 8 : 11),
           .first_grad = {floats(9), floats(10)}},
          workers);
    };
  }
};

}  // namespace

const Family kRecurrenceFamily([](Implementations& all) {
  all.add<Recurrence, Recurring>();
  all.add<RecurrenceGrads, Recurring>();
});

}  // namespace markstep::cpu
