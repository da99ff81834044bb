// The scores of a block of one head's queries, for the keys that any of them can see.
//
// Those keys are some *runs*, each of which starts with a panel of the packed keys. The weights of
// the other keys are exactly 0, so nothing is computed for them. That needs moderate operands,
// since eager multiplies those zeros too.
#pragma once

#include <limits>
#include <optional>

#include "backends/cpu/kernels/attention/tasks.h"
#include "backends/cpu/kernels/random.h"
#include "support/metrics.h"

namespace markstep::kernels {

inline constexpr float kMaskedScore = -std::numeric_limits<float>::infinity();

inline bool are_moderate(const TypedMatrix& matrix, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    if (!are_moderate(matrix.row(row), columns)) return false;
  }
  return true;
}

class QueryBlock {
 public:
  QueryBlock(const AttentionSpec& spec, const AttentionInputs& in, const HeadPart& part,
             Scratch& scratch)
      : stride(odd_lines(round_up(spec.keys, Panels::kWidth))),
        padded_width(odd_lines(spec.width)),
        scores(scratch.take<float>(block_queries(spec) * stride)),
        sums(scratch.take<float>(block_queries(spec) * padded_width)),
        spec_(spec),
        in_(in),
        part_(part),
        score_rows_(spaced(stride, scratch)),
        sum_rows_(spaced(padded_width, scratch)),
        score_word_rows_(spaced(stride * spec.precision.elements_per_word(), scratch)),
        staged_rows_(spaced(padded_width * spec.precision.elements_per_word(), scratch)),
        staged_(scratch.take<float>(block_queries(spec) * padded_width)),
        runs_(scratch.take<Segment>(ceil_div(spec.keys, Panels::kWidth))),
        kept_(drops() ? scratch.take<uint8_t>(block_queries(spec) * spec.keys) : nullptr) {}

  void move_to(int64_t head, int64_t first) {
    head_ = head;
    first_ = first;
    count = std::min(block_queries(spec_), spec_.queries - first);
    run_count_ = 1;
    runs_[0] = {0, 0, spec_.is_causal ? std::min(spec_.keys, first + count) : spec_.keys};
  }

  // This block's rows of a tensor that has one for each query.
  TypedMatrix rows_of(const void* data, const AttentionSpec::Strides& strides) const {
    return head_of({data, spec_.precision.dtype}, strides, part_.sample, head_).from(first_, 0);
  }

  // Whether no score of this block can be NaN or +infinity, and no value is.
  bool has_moderate_inputs() {
    if (!has_moderate_head_) {
      const auto is_moderate = [&](const void* data, const AttentionSpec::Strides& strides) {
        return are_moderate(
            head_of({data, spec_.precision.dtype}, strides, part_.sample, part_.key_head),
            spec_.keys, spec_.width);
      };
      has_moderate_head_ = std::abs(in_.scale) < kModerateLimit &&
                           is_moderate(in_.key, spec_.key) && is_moderate(in_.value, spec_.value);
    }
    if (!*has_moderate_head_ || !are_moderate(rows_of(in_.query, spec_.query), count, spec_.width))
      return false;
    IntVec is_bad = {};
    for (int64_t row = 0; row < count && in_.mask != nullptr; ++row) {
      const Elements mask = mask_of(row);
      for_each_vector(spec_.keys, [&](int64_t at, int64_t lanes) MS_INLINE {
        is_bad |= ~(load_widened(mask, at, lanes) < kModerateLimit);
      });
    }
    return lane_bits(is_bad) == 0;
  }

  // Leaves out the keys that the mask hides from all of the queries, if `may_skip()` too.
  template <class MaySkip>
  void skip_hidden_keys(MaySkip may_skip) {
    if (in_.mask == nullptr || spec_.is_causal) return;
    int64_t seen = 0;
    run_count_ = 0;
    for (int64_t first = 0; first < spec_.keys; first += Panels::kWidth) {
      const int64_t end = end_of_visible(first, std::min(first + Panels::kWidth, spec_.keys));
      if (end == first) continue;
      seen += end - first;
      Segment* last = run_count_ == 0 ? nullptr : &runs_[run_count_ - 1];
      if (last != nullptr && last->b_row + last->length == first) {
        last->length = end - last->b_row;
      } else {
        runs_[run_count_++] = {first, first, end - first};
      }
    }
    if (seen == spec_.keys) return;
    if (seen != 0 && all_see_some_key() && has_moderate_inputs() && may_skip()) {
      static Counter& skipped = counter("SkippedScores");
      return skipped.add(count * (spec_.keys - seen));
    }
    move_to(head_, first_);
  }

  // Calls `body(first, last)`.
  template <class Body>
  MS_INLINE void for_each_run(Body body) const {
    for (const Segment& run : std::span(runs_, run_count_)) body(run.b_row, run.b_row + run.length);
  }

  // Calls `body(at)` for each vector of the runs. Past a run's end, a score is -infinity.
  template <class Body>
  MS_INLINE void for_each_vector_of_keys(Body body) const {
    for_each_run([&](int64_t first, int64_t last) MS_INLINE {
      for (int64_t at = first; at < last; at += kLanes) body(at);
    });
  }

