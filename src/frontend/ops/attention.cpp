#include "frontend/ops/attention.h"

#include <cmath>

#include "ir/composites/attention.h"
#include "ir/ops/random.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

using Scale = std::optional<double>;

Value by_head(Value x) { return permute(x, {0, 2, 1, 3}); }

// With the strides of a dense [sample, position, head, ...], as eager's.
Result by_position(Value x) {
  const Dims order = x.rank() == 4 ? Dims{0, 2, 1, 3} : Dims{0, 2, 1};
  return {permute(x, order), reordered(row_major_strides(x.shape()), order)};
}

struct Operands {
  const Floats &query, &key, &value;
  bool is_causal;
  const MaybeFloats& mask;
  Scale scale;
  double kept_share = 1;
  int64_t random_key = 0;

  Dims weights() const {
    return {query.shape()[0], query.shape()[1], query.shape()[2], key.shape()[2]};
  }

  bool are_valid() const {
    return Attention::accepts(query.shape(), key.shape(), value.shape()) &&
           (!mask ||
            ((mask->rank() == 2 || mask->rank() == 4) && broadcasts_to(mask->shape(), weights())));
  }

  Values inputs(Call& call) const {
    Values all{
        query.value(),           key.value(),
        value.value(),           call.scalar(scale.value_or(1 / std::sqrt(query.shape()[3]))),
        call.scalar(kept_share), call.scalar({DType::kI64, 0, random_key}, DType::kI64)};
    if (mask) all.push_back(broadcast(mask->value(), weights()));
    return all;
  }

  Outcome forward(Call& call, const Dims& strides) const {
    if (!are_valid()) return kDecline;
    const Value result = emit(call.graph(), Attention{is_causal}, inputs(call));
    return give(Result{by_head(result), strides}, by_position(result.next()));
  }

  Outcome backward(Call& call, const Floats& gradient, const Floats& result, const Floats& totals,
                   bool recomputes_softmax) const {
    if (!are_valid() || gradient.shape() != query.shape() || result.shape() != query.shape() ||
        totals.shape() != reordered(query.shape(), {0, 1, 2})) {
      return kDecline;
    }
    Values all = inputs(call);
    all.append({gradient.value(), result.value(), permute(totals.value(), {0, 2, 1})});
    const Value first = emit(call.graph(), AttentionGrads{is_causal, recomputes_softmax}, all);
    return give(by_position(first), by_position(first.next()), by_position(first.next().next()));
  }
};

Outcome flash(Call& call, const Floats& query, const Floats& key, const Floats& value,
              double dropout, bool is_causal, const MaybeFloats& mask, Scale scale) {
  if (dropout != 0) return kDecline;
  return Operands{query, key, value, is_causal, mask, scale}.forward(call,
                                                                     query.preserved_strides());
}

Outcome flash_backward(Call& call, const Floats& gradient, const Floats& query, const Floats& key,
                       const Floats& value, const Floats& result, const Floats& totals,
                       double dropout, bool is_causal, const MaybeFloats& mask, Scale scale) {
  if (dropout != 0) return kDecline;
  return Operands{query, key, value, is_causal, mask, scale}.backward(
      call, gradient, result, totals, /*recomputes_softmax=*/false);
}

Outcome dropping(Call& call, const Floats& query, const Floats& key, const Floats& value,
                 bool is_causal, const MaybeFloats& mask, Scale scale, double kept_share,
                 int64_t random_key) {
  return Operands{query, key, value, is_causal, mask, scale, kept_share, random_key}.forward(
      call, row_major_strides(query.shape()));
}

Outcome dropping_backward(Call& call, const Floats& query, const Floats& key, const Floats& value,
                          bool is_causal, const MaybeFloats& mask, Scale scale, double kept_share,
                          int64_t random_key, const Floats& gradient, const Floats& result,
                          const Floats& totals) {
  return Operands{query, key, value, is_causal, mask, scale, kept_share, random_key}.backward(
      call, gradient, result, totals, /*recomputes_softmax=*/true);
}

Outcome kept(Call& call, const Dims& shape, Unused /*a tensor on the device*/, double kept_share,
             int64_t random_key) {
  return give(
      contiguous(emit(Bernoulli{shape}, {call.scalar({DType::kI64, 0, random_key}, DType::kI64),
                                         call.scalar(kept_share)})));
}

}  // namespace

Lowering attention_with_dropout() { return lowering_of(dropping); }
Lowering attention_with_dropout_backward() { return lowering_of(dropping_backward); }
Lowering kept_attention_weights() { return lowering_of(kept); }

const Family kAttentionFamily([](Lowerings& ops) {
  ops.add("_scaled_dot_product_flash_attention_for_cpu", flash);
  ops.add("_scaled_dot_product_flash_attention_for_cpu_backward", flash_backward);
});

}  // namespace markstep::frontend
