// Attention by its decomposition. Heads that share a key head get an axis of their own, so queries
// are [B,G,H/G,L,E] and scores [B,G,H/G,L,S].
#include "ir/composites/attention.h"

#include <limits>

#include "backends/pjrt/lowering.h"
#include "backends/pjrt/ops/random.h"

namespace markstep::pjrt {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// What both directions compute.
struct Scoring {
  Scoring(const Site& site, bool is_causal, bool has_mask)
      : key(site.in[1]), value(site.in[2]), scale(site.in[3]), query(grouped(site.in[0])) {
    scores = rounded_product(contract(query, {4}, key, {3}, 2), scale);
    if (has_mask) scores = scores + grouped(site.in[Attention::kInputsBeforeMask]);
    if (is_causal) {
      const Type square{DType::kI32, {scores.shape[3], scores.shape[4]}};
      scores =
          select(iota(site.builder, square, 1) <= iota(site.builder, square, 0), scores, kMasked);
    }
    const Hlo& kept_share = site.in[4];
    if (kept_share.known == 1.0) return;
    const Hlo is_kept = branch(
        kept_share < 1, [&] { return draw_bernoulli(site.in[5], kept_share, scores.shape); },
        [&] { return filled(site.builder, {DType::kBool, scores.shape}, 1); });
    dropout = convert(is_kept, DType::kF32) * (1 / kept_share);
  }

  Hlo grouped(const Hlo& x) const {
    return reshape(x,
                   {x.shape[0], key.shape[1], x.shape[1] / key.shape[1], x.shape[2], x.shape[3]});
  }
  Hlo dropped(const Hlo& weights) const { return dropout ? weights * dropout : weights; }

  Hlo key, value, scale, query, scores = {}, dropout = {};
};

// From [B,heads...,L,E] to [B,L,H,E].
Hlo by_position(const Hlo& x) {
  const int64_t length = x.shape[x.rank() - 2], width = x.shape.back();
  const int64_t heads = product(std::span(x.shape).subspan(1, x.rank() - 3));
  return permute(reshape(x, {x.shape[0], heads, length, width}), {0, 2, 1, 3});
}

// The softmax of the scores is `terms / divisor`. A row that is all masked has no weights.
struct Softmax {
  explicit Softmax(const Hlo& scores) {
    const Hlo most = largest(scores, {4});
    shift = select(is_equal(most, kMasked), 0, most);
    terms = exp(scores - shift);
    const Hlo sums = sum(terms, {4});
    divisor = select(is_equal(sums, 0), 1, sums);
  }

  Hlo shift, terms, divisor;
};

Hlos lower_attention(const Attention& op, const Site& site) {
  const Scoring scoring(site, op.is_causal, site.in.size() > Attention::kInputsBeforeMask);
  const auto [shift, terms, divisor] = Softmax(scoring.scores);
  const Hlo result = contract(scoring.dropped(terms), {4}, scoring.value, {2}, 2) / divisor;
  const Hlo totals = by_position(shift + unary("log", divisor));
  return {by_position(result), reshape(totals, Dims(std::span(totals.shape).first(3)))};
}

Hlos lower_attention_grads(const AttentionGrads& op, const Site& site) {
  const size_t later = site.in.size() - AttentionGrads::kInputsAfterMask;
  const Scoring scoring(site, op.is_causal, later > Attention::kInputsBeforeMask);
  const Hlo given = scoring.grouped(site.in[later]), result = scoring.grouped(site.in[later + 1]);
  const Hlo means = sum(given * result, {4});
  const Hlo weights = [&] {
    if (op.recomputes_softmax) {
      const Softmax softmax(scoring.scores);
      return softmax.terms / softmax.divisor;
    }
    // The plugin may add up the scores in another order than going forward, and a huge one would
    // then exceed its total.
    const Hlo totals = reshape(permute(site.in[later + 2], {0, 2, 1}), means.shape);
    return exp(smaller(scoring.scores - totals, 0));
  }();
  const Hlo to_weights = scoring.dropped(contract(given, {4}, scoring.value, {3}, 2));
  const Hlo gradients = weights * (to_weights - means) * scoring.scale;
  return {by_position(contract(gradients, {4}, scoring.key, {2}, 2)),
          by_position(contract(gradients, {2, 3}, scoring.query, {2, 3}, 2)),
          by_position(contract(scoring.dropped(weights), {2, 3}, given, {2, 3}, 2))};
}

}  // namespace

const Family kAttentionFamily([](Lowerings& all) {
  all.add(lower_attention);
  all.add(lower_attention_grads);
});

}  // namespace markstep::pjrt
