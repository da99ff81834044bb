// A task multiplies one head's packed keys and values by one block of queries at a time.
// A block's scores stay in the cache. The backward pass computes them again.
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/attention_tasks.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/math.h"
#include "backends/cpu/kernels/random.h"

namespace markstep::kernels {
namespace {

constexpr float kMaskedScore = -std::numeric_limits<float>::infinity();

const float* position(const float* data, const AttentionSpec::Strides& strides, int64_t sample,
                      int64_t head, int64_t index) {
  return data + sample * strides[0] + head * strides[1] + index * strides[2];
}

// The scores of some queries of one head.
class Block {
 public:
  Block(const AttentionSpec& spec, const AttentionInputs& in, int64_t sample, const Panels& keys,
        Scratch& scratch)
      : stride(odd_lines(round_up(spec.keys, Panels::kWidth))),
        scores(scratch.take<float>(kBlockQueries * stride)),
        score_rows(spaced_rows(kBlockQueries, stride, scratch)),
        spec_(spec),
        in_(in),
        sample_(sample),
        keys_(keys),
        query_rows_(spaced_rows(kBlockQueries, spec.query[2], scratch)),
        kept_(drops() ? scratch.take<uint8_t>(kBlockQueries * spec.keys) : nullptr) {}

  // Each row then holds its scaled and masked scores, and -infinity up to the end of a vector.
  void compute(int64_t head, int64_t first) {
    count = std::min(kBlockQueries, spec_.queries - first);
    seen = spec_.is_causal ? std::min(spec_.keys, first + count) : spec_.keys;
    keys_.multiply(position(in_.query, spec_.query, sample_, head, first),
                   {query_rows_, score_rows, count, {}}, spec_.width, scores, 0, seen);
    const float scale = in_.scale;
    for (int64_t row = 0; row < count; ++row) {
      float* values = scores + row * stride;
      const float* mask = in_.mask != nullptr
                              ? position(in_.mask, spec_.mask, sample_, head, first + row)
                              : nullptr;
      const int64_t visible = spec_.is_causal ? std::min(seen, first + row + 1) : seen;
      for_each_vector(visible, [&](int64_t at, int64_t lanes) MS_INLINE {
        Vec value = load(values + at, lanes) * scale;
        if (mask != nullptr) value += load(mask + at, lanes);
        store(values + at, lanes == kLanes ? value : filled(value, lanes, kMaskedScore));
      });
      for (int64_t at = round_up(visible, kLanes); at < seen; at += kLanes)
        store(values + at, splat(kMaskedScore));
    }
    if (!drops()) return;
    const int64_t rows_before = (sample_ * spec_.heads + head) * spec_.queries + first;
    draw_flags(in_.random_key, in_.kept_share, rows_before * spec_.keys, count * spec_.keys, kept_);
  }

  // Applies this row's dropout to `values`.
  void drop(int64_t row, float* __restrict values) const {
    if (!drops()) return;
    const uint8_t* __restrict kept = kept_ + row * spec_.keys;
    const float factor = 1 / in_.kept_share;
    for (int64_t at = 0, end = seen; at < end; ++at)
      values[at] *= static_cast<float>(kept[at]) * factor;
  }

  const int64_t stride;
  float* const scores;
  const int64_t* const score_rows;
  int64_t count = 0, seen = 0;  // Of its queries, and of the keys that any of them sees.

 private:
  bool drops() const { return in_.kept_share != 1; }

