#include "frontend/lowering/convolution_format.h"

#include <ATen/native/ConvUtils.h>

#include "runtime/host_tensor.h"

namespace markstep::frontend {
namespace {

// Eager convolves over one axis by giving each operand a height of 1, and takes that image's
// format.
bool is_channels_last_row(const Tensor& x) {
  const Dims &sizes = x.shape(), &strides = x.strides();
  return c10::is_channels_last_strides_2d(
      c10::IntArrayRef{sizes[0], sizes[1], 1, sizes[2]},
      c10::IntArrayRef{strides[0], strides[1], sizes[2] * strides[2], strides[2]});
}

// A CPU tensor with the same geometry and no data.
at::Tensor described_on_cpu(const Tensor& x) {
  return borrowed_tensor(nullptr, x.dtype(), x.shape(), x.strides());
}

}  // namespace

bool convolves_channels_last(const Tensor& input, const Tensor& filter,
                             const ConvolutionParams& how, bool is_transposed,
                             const Dims& output_padding) {
  // Over one axis, eager first copies an input that is not contiguous.
  if (input.rank() == 3)
    return is_channels_last_row(filter) || (input.is_contiguous() && is_channels_last_row(input));
  if (!input.suggests_channels_last() && !filter.suggests_channels_last()) return false;
  if (input.rank() == 4) return true;
  // Over three axes only oneDNN keeps the format. ATen chooses it by the sizes, the dtype and the
  // user's settings, so we ask ATen.
  const at::Tensor x = described_on_cpu(input), weights = described_on_cpu(filter);
  const Dims stride = how.windows.each(&Window::stride),
             padding = how.windows.each(&Window::padding),
             dilation = how.windows.each(&Window::dilation);
  const auto symbolic = [](const Dims& dims) { return c10::fromIntArrayRefSlow(dims); };
  const at::native::ConvBackend backend = at::native::select_conv_backend(
      x, weights, std::nullopt, symbolic(stride), symbolic(padding), symbolic(dilation),
      is_transposed, symbolic(output_padding), how.groups, std::nullopt);
  return at::native::_determine_backend_memory_format(x, weights, backend) !=
         c10::MemoryFormat::Contiguous;
}

}  // namespace markstep::frontend
