#include "ir/ops/convolution.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep {
namespace {

// The type of a result of this shape, once the operands are known to suit it.
Type convolved_type(InputTypes in, const Dims& shape) {
  const DType dtype = in[0].dtype;
  MS_INVARIANT(in[1].dtype == dtype, "cannot convolve {} with {}", in[0], in[1]);
  MS_INVARIANT(!has_bias(in) || (in[2].dtype == dtype && in[2].shape == Dims{shape[1]}),
               "{} is no bias for {}{}", in[2], dtype, shape);
  return {dtype, shape};
}

Value with_separate_bias(const Op& convolution, const Values& in) {
  const Value result = emit(convolution, {in[0], in[1]});
  return result + along_axis(in[2], 0, result.rank() - 1);
}

}  // namespace

bool ConvolutionParams::accepts(const Dims& input, const Dims& filter) const {
  const int64_t rank = kFirstSpatialAxis + windows.rank();
  return input.rank() == rank && filter.rank() == rank && input[1] == filter[1] * groups &&
         filter[0] % groups == 0 && spatial_sizes(filter) == windows.each(&Window::size) &&
         product(windows.stops(input)) > 0;
}

Dims ConvolutionParams::output_shape(const Dims& input, const Dims& filter) const {
  MS_INVARIANT(accepts(input, filter), "convolution: {} cannot filter {}", filter, input);
  return with_spatial_sizes({input[0], filter[0]}, windows.stops(input));
}

Type Convolution::infer(InputTypes in) const {
  return convolved_type(in, how.output_shape(in[0].shape, in[1].shape));
}

Value Convolution::decompose(const Values& in) const { return with_separate_bias(*this, in); }

Type ConvolutionInputGrad::infer(InputTypes in) const {
  MS_INVARIANT(how.output_shape(input_shape, in[1].shape) == in[0].shape,
               "{}: {} does not come from {}", kName, in[0], input_shape);
  return convolved_type(in, input_shape);
}

Value ConvolutionInputGrad::decompose(const Values& in) const {
  return with_separate_bias(*this, in);
}

Type ConvolutionFilterGrad::infer(InputTypes in) const {
  const Dims filter = with_spatial_sizes({in[0].shape[1], in[1].shape[1] / how.groups},
                                         how.windows.each(&Window::size));
  MS_INVARIANT(how.output_shape(in[1].shape, filter) == in[0].shape, "{}: {} does not come from {}",
               kName, in[0], in[1]);
  return convolved_type(in, filter);
}

}  // namespace markstep
