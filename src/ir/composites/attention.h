// softmax(scale * Q K' + mask), with dropout, times V. It takes any floating dtype.
//
// The inputs are the query [B,H,L,E], the key and the value [B,G,S,E], and the scale. A mask
// [B,H,L,S] may follow, and then for dropout the share of the weights to keep and a random key.
// Weights are kept as `Bernoulli` would draw [B,H,L,S]. A query that sees no key gives zeros.
#pragma once

#include "ir/graph.h"

namespace markstep {

struct AttentionOptions {
  static constexpr size_t kScaleInput = 3, kMaskInput = 4;
  bool is_causal, has_mask, has_dropout;

  size_t kept_share_input() const { return kMaskInput + (has_mask ? 1 : 0); }
  size_t random_key_input() const { return kept_share_input() + 1; }
  size_t forward_input_count() const { return kept_share_input() + (has_dropout ? 2 : 0); }

  auto attrs() const { return std::tie(is_causal, has_mask, has_dropout); }
};

// Gives the result [B,L,H,E], and the logsumexp of each query's scores [B,L,H]. The scale and the
// logsumexp have the `opmath_dtype` of the query.
struct Attention : AttentionOptions {
  static constexpr std::string_view kName = "attention";
  static constexpr Trait kTraits = kNoTraits;

  static bool accepts(const Dims& query, const Dims& key, const Dims& value) {
    return query.rank() == 4 && key.rank() == 4 && key == value && query[0] == key[0] &&
           query[1] % key[1] == 0 && query[3] == key[3];
  }
  static Type by_position(const Type& x) { return {x.dtype, reordered(x.shape, {0, 2, 1, 3})}; }

  static Types infer(InputTypes in) {
    MS_INVARIANT(accepts(in[0].shape, in[1].shape, in[2].shape),
                 "attention: {} cannot attend to {} and {}", in[0], in[1], in[2]);
    return {by_position(in[0]), {opmath_dtype(in[0].dtype), reordered(in[0].shape, {0, 2, 1})}};
  }
  Values decompose(const Values& in) const;
};

// The inputs of `Attention`, then its result's gradient [B,H,L,E], its result [B,H,L,E] and its
// logsumexp [B,L,H] -> the gradients of the query [B,L,H,E], the key and the value [B,S,G,E].
struct AttentionGrads : AttentionOptions {
  static constexpr std::string_view kName = "attention_grads";
  static constexpr Trait kTraits = kNoTraits;

  // Eager's fused kernel finds the weights from the logsumexp. If a whole row is masked with -1e9,
  // the logsumexp has rounded away the log of the sum, and each weight comes out as 1. With dropout
  // eager has no fused kernel, and its weights add up to 1. There we compute the softmax again.
  bool recomputes_softmax() const { return has_dropout; }

  static Types infer(InputTypes in) {
    return {Attention::infer(in)[0], Attention::by_position(in[1]), Attention::by_position(in[2])};
  }
  Values decompose(const Values& in) const;
};

}  // namespace markstep
