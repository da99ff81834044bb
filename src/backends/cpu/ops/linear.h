#pragma once

#include <optional>

#include "ir/composites/addmm.h"

namespace markstep::cpu {

// a [M,K] x b [K,N], with what our GEMM can do in the same pass. Only the CPU's passes make this
// op.
//
// `a` is float32 or a 16-bit float. If `b` is wider, it is rounded to that dtype first. The result
// has that dtype or is float32, and is rounded once.
struct Linear {
  static constexpr std::string_view kName = "linear";
  static constexpr Trait kTraits = kNoTraits;
  DType result_dtype;
  // The further inputs, in this order. They are a bias [N] for a 16-bit result; bool [M], which is
  // false where any finite row will do; and [M,R] and [R,N], whose product is added.
  bool has_bias = false, has_wanted_rows = false, has_thin_product = false;

  auto attrs() const { return std::tie(result_dtype, has_bias, has_wanted_rows, has_thin_product); }
  std::string label() const {
    return text("linear{}{}{}", has_bias ? "+bias" : "", has_wanted_rows ? "+rows" : "",
                has_thin_product ? "+thin" : "");
  }
  size_t wanted_rows_input() const { return has_bias ? 3 : 2; }
  size_t thin_input() const { return wanted_rows_input() + (has_wanted_rows ? 1 : 0); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0].rank() == 2 && Matmul::accepts(in[0].shape, in[1].shape) &&
                     in.size() == thin_input() + (has_thin_product ? 2 : 0),
                 "linear: cannot multiply {} by {}", in[0], in[1]);
    return {result_dtype, {in[0].shape[0], in[1].shape[1]}};
  }
};

// The operands of a `Linear`, or of a `Matmul` or an `Addmm` that could be one.
struct LinearOperands {
  DType result_dtype;
  Value a, b, bias = {}, wanted_rows = {}, thin_a = {}, thin_b = {};

  // Whether a legal node is one of those.
  static bool are_of(const Graph& graph, NodeId node) {
    const Op& op = graph.op(node);
    if (op.as<Matmul>() == nullptr && op.as<Addmm>() == nullptr) return op.as<Linear>() != nullptr;
    const Type& result = graph.type(graph.result(node));
    return result.rank() == 2 && result.numel() != 0 && opmath_dtype(result.dtype) == DType::kF32;
  }

  static LinearOperands of(const Op& op, const Values& in) {
    const auto* linear = op.as<Linear>();
    const Linear how = linear != nullptr ? *linear : Linear{in[0].dtype(), in.size() > 2};
    LinearOperands all{how.result_dtype, in[0], in[1]};
    if (how.has_bias) all.bias = reshape(in[2], {in[1].shape()[1]});
    if (how.has_wanted_rows) all.wanted_rows = in[how.wanted_rows_input()];
    if (how.has_thin_product) {
      all.thin_a = in[how.thin_input()];
      all.thin_b = in[how.thin_input() + 1];
    }
    return all;
  }

  Value emit() const {
    Values inputs;
    for (const Value each : {a, b, bias, wanted_rows, thin_a, thin_b}) {
      if (each) inputs.push_back(each);
    }
    return markstep::emit(a.graph(), Linear{result_dtype, !!bias, !!wanted_rows, !!thin_a}, inputs);
  }
};

}  // namespace markstep::cpu
