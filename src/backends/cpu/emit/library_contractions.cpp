#include "backends/cpu/emit/library_contractions.h"

#include <ATen/ops/bmm.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/mm.h>

#include "backends/cpu/instruction_set.h"
#include "runtime/host.h"
#include "runtime/host_tensor.h"
#include "support/error.h"

namespace markstep::cpu {
namespace {

using kernels::ConvolutionSpec;
using kernels::Direction;
using kernels::MatmulSpec;

at::Tensor floats(const float* data, const Dims& sizes, const Dims& strides) {
  return borrowed_tensor(data, DType::kF32, sizes, strides);
}

void compute(const MatmulSpec& spec, const float* a, const float* b, float* result) {
  const Dims sizes{spec.batch, spec.rows, spec.columns};
  const at::Tensor left = floats(a, {spec.batch, spec.rows, spec.depth}, Dims(spec.a_strides));
  const at::Tensor right = floats(b, {spec.batch, spec.depth, spec.columns}, Dims(spec.b_strides));
  at::Tensor out = floats(result, sizes, row_major_strides(sizes));
  if (spec.batch == 1) {
    at::Tensor matrix = out[0];
    at::mm_out(matrix, left[0], right[0]);
  } else {
    at::bmm_out(out, left, right);
  }
}

// ATen guesses a tensor's format from all its strides, those of axes of size 1 included, and hands
// them to oneDNN as they are. So every operand gets exactly the strides that ATen itself would give
// a channels-last tensor.
at::Tensor channels_last(const float* data, const Dims& sizes) {
  return floats(data, sizes, dense_strides(sizes, {0, 2, 3, 1}));
}

void compute(const ConvolutionSpec& spec, const float* a, const float* b, float* result) {
  const auto image = [&](const float* data, kernels::ImageSize size) {
    return channels_last(data, {spec.batch, size.channels, size.height, size.width});
  };
  const auto filter = [&](const float* data) {
    const Dims sizes{spec.result.channels, spec.image.channels / spec.groups, spec.rows.size,
                     spec.columns.size};
    const Dims strides(spec.filter_strides), wanted = dense_strides(sizes, {0, 2, 3, 1});
    if (same_strides(sizes, strides, wanted)) return channels_last(data, sizes);
    return at::empty_strided(sizes, wanted, at::kFloat).copy_(floats(data, sizes, strides));
  };
  const std::array stride{spec.rows.stride, spec.columns.stride};
  const std::array padding{spec.rows.padding, spec.columns.padding};
  const std::array dilation{spec.rows.dilation, spec.columns.dilation};
  // The operand whose gradient is asked for is read for its shape alone.
  const auto backward = [&](const at::Tensor& x, const at::Tensor& weights,
                            std::array<bool, 3> wanted) {
    return at::convolution_backward(image(a, spec.result), x, weights, std::nullopt, stride,
                                    padding, dilation, false, {0, 0}, spec.groups, wanted);
  };
  switch (spec.direction) {
    case Direction::kForward:
      image(result, spec.result)
          .copy_(at::convolution(image(a, spec.image), filter(b), std::nullopt, stride, padding,
                                 dilation, false, {0, 0}, spec.groups));
      break;
    case Direction::kInputGrad:
      image(result, spec.image)
          .copy_(std::get<0>(backward(image(result, spec.image), filter(b), {true, false, false})));
      break;
    case Direction::kFilterGrad:
      filter(result).copy_(
          std::get<1>(backward(image(b, spec.image), filter(result), {false, true, false})));
      break;
    case Direction::kBothGrads:
      fail_invariant(__FILE__, __LINE__, "only our kernels pair gradients");
  }
}

template <class Spec>
class LibraryContraction final : public kernels::Contraction {
 public:
  explicit LibraryContraction(const Spec& spec) : spec_(spec) {}

  int64_t task_count() const override { return spec_.threads; }

  void run(const kernels::ContractionOperands& operands, ThreadPool& workers) const override {
    const PlainDispatch plain;
    workers.rest();
    set_host_threads(spec_.threads);
    compute(spec_, operands.a.data, operands.b, operands.result);
  }

 private:
  Spec spec_;
};

}  // namespace

// With one row or one column nothing is used twice, so packing and padding cannot pay. A single
// row has a kernel of ours that does neither.
bool library_is_faster(const MatmulSpec& spec) {
  constexpr int64_t kLeastWorthACall = 32768;
  return ((spec.rows == 1 && spec.batch > 1) || spec.columns == 1) &&
         spec.rows * spec.columns * spec.depth >= kLeastWorthACall;
}

// Groups of very few channels leave most of our vectors empty.
bool library_is_faster(const ConvolutionSpec& spec) {
  return spec.groups > 1 && !spec.has_narrow_groups(chosen_kernels().lanes) &&
         spec.result.channels / spec.groups < 4;
}

std::unique_ptr<kernels::Contraction> library_contraction(const MatmulSpec& spec) {
  return std::make_unique<LibraryContraction<MatmulSpec>>(spec);
}

std::unique_ptr<kernels::Contraction> library_contraction(const ConvolutionSpec& spec) {
  return std::make_unique<LibraryContraction<ConvolutionSpec>>(spec);
}

}  // namespace markstep::cpu