  // Scales and masks them too, and draws the dropout.
  void compute_scores() {
    multiply_by_transposed(rows_of(in_.query, spec_.query), *part_.operands[0], scores);
    const float scale = in_.scale;
    for (int64_t row = 0; row < count; ++row) {
      float* values = scores + row * stride;
      const Elements mask = mask_of(row);
      for_each_run([&](int64_t first, int64_t last) MS_INLINE {
        const int64_t end = spec_.is_causal ? std::min(last, first_ + row + 1) : last;
        for_each_vector(end - first, [&](int64_t at, int64_t lanes) MS_INLINE {
          Vec value = load(values + first + at, lanes) * scale;
          if (mask) value += load_widened(mask, first + at, lanes);
          store(values + first + at, lanes == kLanes ? value : filled(value, lanes, kMaskedScore));
        });
        for (int64_t at = round_up(end, kLanes); at < last; at += kLanes)
          store(values + at, splat(kMaskedScore));
      });
    }
    if (!drops()) return;
    const int64_t rows_before = (part_.sample * spec_.heads + head_) * spec_.queries + first_;
    draw_flags(in_.random_key, in_.kept_share, rows_before * spec_.keys, count * spec_.keys, kept_);
  }

  // Applies this row's dropout to `values`.
  void drop(int64_t row, float* __restrict values) const {
    if (!drops()) return;
    const uint8_t* __restrict kept = kept_ + row * spec_.keys;
    const float factor = 1 / in_.kept_share;
    for_each_run([&](int64_t first, int64_t last) MS_INLINE {
      for (int64_t at = first; at < last; ++at) values[at] *= static_cast<float>(kept[at]) * factor;
    });
  }

  // The block's rows times the transposed keys or values. `to` is laid out as the scores are.
  void multiply_by_transposed(const TypedMatrix& rows, const Panels& transposed, float* to) const {
    const Precision& precision = spec_.precision;
    for (int64_t row = 0; row < count; ++row)
      pack_run(rows.row(row), precision, spec_.width, staged_ + row * padded_width);
    const int64_t depth = round_up(spec_.width, precision.elements_per_word());
    for_each_run([&](int64_t first, int64_t last) {
      transposed.multiply(staged_, {staged_rows_, score_rows_, count, {}}, depth, to, first, last);
    });
  }

  // Sets `sums` to the weights times the keys or the values. The weights are laid out as the scores
  // are, and may be overwritten.
  void sum_weighted(float* weights, const Panels& summed) {
    const Precision& precision = spec_.precision;
    for (int64_t row = 0; row < count && precision.multiplies_pairs; ++row) {
      float* own = weights + row * stride;
      for_each_run([&](int64_t first, int64_t last) {
        pack_run(own + first, precision, last - first, own + first / 2);
      });
    }
    Segment& last = runs_[run_count_ - 1];
    const int64_t length =
        std::exchange(last.length, round_up(last.length, precision.elements_per_word()));
    summed.multiply(weights, {score_word_rows_, sum_rows_, count, {runs_, run_count_}}, sums, 0,
                    spec_.width);
    last.length = length;
  }

  const int64_t stride, padded_width;  // Of a row of the scores, and of the sums.
  float* const scores;
  float* const sums;
  int64_t count = 0;  // Of its queries.

 private:
  bool drops() const { return in_.kept_share != 1; }
  const int64_t* spaced(int64_t step, Scratch& scratch) const {
    return spaced_rows(block_queries(spec_), step, scratch);
  }
  Elements mask_of(int64_t row) const {
    return head_of({in_.mask, spec_.mask_dtype}, spec_.mask, part_.sample, head_).row(first_ + row);
  }

  // The end of the last vector of keys in which some query may see one.
  int64_t end_of_visible(int64_t first, int64_t last) const {
    for (int64_t at = round_up(last, kLanes) - kLanes; at >= first; at -= kLanes) {
      // A causal mask shows the last query the most.
      for (int64_t row = count - 1; row >= 0; --row) {
        const Vec mask = filled(load_widened(mask_of(row), at, last - at), last - at, kMaskedScore);
        if (lane_bits(~(mask <= kHidingMask)) != 0) return std::min(at + kLanes, last);
      }
    }
    return first;
  }

  // A query whose keys all have a very low, finite mask attends to all of them.
  bool all_see_some_key() const {
    for (int64_t row = 0; row < count; ++row) {
      bool sees = false;
      for (int64_t at = 0; at < spec_.keys && !sees; at += kLanes) {
        const int64_t lanes = spec_.keys - at;
        const Vec mask = filled(load_widened(mask_of(row), at, lanes),
                                std::min<int64_t>(lanes, kLanes), kMaskedScore);
        sees = lane_bits(mask > kShowingMask) != 0;
      }
      if (!sees) return false;
    }
    return true;
  }

  const AttentionSpec& spec_;
  const AttentionInputs& in_;
  const HeadPart& part_;
  // The last two count the elements that their words hold.
  const int64_t *score_rows_, *sum_rows_, *score_word_rows_, *staged_rows_;
  float* staged_;
  Segment* runs_;
  size_t run_count_ = 0;
  uint8_t* kept_;
  int64_t head_ = 0, first_ = 0;
  std::optional<bool> has_moderate_head_;
};

}  // namespace markstep::kernels
