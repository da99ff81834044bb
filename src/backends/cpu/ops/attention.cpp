#include "ir/composites/attention.h"

#include "backends/cpu/bfloat16.h"
#include "backends/cpu/emit/aten_kernel.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;
constexpr size_t kMaskInput = AttentionOptions::kMaskInput;

kernels::AttentionSpec::Strides strides_of(const Site& site, size_t input) {
  const Dims& all = site.strides(input);
  return {all[0], all[1], all[2]};
}

kernels::AttentionSpec spec_of(const AttentionOptions& op, const Site& site) {
  const Dims &query = site.type(0).shape, &key = site.type(1).shape;
  kernels::AttentionSpec spec{.batch = query[0],
                              .heads = query[1],
                              .key_heads = key[1],
                              .queries = query[2],
                              .keys = key[2],
                              .width = query[3],
                              .is_causal = op.is_causal,
                              .query = strides_of(site, 0),
                              .key = strides_of(site, 1),
                              .value = strides_of(site, 2),
                              .partitioner = site.partitioner()};
  spec.precision = precision_of(site.type(0).dtype, site.plan.target);
  // `vdpbf16ps` is slow on the CPUs that have AMX.
  spec.precision.multiplies_pairs &=
      std::exchange(spec.precision.multiply_tiles, nullptr) == nullptr;
  if (op.has_mask) {
    spec.mask = strides_of(site, kMaskInput);
    spec.mask_dtype = site.type(kMaskInput).dtype;
  }
  return spec;
}

kernels::AttentionInputs inputs_at(const AttentionOptions& op, Addresses at) {
  return {.query = at[0],
          .key = at[1],
          .value = at[2],
          .mask = op.has_mask ? at[kMaskInput] : nullptr,
          .scale = *as<float>(at[AttentionOptions::kScaleInput]),
          .kept_share = op.has_dropout ? *as<float>(at[op.kept_share_input()]) : 1,
          .random_key = op.has_dropout ? *as<uint64_t>(at[op.random_key_input()]) : 0};
}

// Sees a dense [B,L,H,...] as the [B,H,L,...] that ATen wants.
AtenTensor heads_first(AtenTensor tensor, const Type& type) {
  Dims order = identity_order(type.rank());
  std::swap(order[1], order[2]);
  tensor.view = {reordered(type.shape, order), reordered(row_major_strides(type.shape), order)};
  return tensor;
}

// Calls one direction of ATen's flash attention. Both end in the same options.
Kernel aten_attention(const AttentionOptions& op, const Site& site, std::string_view name,
                      std::vector<AtenArgument> arguments, size_t result_count) {
  arguments.insert(arguments.end(), {0.0, op.is_causal,
                                     op.has_mask ? AtenArgument(input_tensor(kMaskInput))
                                                 : AtenArgument(std::nullopt),
                                     input_tensor(AttentionOptions::kScaleInput)});
  AtenTensors results;
  for (size_t index = 0; index < result_count; ++index)
    results.emplace_back(heads_first(result_tensor(index), site.result(index)));
  return aten_kernel(site, name, arguments, results);
}

// ATen's kernel has no dropout, but it takes float64, and it uses AMX.
struct Attending {
  static Support support(const AttentionOptions& op, InputTypes inputs, const Target& /*target*/) {
    return inputs[0].dtype == DType::kF64 && op.has_dropout ? Support::kDecomposed
                                                            : Support::kNative;
  }
  static bool calls_aten(const AttentionOptions& op, const Site& site) {
    const DType dtype = site.type(0).dtype;
    return dtype == DType::kF64 || (library_has_tiles(dtype, site.plan.target) && !op.has_dropout);
  }

  static Layout arrange(const AttentionOptions& /*op*/, LayoutRequest& node) {
    for (size_t input = 0; input < node.input_count(); ++input) {
      node.type(input).rank() == 4 ? node.require_adjacent_columns(input) : node.require(input, {});
    }
    return {};
  }

  // The count includes the keys that causal attention skips.
  template <class Direction>
  static int64_t multiplications(const Direction& /*op*/, const Site& site) {
    return (std::is_same_v<Direction, Attention> ? 2 : 5) * site.type(0).numel() *
           site.type(1).shape[2];
  }

  static Kernel kernel(const Attention& op, const Site& site) {
    if (calls_aten(op, site)) {
      return aten_attention(op, site, "_scaled_dot_product_flash_attention_for_cpu",
                            {input_tensor(0), input_tensor(1), input_tensor(2)}, 2);
    }
    return [op, spec = spec_of(op, site), run = site.kernels.attend](Addresses at,
                                                                     ThreadPool& workers) {
      const Addresses results = at + op.forward_input_count();
      run(spec, inputs_at(op, at), results[0], as<float>(results[1]), workers);
    };
  }

  static Kernel kernel(const AttentionGrads& op, const Site& site) {
    const size_t count = op.forward_input_count();
    if (calls_aten(op, site)) {
      return aten_attention(
          op, site, "_scaled_dot_product_flash_attention_for_cpu_backward",
          {input_tensor(count), input_tensor(0), input_tensor(1), input_tensor(2),
           input_tensor(count + 1), heads_first(input_tensor(count + 2), site.type(count + 2))},
          3);
    }
    kernels::AttentionSpec spec = spec_of(op, site);
    spec.result_grad = strides_of(site, count);
    spec.result = strides_of(site, count + 1);
    return [count, spec, op, run = site.kernels.attend_backward](Addresses at,
                                                                 ThreadPool& workers) {
      const auto later = [&](size_t index) { return as<float>(at[count + index]); };
      const float* totals = op.recomputes_softmax() ? nullptr : later(2);
      run(spec, inputs_at(op, at), {.result = later(1), .totals = totals, .result_grad = later(0)},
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
