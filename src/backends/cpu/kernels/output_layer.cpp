// Only the rows that matter are gathered into chunks, so ignored labels cost nothing. How many
// those are is known only at run time, so each chunk's matmuls are planned then.
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/elements.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/matmul.h"
#include "support/metrics.h"

namespace markstep::kernels {
namespace {

class OutputLayer {
 public:
  OutputLayer(const OutputLayerSpec& spec, const OutputLayerOperands& at, ThreadPool& workers)
      : spec_(spec),
        at_(at),
        workers_(workers),
        dtype_(spec.precision.dtype),
        logits_(at.logits, dtype_),
        chunk_x_(take_chunk()),
        chunk_x_grad_(take_chunk()) {}

  void run() {
    auto* rows = workers_.scratch().take<int64_t>(spec_.rows);
    for_each_range(workers_, spec_.rows, spec_.depth, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) rows[row] = matters(row) ? row : ~row;
    });
    int64_t* others =
        std::stable_partition(rows, rows + spec_.rows, [](int64_t row) { return row >= 0; });
    std::transform(others, rows + spec_.rows, others, std::bit_not());
    const std::span<const int64_t> mattering(rows, others), rest(others, rows + spec_.rows);
    compute(mattering);
    // Moderate logits prove that the weights are finite. Otherwise eager's gradients of the other
    // rows would be NaN.
    if (mattering.empty() || !are_logits_moderate_) return compute(rest);
    static Counter& skipped = counter("SkippedProducts");
    skipped.add(std::ssize(rest) * spec_.depth * spec_.classes);
    for (const int64_t row : rest) {
      at_.log_probabilities[row] = 0;
      if (at_.x_grad != nullptr) std::memset(row_of(at_.x_grad, row).data, 0, row_bytes());
    }
  }

 private:
  int64_t row_bytes() const { return spec_.depth * size_of(dtype_); }
  Elements row_of(const void* rows, int64_t row) const {
    return Elements(rows, dtype_) + row * spec_.depth;
  }
  float* take_chunk() const {
    return workers_.scratch().take<float>(ceil_div(spec_.chunk_rows * row_bytes(), sizeof(float)));
  }
  bool is_class(int64_t target) const { return target >= 0 && target < spec_.classes; }

  bool matters(int64_t row) const {
    return at_.is_wanted[row] || (at_.gradients != nullptr && at_.gradients[row] != 0) ||
           !are_moderate(row_of(at_.x, row), spec_.depth);
  }

  void compute(std::span<const int64_t> rows) {
    if (rows.empty()) return;
    const Sizes chunks = even_edges(std::ssize(rows), ceil_div(std::ssize(rows), spec_.chunk_rows));
    for (size_t chunk = 0; chunk + 1 < chunks.size(); ++chunk)
      compute_chunk(rows.subspan(chunks[chunk], chunks[chunk + 1] - chunks[chunk]));
  }

  void compute_chunk(std::span<const int64_t> rows) {
    const int64_t count = std::ssize(rows), depth = spec_.depth, classes = spec_.classes;
    const auto [by_depth, by_class] = spec_.weight_strides;
    const auto* weight = static_cast<const float*>(at_.weight);
    const auto for_each_row = [&](int64_t cost, auto body) {
      for_each_range(workers_, count, cost, [&](int64_t first, int64_t last, Scratch& scratch) {
        for (int64_t index = first; index < last; ++index) body(index, rows[index], scratch);
      });
    };
    for_each_row(depth, [&](int64_t index, int64_t row, Scratch& /*scratch*/) {
      std::memcpy(row_of(chunk_x_, index).data, row_of(at_.x, row).data, row_bytes());
    });
    make_matmul({1,
                 count,
                 classes,
                 depth,
                 {0, depth, 1},
                 {0, by_depth, by_class},
                 spec_.partitioner,
                 spec_.precision})
        ->run({.a = {chunk_x_},
               .b = weight,
               .result = logits_.floats(),
               .bias = dtype_ == DType::kF32 ? nullptr : at_.bias},
              workers_);
    constexpr int64_t kCostOfExp = 4;
    for_each_row(kCostOfExp * classes, [&](int64_t index, int64_t row, Scratch& scratch) {
      finish_row(logits_ + index * classes, row, scratch);
    });
    if (at_.x_grad != nullptr) {
      make_matmul({1,
                   count,
                   depth,
                   classes,
                   {0, classes, 1},
                   {0, by_class, by_depth},
                   spec_.partitioner,
                   spec_.precision})
          ->run({{logits_.floats()}, weight, chunk_x_grad_}, workers_);
      for_each_row(depth, [&](int64_t index, int64_t row, Scratch& /*scratch*/) {
        std::memcpy(row_of(at_.x_grad, row).data, row_of(chunk_x_grad_, index).data, row_bytes());
      });
    }
    if (at_.weight_grad != nullptr) add_weight_grad(count);
    if (at_.bias_grad != nullptr) add_bias_grad(count);
    has_earlier_chunk_ = true;
  }

