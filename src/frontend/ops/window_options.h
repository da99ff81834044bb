// Reads the options that convolutions, pools and patches share.
#pragma once

#include "frontend/lowering/call.h"
#include "ir/ops/views.h"
#include "ir/ops/windows.h"

namespace markstep::frontend {

// Each option is given once, or for each of `axes` axes. Nothing if one is out of range.
inline std::optional<Windows> windows_of(int64_t axes, const Dims& size, const Dims& stride,
                                         const Dims& padding, const Dims& dilation) {
  Windows windows;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const auto option = [&](const Dims& list) { return option_along(list, axis, axes); };
    const Window window{option(size), option(stride), option(padding), option(dilation)};
    if (std::min({window.size, window.stride, window.dilation}) <= 0 || window.padding < 0 ||
        std::max({window.size, window.stride, window.padding, window.dilation}) > INT32_MAX) {
      return std::nullopt;
    }
    windows.push_back(window);
  }
  return windows;
}

// Many such ops take a single sample too, which lacks the batch axis.
class Batch {
 public:
  // `rank` is that of a whole batch.
  static std::optional<Batch> of(const Tensor& input, int64_t rank) {
    if (input.rank() != rank && input.rank() != rank - 1) return std::nullopt;
    return Batch(input.rank() != rank);
  }

  bool is_one_sample() const { return is_one_sample_; }
  Dims shape(const Tensor& tensor) const {
    Dims sizes = tensor.shape();
    if (is_one_sample_) sizes.insert(sizes.begin(), 1);
    return sizes;
  }
  Value value(const Tensor& tensor) const { return reshape(tensor.value(), shape(tensor)); }
  Result result(Value batch, bool is_channels_last = false) const {
    Result whole = in_format(batch, is_channels_last);
    if (!is_one_sample_) return whole;
    return {reshape(batch, Dims(batch.shape().begin() + 1, batch.shape().end())),
            Dims(whole.strides.begin() + 1, whole.strides.end())};
  }

 private:
  explicit Batch(bool is_one_sample) : is_one_sample_(is_one_sample) {}

  bool is_one_sample_;
};

}  // namespace markstep::frontend
