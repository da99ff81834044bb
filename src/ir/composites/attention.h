#pragma once

#include "ir/graph.h"

namespace markstep {

// (query [B,H,L,E], key [B,G,S,E], value [B,G,S,E], scale, kept share, random key, and perhaps a
// mask [B,H,L,S] to add) -> the result [B,L,H,E], and each query's log of its total [B,L,H].
// Weights are kept as `Bernoulli` would draw [B,H,L,S]. A query that sees no key gives zeros.
struct Attention {
  static constexpr std::string_view kName = "attention";
  static constexpr Trait kTraits = kNoTraits;
  static constexpr size_t kInputsBeforeMask = 6;
  bool is_causal;

  static bool accepts(const Dims& query, const Dims& key, const Dims& value) {
    return query.rank() == 4 && key.rank() == 4 && key == value && query[0] == key[0] &&
           query[1] % key[1] == 0 && query[3] == key[3];
  }
  static Type by_position(const Type& x) { return {x.dtype, reordered(x.shape, {0, 2, 1, 3})}; }

  auto attrs() const { return std::tie(is_causal); }
  static Types infer(InputTypes in) {
    MS_INVARIANT(accepts(in[0].shape, in[1].shape, in[2].shape),
                 "attention: {} cannot attend to {} and {}", in[0], in[1], in[2]);
    return {by_position(in[0]), {DType::kF32, reordered(in[0].shape, {0, 2, 1})}};
  }
};

// The inputs of `Attention`, then its result's gradient [B,H,L,E], its result [B,H,L,E] and its
// totals [B,L,H] -> the gradients of the query [B,L,H,E], the key and the value [B,S,G,E].
struct AttentionGrads {
  static constexpr std::string_view kName = "attention_grads";
  static constexpr Trait kTraits = kNoTraits;
  static constexpr size_t kInputsAfterMask = 3;
  bool is_causal;
  // Eager's fused kernel finds the weights from the totals. If a whole row is masked with -1e9, its
  // total has rounded away the log of the sum, and each weight comes out as 1. Where eager has no
  // fused kernel its weights add up to 1, so we ignore the totals and compute the softmax again.
  bool recomputes_softmax = false;

  auto attrs() const { return std::tie(is_causal, recomputes_softmax); }
  static Types infer(InputTypes in) {
    return {Attention::infer(in)[0], Attention::by_position(in[1]), Attention::by_position(in[2])};
  }
};

}  // namespace markstep
