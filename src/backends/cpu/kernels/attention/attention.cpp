// A task multiplies one head's packed keys and values by one block of queries at a time.
// A block's scores stay in the cache. The backward pass computes them again.
#include <cmath>

#include "backends/cpu/kernels/attention/query_block.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/math.h"

namespace markstep::kernels {
namespace {

// Replaces each score by exp(score - shift), and returns their sum.
float exponentiate(const QueryBlock& block, float* scores, float shift) {
  Vec sum = {};
  block.for_each_vector_of_keys([&](int64_t at) MS_INLINE {
    // Weights below 1e-26 change no sum, and would make denormals of their products.
    const math::Lanes shifted = load(scores + at) - shift, is_zero = shifted < -60.0F;
    const Vec weight =
        select(is_zero, 0.0F,
               math::coarse_exp_plus<math::Lanes>(select(is_zero, 0.0F, shifted), 0.0F))
            .value;
    store(scores + at, weight);
    sum += weight;
  });
  return lane_sum(sum);
}

// The largest score. It is 0 for a row that is all masked, whose weights then come out as 0.
float shift_for(const QueryBlock& block, const float* scores) {
  Vec largest = splat(kMaskedScore);
  block.for_each_vector_of_keys([&](int64_t at) MS_INLINE {
    const Vec value = load(scores + at);
    largest = value > largest ? value : largest;
  });
  const float most = lane_maximum(largest);
  return most == kMaskedScore ? 0 : most;
}

// Replaces the scores by their softmax.
void normalize(const QueryBlock& block, float* scores) {
  const float sum = exponentiate(block, scores, shift_for(block, scores));
  const float factor = sum == 0 ? 1 : 1 / sum;
  block.for_each_vector_of_keys([&](int64_t at)
                                    MS_INLINE { store(scores + at, load(scores + at) * factor); });
}

// The number of a query's row in a dense [sample, position, head].
int64_t dense_row(const AttentionSpec& spec, int64_t sample, int64_t head, int64_t query) {
  return (sample * spec.queries + query) * spec.heads + head;
}

void attend(const AttentionSpec& spec, const AttentionInputs& in, void* result, float* totals,
            ThreadPool& workers) {
  const std::array operands{HeadOperand{in.key, spec.key, true},
                            HeadOperand{in.value, spec.value, false}};
  AttentionTasks(spec, 2, 0).run(operands, workers, [&](const HeadPart& part, Scratch& scratch) {
    QueryBlock block(spec, in, part, scratch);
    part.for_each_block(spec, [&](int64_t head, int64_t first) {
      const int64_t start = dense_row(spec, part.sample, head, first);
      block.move_to(head, first);
      block.skip_hidden_keys([] { return true; });
      block.compute_scores();
      float factors[kMostBlockQueries];
      for (int64_t row = 0; row < block.count; ++row) {
        float* scores = block.scores + row * block.stride;
        const float shift = shift_for(block, scores), sum = exponentiate(block, scores, shift);
        totals[start + row * spec.heads] = sum == 0 ? 0 : shift + std::log(sum);
        factors[row] = sum == 0 ? 1 : 1 / sum;
        block.drop(row, scores);
      }
      block.sum_weighted(block.scores, *part.operands[1]);
      for (int64_t row = 0; row < block.count; ++row) {
        const float* sums = block.sums + row * block.padded_width;
        const Elements to =
            Elements(result, spec.precision.dtype) + (start + row * spec.heads) * spec.width;
        for_each_vector(spec.width, [&](int64_t at, int64_t lanes) MS_INLINE {
          store_rounded(to, at, load(sums + at, lanes) * factors[row], lanes);
        });
      }
    });
  });
}

float dot(Elements a, Elements b, int64_t count) {
  Vec sum = {};
  for_each_vector(count, [&](int64_t at, int64_t lanes) MS_INLINE {
    sum += load_widened(a, at, lanes) * load_widened(b, at, lanes);
  });
  return lane_sum(sum);
}

// The backward pass of one part of a head.
class PartGradients {
 public:
  // `sums` gets the part's terms of the gradients of the keys and then of the values, in padded
  // rows.
  PartGradients(const AttentionSpec& spec, const AttentionInputs& in, const AttentionOutputs& out,
                const HeadPart& part, float* sums, Scratch& scratch)
      : spec_(spec),
        in_(in),
        out_(out),
        part_(part),
        block_(spec, in, part, scratch),
        score_grads_(scratch.take<float>(block_queries(spec) * block_.stride)),
        packed_rows_(scratch.take<float>(kBlockWords * block_.padded_width)),
        paired_weights_(scratch.take<float>(kBlockWords * block_.stride)),
        key_grads_(sums),
        value_grads_(sums + spec.keys * block_.padded_width) {
    std::fill_n(sums, 2 * spec.keys * block_.padded_width, 0.0F);
  }