  const AttentionSpec& spec_;
  const AttentionInputs& in_;
  int64_t sample_;
  const Panels& keys_;  // Transposed.
  const int64_t* query_rows_;
  uint8_t* kept_;
};

// Replaces each score by exp(score - shift), and returns their sum.
float exponentiate(float* scores, int64_t count, float shift) {
  Vec sum = {};
  for (int64_t at = 0; at < count; at += kLanes) {
    // Weights below 1e-26 change no sum, and would make denormals of their products.
    const math::Lanes shifted = load(scores + at) - shift, is_zero = shifted < -60.0F;
    const Vec weight =
        select(is_zero, 0.0F,
               math::coarse_exp_plus<math::Lanes>(select(is_zero, 0.0F, shifted), 0.0F))
            .value;
    store(scores + at, weight);
    sum += weight;
  }
  return lane_sum(sum);
}

// The largest score. It is 0 for a row that is all masked, whose weights then come out as 0.
float shift_for(const float* scores, int64_t count) {
  Vec largest = splat(kMaskedScore);
  for (int64_t at = 0; at < count; at += kLanes) {
    const Vec value = load(scores + at);
    largest = value > largest ? value : largest;
  }
  const float most = lane_maximum(largest);
  return most == kMaskedScore ? 0 : most;
}

// Replaces the scores by their softmax.
void normalize(float* scores, int64_t count) {
  const float sum = exponentiate(scores, count, shift_for(scores, count));
  const float factor = sum == 0 ? 1 : 1 / sum;
  for (int64_t at = 0; at < count; at += kLanes) store(scores + at, load(scores + at) * factor);
}

void attend(const AttentionSpec& spec, const AttentionInputs& in, float* result, float* totals,
            ThreadPool& workers) {
  const std::array operands{HeadOperand{in.key, spec.key, true},
                            HeadOperand{in.value, spec.value, false}};
  AttentionTasks(spec, 2, 0).run(operands, workers, [&](const HeadPart& part, Scratch& scratch) {
    const int64_t sample = part.sample;
    Block block(spec, in, sample, *part.operands[0], scratch);
    const Panels& values = *part.operands[1];
    const int64_t* result_rows = spaced_rows(kBlockQueries, spec.heads * spec.width, scratch);
    part.for_each_block(spec, [&](int64_t head, int64_t first) {
      const int64_t start = (sample * spec.queries + first) * spec.heads + head;
      block.compute(head, first);
      float factors[kBlockQueries];
      for (int64_t row = 0; row < block.count; ++row) {
        float* scores = block.scores + row * block.stride;
        const float shift = shift_for(scores, block.seen),
                    sum = exponentiate(scores, block.seen, shift);
        totals[start + row * spec.heads] = sum == 0 ? 0 : shift + std::log(sum);
        factors[row] = sum == 0 ? 1 : 1 / sum;
        block.drop(row, scores);
      }
      float* to = result + start * spec.width;
      values.multiply(block.scores, {block.score_rows, result_rows, block.count, {}}, block.seen,
                      to, 0, spec.width);
      for (int64_t row = 0; row < block.count; ++row) {
        float* sums = to + result_rows[row];
        for_each_vector(spec.width, [&](int64_t at, int64_t lanes) MS_INLINE {
          store(sums + at, load(sums + at, lanes) * factors[row], lanes);
        });
      }
    });
  });
}

float dot(const float* a, const float* b, int64_t count) {
  Vec sum = {};
  for_each_vector(count, [&](int64_t at, int64_t lanes)
                             MS_INLINE { sum += load(a + at, lanes) * load(b + at, lanes); });
  return lane_sum(sum);
}

// Writes the gradients of this part's queries. `sums` gets the part's terms of the gradients of the
// keys and then of the values, in padded rows. Without totals, each row's softmax is computed
// again.
void backward_of_part(const AttentionSpec& spec, const AttentionInputs& in,
                      const AttentionOutputs& out, const HeadPart& part, float* query_grads,
                      float* sums, Scratch& scratch) {
  const int64_t sample = part.sample, width = spec.width, padded = odd_lines(width);
  Block block(spec, in, sample, *part.operands[0], scratch);
  const Panels &keys = *part.operands[1], &values = *part.operands[2];
  auto* gradients = scratch.take<float>(kBlockQueries * block.stride);
  auto *queries = scratch.take<float>(kBlockQueries * padded),
       *result_grads = scratch.take<float>(kBlockQueries * padded);
  float *key_grads = sums, *value_grads = sums + spec.keys * padded;
  std::fill_n(sums, 2 * spec.keys * padded, 0.0F);
  const int64_t *padded_rows = spaced_rows(kBlockQueries, padded, scratch),
                *grad_rows = spaced_rows(kBlockQueries, spec.heads * width, scratch);

  part.for_each_block(spec, [&](int64_t head, int64_t first) {
    const int64_t start = (sample * spec.queries + first) * spec.heads + head;
    block.compute(head, first);
    const int64_t count = block.count, seen = block.seen;
    pack_rows({position(in.query, spec.query, sample, head, first), spec.query[2], 1}, count, width,
              queries, padded);
    pack_rows(
        {position(out.result_grad, spec.result_grad, sample, head, first), spec.result_grad[2], 1},
        count, width, result_grads, padded);
    values.multiply(result_grads, {padded_rows, block.score_rows, count, {}}, width, gradients, 0,
                    seen);
    for (int64_t row = 0; row < count; ++row) {
      float *weights = block.scores + row * block.stride,
            *score_grads = gradients + row * block.stride;
      const float mean = dot(result_grads + row * padded,
                             position(out.result, spec.result, sample, head, first + row), width);
      const float scale = in.scale;
      if (out.totals != nullptr) {
        exponentiate(weights, seen, out.totals[start + row * spec.heads]);
      } else {
        normalize(weights, seen);
      }
      block.drop(row, score_grads);
      for_each_vector(seen, [&](int64_t at, int64_t lanes) MS_INLINE {
        store(score_grads + at,
              load(weights + at) * (load(score_grads + at, lanes) - mean) * scale);
      });
      block.drop(row, weights);
    }
    const int64_t whole = round_up(width, kLanes);
    multiply_transposed({block.scores, block.stride, seen, count, result_grads, padded},
                        {value_grads, whole, true}, padded);
    multiply_transposed({gradients, block.stride, seen, count, queries, padded},
                        {key_grads, whole, true}, padded);
    keys.multiply(gradients, {block.score_rows, grad_rows, count, {}}, seen,
                  query_grads + start * width, 0, width);
  });
}

// Adds up the parts of one head, at some of its keys. Heads are counted through the batch.
void store_grads(const AttentionSpec& spec, int64_t head, int64_t first_key, int64_t last_key,
                 const float* sums, int64_t parts, const AttentionGrads& grads) {
  const int64_t padded = odd_lines(spec.width), half = spec.keys * padded;
  for (float* to : {grads.key, grads.value}) {
    to += (head / spec.key_heads * spec.keys * spec.key_heads + head % spec.key_heads) * spec.width;
    for (int64_t key = first_key; key < last_key; ++key) {
      for_each_vector(spec.width, [&](int64_t at, int64_t lanes) MS_INLINE {
        const float* from = sums + key * padded + at;
        Vec sum = load(from);
        for (int64_t part = 1; part < parts; ++part) sum += load(from + part * 2 * half);
        store(to + key * spec.key_heads * spec.width + at, sum, lanes);
      });
    }
    sums += half;
  }
}

void attend_backward(const AttentionSpec& spec, const AttentionInputs& in,
                     const AttentionOutputs& out, const AttentionGrads& grads,
                     ThreadPool& workers) {
  const int64_t heads = spec.batch * spec.key_heads, size = 2 * spec.keys * odd_lines(spec.width);
  const AttentionTasks tasks(spec, 5, size);
  const int64_t parts = tasks.parts();
  const Scratch::Frame frame(workers.scratch());
  auto* partials = workers.scratch().take<float>(parts == 1 ? 0 : heads * parts * size);
  const std::array operands{HeadOperand{in.key, spec.key, true},
                            HeadOperand{in.key, spec.key, false},
                            HeadOperand{in.value, spec.value, true}};
  tasks.run(operands, workers, [&](const HeadPart& part, Scratch& scratch) {
    const int64_t head = part.sample * spec.key_heads + part.key_head;
    float* sums =
        parts == 1 ? scratch.take<float>(size) : partials + (head * parts + part.part) * size;
    backward_of_part(spec, in, out, part, grads.query, sums, scratch);
    if (parts == 1) store_grads(spec, head, 0, spec.keys, sums, 1, grads);
  });
  if (parts == 1) return;
  for_each_panel_slice(workers, heads, spec.keys, 2 * parts * spec.width,
                       [&](int64_t head, int64_t first, int64_t last) {
                         store_grads(spec, head, first, last, partials + head * parts * size, parts,
                                     grads);
                       });
}

}  // namespace

void add_attention(Kernels& table) {
  table.attend = attend;
  table.attend_backward = attend_backward;
}

}  // namespace markstep::kernels
