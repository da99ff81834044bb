// Matrix products and convolutions in f32. Images are dense and channels-last, so an image is a
// matrix with a row for each pixel.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/api/loop.h"
#include "support/window.h"

namespace markstep::kernels {

// A dense matrix that lies in memory, or that a prologue computes a few rows at a time.
struct Rows {
  const float* data = nullptr;
  c10::function_ref<void(int64_t first, int64_t last, float* to, Scratch& scratch)> prologue =
      nullptr;

  void copy(int64_t first, int64_t last, int64_t width, float* to, Scratch& scratch) const {
    if (first == last) return;
    if (prologue) return prologue(first, last, to, scratch);
    std::copy(data + first * width, data + last * width, to);
  }

  // Makes rows [first, last) readable, and returns where row 0 would be.
  const float* fetch(int64_t first, int64_t last, int64_t width, Scratch& scratch) const {
    if (!prologue) return data;
    auto* rows = scratch.take<float>((last - first) * width);
    copy(first, last, width, rows, scratch);
    return rows - first * width;
  }
};

// Prologues and the epilogue are its hooks: elementwise work on an operand or on the result while
// that is in the cache.
struct ContractionOperands {
  Rows a;
  const float* b;
  float* result;
  // Told of each block of the result once it is complete, row by row of the grid.
  c10::function_ref<void(int64_t block, Scratch& scratch)> epilogue = nullptr;
  // For `Direction::kBothGrads`.
  Rows image = {};
  float* filter_grad = nullptr;
};

class Contraction {
 public:
  virtual ~Contraction() = default;

  // The result's blocks, for a product that takes hooks.
  virtual Blocks blocks() const { return {}; }
  // How many threads the multiplying can keep busy.
  virtual int64_t task_count() const { return blocks().count(); }
  virtual void run(const ContractionOperands& operands, ThreadPool& workers) const = 0;
};

// The result is dense: [batch, rows, columns].
struct MatmulSpec {
  int64_t batch, rows, columns, depth;
  std::array<int64_t, 3> a_strides, b_strides;  // Batch, row, column.
  int threads;

  bool takes_hooks() const { return a_strides[2] == 1 || depth == 1; }
};

enum class Direction : uint8_t {
  kForward,     // (image, filter) -> result
  kInputGrad,   // (result's gradient, filter) -> image's gradient
  kFilterGrad,  // (result's gradient, image) -> filter's gradient, channels-last; takes no hooks
  kBothGrads,   // `kInputGrad`, and in the same sweep the filter's gradient
};

struct ImageSize {
  int64_t height, width, channels;

  int64_t pixels() const { return height * width; }
  int64_t elements() const { return pixels() * channels; }
};

struct ConvolutionSpec {
  Direction direction;
  int64_t batch;
  ImageSize image, result;
  Window rows, columns;
  int64_t groups;
  std::array<int64_t, 4> filter_strides;  // Of [result channel, image channel, row, column].
  int threads;
  bool allows_winograd = true;

  int64_t taps() const { return rows.size * columns.size; }
  bool is_pointwise() const { return groups == 1 && rows == Window{} && columns == Window{}; }
  // Whether each vector of the result's channels comes from the same vector of the image's.
  bool has_narrow_groups(int lanes) const {
    return groups > 1 && image.channels == result.channels &&
           lanes % (image.channels / groups) == 0;
  }
};

}  // namespace markstep::kernels