  void add_block(int64_t head, int64_t first, Elements query_grads) {
    const int64_t start = dense_row(spec_, part_.sample, head, first), width = spec_.width;
    block_.move_to(head, first);
    const TypedMatrix result_grads = block_.rows_of(out_.result_grad, spec_.result_grad),
                      results = block_.rows_of(out_.result, spec_.result),
                      to(query_grads + start * width, spec_.heads * width, 1);
    const auto has_moderate_outputs = [&] {
      return are_moderate(result_grads, block_.count, width) &&
             are_moderate(results, block_.count, width);
    };
    if (has_only_zeros(result_grads) && block_.has_moderate_inputs() && has_moderate_outputs()) {
      for (int64_t row = 0; row < block_.count; ++row)
        std::memset(to.row(row).data, 0, width * query_grads.element_bytes());
      return;
    }
    block_.skip_hidden_keys(has_moderate_outputs);
    block_.compute_scores();
    block_.multiply_by_transposed(result_grads, *part_.operands[2], score_grads_);
    for (int64_t row = 0; row < block_.count; ++row) {
      differentiate_softmax(row, start + row * spec_.heads,
                            dot(result_grads.row(row), results.row(row), width));
    }
    add_transposed_product(block_.scores, result_grads, value_grads_);
    add_transposed_product(score_grads_, block_.rows_of(in_.query, spec_.query), key_grads_);
    block_.sum_weighted(score_grads_, *part_.operands[1]);
    for (int64_t row = 0; row < block_.count; ++row)
      convert(block_.sums + row * block_.padded_width, width, to.row(row));
  }

 private:
  bool has_only_zeros(const TypedMatrix& rows) const {
    for (int64_t row = 0; row < block_.count; ++row) {
      if (!are_zeros(rows.row(row), spec_.width)) return false;
    }
    return true;
  }

  // Turns a row of scores into weights, and the weights' gradients into the scores'.
  void differentiate_softmax(int64_t row, int64_t dense, float mean) {
    float *weights = block_.scores + row * block_.stride,
          *grads = score_grads_ + row * block_.stride;
    if (out_.totals != nullptr) {
      exponentiate(block_, weights, out_.totals[dense]);
    } else {
      normalize(block_, weights);
    }
    block_.drop(row, grads);
    const float scale = in_.scale;
    block_.for_each_run([&](int64_t first, int64_t last) MS_INLINE {
      for_each_vector(last - first, [&](int64_t at, int64_t lanes) MS_INLINE {
        store(grads + first + at,
              load(weights + first + at) * (load(grads + first + at, lanes) - mean) * scale);
      });
    });
    block_.drop(row, weights);
  }

  // Adds the transpose of `weights`, which are laid out as the scores are, times the block's rows.
  void add_transposed_product(const float* weights, const TypedMatrix& rows, float* sums) const {
    const Precision& precision = spec_.precision;
    const int64_t padded = block_.padded_width, stride = block_.stride;
    pack_words(rows, precision, block_.count, spec_.width, packed_rows_, padded);
    block_.for_each_run([&](int64_t first, int64_t last) {
      const float* a = weights + first;
      if (precision.multiplies_pairs) {
        pack_words({a, stride, 1}, precision, block_.count, last - first, paired_weights_, stride);
        a = paired_weights_;
      }
      multiply_transposed({a, stride, last - first, precision.words(block_.count), packed_rows_,
                           padded, precision.multiplies_pairs},
                          {sums + first * padded, round_up(spec_.width, kLanes), true}, padded);
    });
  }

  const AttentionSpec& spec_;
  const AttentionInputs& in_;
  const AttentionOutputs& out_;
  const HeadPart& part_;
  QueryBlock block_;
  float *score_grads_, *packed_rows_, *paired_weights_, *key_grads_, *value_grads_;
};

// Adds up the parts of one head, at some of its keys. Heads are counted through the batch.
void store_grads(const AttentionSpec& spec, int64_t head, int64_t first_key, int64_t last_key,
                 const float* sums, int64_t parts, const AttentionGrads& grads) {
  const int64_t padded = odd_lines(spec.width), half = spec.keys * padded;
  for (const void* all : {grads.key, grads.value}) {
    const Elements to =
        Elements(all, spec.precision.dtype) +
        (head / spec.key_heads * spec.keys * spec.key_heads + head % spec.key_heads) * spec.width;
    for (int64_t key = first_key; key < last_key; ++key) {
      for_each_vector(spec.width, [&](int64_t at, int64_t lanes) MS_INLINE {
        const float* from = sums + key * padded + at;
        Vec sum = load(from);
        for (int64_t part = 1; part < parts; ++part) sum += load(from + part * 2 * half);
        store_rounded(to, key * spec.key_heads * spec.width + at, sum, lanes);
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
    PartGradients gradients(spec, in, out, part, sums, scratch);
    part.for_each_block(spec, [&](int64_t query_head, int64_t first) {
      gradients.add_block(query_head, first, {grads.query, spec.precision.dtype});
    });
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