  // Finds the row's log-probability, and replaces its logits by their gradients.
  void finish_row(Elements logits, int64_t row, Scratch& scratch) {
    constexpr float kLowest = -std::numeric_limits<float>::infinity();
    const Scratch::Frame frame(scratch);
    const int64_t classes = spec_.classes;
    const bool is_float32 = dtype_ == DType::kF32;
    float* values = is_float32 ? logits.floats() : scratch.take<float>(classes);
    const auto* bias = is_float32 ? static_cast<const float*>(at_.bias) : nullptr;
    Vec largest = splat(kLowest), total = {};
    ModerateCheck check;
    for_each_vector(classes, [&](int64_t at, int64_t lanes) MS_INLINE {
      Vec value = load_widened(logits, at, lanes);
      if (bias != nullptr) value += load(bias + at, lanes);
      if (bias != nullptr || !is_float32) store(values + at, value, lanes);
      check.add(value);
      if (lanes != kLanes) value = filled(value, lanes, kLowest);
      largest = value > largest ? value : largest;
    });
    if (!check.passed()) are_logits_moderate_ = false;
    // The maximum skips a NaN, but the sum does not.
    const float most = lane_maximum(largest), shift = most == kLowest ? 0 : most;
    const int64_t target = at_.targets[row];
    const float picked = is_class(target) ? values[target] - shift : 0;
    for_each_vector(classes, [&](int64_t at, int64_t lanes) MS_INLINE {
      Vec value = load(values + at, lanes) - shift;
      if (lanes != kLanes) value = filled(value, lanes, kLowest);
      const Vec power = math::exp<math::Lanes>(value).value;
      store(values + at, power, lanes);
      total += power;
    });
    const float sum = lane_sum(total);
    at_.log_probabilities[row] = picked - std::log(sum);
    if (at_.gradients == nullptr) return;

    const int64_t own = at_.gradient_targets[row];
    const float gradient = at_.gradients[row], factor = -gradient / sum;
    const float at_own = is_class(own) ? gradient - values[own] / sum * gradient : 0;
    for_each_vector(classes, [&](int64_t at, int64_t lanes) MS_INLINE {
      store_rounded(logits, at, load(values + at, lanes) * factor, lanes);
    });
    if (is_class(own)) store_rounded(logits, own, splat(at_own), 1);
  }

  void add_weight_grad(int64_t count) const {
    const float *a = chunk_x_, *b = logits_.floats();
    int64_t height = spec_.depth, width = spec_.classes;
    if (spec_.has_weight_grad_by_class) {
      std::swap(a, b);
      std::swap(height, width);
    }
    MatmulSpec spec{
        1, height, width, count, {0, 1, height}, {0, width, 1}, spec_.partitioner, spec_.precision};
    spec.precision.b_dtype = dtype_;
    spec.precision.result_dtype = DType::kF32;
    spec.accumulates = has_earlier_chunk_;
    make_matmul(spec)->run({{a}, b, at_.weight_grad}, workers_);
  }

  void add_bias_grad(int64_t count) const {
    for_each_range(workers_, spec_.classes, count, [&](int64_t first, int64_t last) {
      float* sums = at_.bias_grad + first;
      if (!has_earlier_chunk_) std::fill_n(sums, last - first, 0.0F);
      for (int64_t index = 0; index < count; ++index)
        convert(logits_ + (index * spec_.classes + first), last - first, sums, sums);
    });
  }

  const OutputLayerSpec& spec_;
  const OutputLayerOperands& at_;
  ThreadPool& workers_;
  DType dtype_;
  Elements logits_;
  float *chunk_x_, *chunk_x_grad_;
  std::atomic<bool> are_logits_moderate_ = true;
  bool has_earlier_chunk_ = false;
};

}  // namespace

void add_output_layer(Kernels& table) {
  table.output_layer = [](const OutputLayerSpec& spec, const OutputLayerOperands& at,
                          ThreadPool& workers) {
    const Scratch::Frame frame(workers.scratch());
    OutputLayer(spec, at, workers).run();
  };
}

}  // namespace markstep::kernels
