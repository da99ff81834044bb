#include "ir/composites/attention.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;
constexpr size_t kMask = Attention::kInputsBeforeMask;

kernels::AttentionSpec::Strides strides_of(const Site& site, size_t input) {
  const Dims& all = site.strides(input);
  return {all[0], all[1], all[2]};
}

kernels::AttentionSpec spec_of(const Site& site, bool is_causal, bool has_mask) {
  const Dims &query = site.type(0).shape, &key = site.type(1).shape;
  kernels::AttentionSpec spec{query[0],
                              query[1],
                              key[1],
                              query[2],
                              key[2],
                              query[3],
                              is_causal,
                              strides_of(site, 0),
                              strides_of(site, 1),
                              strides_of(site, 2)};
  if (has_mask) spec.mask = strides_of(site, kMask);
  return spec;
}

kernels::AttentionInputs inputs_at(Addresses at, bool has_mask) {
  return {as<float>(at[0]),    as<float>(at[1]),
          as<float>(at[2]),    has_mask ? as<float>(at[kMask]) : nullptr,
          *as<float>(at[3]),   *as<float>(at[4]),
          *as<uint64_t>(at[5])};
}

struct Attending {
  static Layout arrange(const auto& /*op*/, LayoutRequest& node) {
    for (size_t input = 0; input < node.input_count(); ++input) {
      node.type(input).rank() == 4 ? node.require_adjacent_columns(input) : node.require(input, {});
    }
    return {};
  }

  // As if nothing were skipped.
  template <class Direction>
  static int64_t multiplications(const Direction& /*op*/, const Site& site) {
    return (std::is_same_v<Direction, Attention> ? 2 : 5) * site.type(0).numel() *
           site.type(1).shape[2];
  }

  static Kernel kernel(const Attention& op, const Site& site) {
    const size_t count = site.input_count();
    return [count, spec = spec_of(site, op.is_causal, count > kMask), run = site.kernels.attend](
               Addresses at, ThreadPool& workers) {
      run(spec, inputs_at(at, count > kMask), as<float>(at[count]), as<float>(at[count + 1]),
          workers);
    };
  }

  static Kernel kernel(const AttentionGrads& op, const Site& site) {
    const size_t count = site.input_count() - AttentionGrads::kInputsAfterMask;
    kernels::AttentionSpec spec = spec_of(site, op.is_causal, count > kMask);
    spec.result_grad = strides_of(site, count);
    spec.result = strides_of(site, count + 1);
    return
        [count, spec, op, run = site.kernels.attend_backward](Addresses at, ThreadPool& workers) {
          const auto later = [&](size_t index) { return as<float>(at[count + index]); };
          const float* totals = op.recomputes_softmax ? nullptr : later(2);
          run(spec, inputs_at(at, count > kMask),
              {.result = later(1), .totals = totals, .result_grad = later(0)},
              {later(3), later(4), later(5)}, workers);
        };
  }
};

}  // namespace

const Family kAttentionFamily([](Implementations& all) {
  all.add<Attention, Attending>();
  all.add<AttentionGrads, Attending>();
});

}  // namespace markstep::cpu
