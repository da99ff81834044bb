#include "ir/ops/convolution.h"

#include "frontend/lowering/convolution_format.h"
#include "frontend/lowering/lowering.h"
#include "frontend/ops/window_options.h"
#include "ir/ops/movement.h"
#include "ir/ops/reductions.h"

namespace markstep::frontend {
namespace {

// A convolution over one to three axes, plain or transposed. A transposed one is the input gradient
// of a plain one, whose input has the shape of its output.
class ConvolutionLayer {
 public:
  struct Options {
    const Dims &stride, &padding, &dilation;
    bool is_transposed;
    const Dims& output_padding;
    int64_t groups;
  };

  static std::optional<ConvolutionLayer> of(const Tensor& input, const Tensor& filter,
                                            const Options& options) {
    const int64_t axes = input.rank() - kFirstSpatialAxis;
    if (axes < 1 || axes > 3 || filter.rank() != input.rank() || filter.dtype() != input.dtype() ||
        options.groups <= 0 || options.groups > filter.shape()[0]) {
      return std::nullopt;
    }
    auto windows = windows_of(axes, spatial_sizes(filter.shape()), options.stride, options.padding,
                              options.dilation);
    if (!windows || product(spatial_sizes(input.shape())) == 0) return std::nullopt;
    ConvolutionLayer layer(input, filter, {*std::move(windows), options.groups},
                           options.is_transposed);
    if (!layer.find_output_shape(options.output_padding)) return std::nullopt;
    layer.is_channels_last_ = convolves_channels_last(
        input, filter, layer.how_, options.is_transposed, options.output_padding);
    return layer;
  }

  const Dims& output_shape() const { return output_; }

  // ATen has several CPU kernels for each direction, and they differ in which integers they take.
  bool has_forward_kernel() const {
    const DType dtype = input_.dtype();
    return is_floating(dtype) || dtype == DType::kI64 ||
           (is_integer(dtype) && !is_wide_unsigned(dtype) && !is_transposed_ && !is_dilated());
  }
  bool has_backward_kernel() const {
    return is_floating(input_.dtype()) ||
           (input_.dtype() == DType::kI64 && !is_transposed_ && is_dilated());
  }

  Result forward(const std::optional<Tensor>& bias) const {
    Values operands{input_value(), filter_.value()};
    if (bias) operands.push_back(bias->value());
    Graph& graph = operands[0].graph();
    return result(is_transposed_ ? emit(graph, ConvolutionInputGrad{how_, output_}, operands)
                                 : emit(graph, Convolution{how_}, operands));
  }

  Result input_grad(Value gradient) const {
    const Value filter = filter_.value();
    if (!is_transposed_)
      return result(emit(ConvolutionInputGrad{how_, input_.shape()}, {gradient, filter}));
    Value whole = emit(Convolution{how_}, {gradient, filter});
    for (int64_t axis = kFirstSpatialAxis; axis < input_.rank(); ++axis)
      whole = narrow(whole, axis, 0, input_.shape()[axis]);
    return result(whole);
  }

  Result filter_grad(Value gradient) const {
    const Value x = input_value();
    return result(emit(ConvolutionFilterGrad{how_},
                       {is_transposed_ ? x : gradient, is_transposed_ ? gradient : x}));
  }

 private:
  ConvolutionLayer(const Tensor& input, const Tensor& filter, ConvolutionParams how,
                   bool is_transposed)
      : input_(input), filter_(filter), how_(std::move(how)), is_transposed_(is_transposed) {}

  // False if the shapes do not suit each other.
  bool find_output_shape(const Dims& output_padding) {
    const Dims &input = input_.shape(), &filter = filter_.shape();
    output_ = {input[0], filter[1] * how_.groups};
    for (int64_t axis = 0; axis < how_.windows.rank(); ++axis) {
      const Window& window = how_.windows[axis];
      const int64_t extra = option_along(output_padding, axis, how_.windows.rank());
      if (extra < 0) return false;
      if (!is_transposed_) continue;
      if (extra >= std::max(window.stride, window.dilation)) return false;
      has_extra_stops_ |= extra >= window.stride;
      output_.push_back(shortest_input(window, input[kFirstSpatialAxis + axis]) + extra);
      if (output_.back() <= 0) return false;
    }
    if (is_transposed_) return input[1] == filter[0] && how_.accepts(output_, filter);
    if (!how_.accepts(input, filter)) return false;
    output_ = how_.output_shape(input, filter);
    return true;
  }

  // An output padding of a stride or more makes room for windows that the input has no element for.
  Value input_value() const {
    const Value x = input_.value();
    if (!has_extra_stops_) return x;
    Dims after = how_.output_shape(output_, filter_.shape());
    for (int64_t axis = 0; axis < x.rank(); ++axis) after[axis] -= x.shape()[axis];
    return pad(x, constant_like(x, 0), Dims(x.rank(), 0), after);
  }

  bool is_dilated() const { return product(how_.windows.each(&Window::dilation)) != 1; }

  Result result(Value value) const { return in_format(value, is_channels_last_); }

  const Tensor &input_, &filter_;
  ConvolutionParams how_;
  Dims output_;
  bool is_transposed_, has_extra_stops_ = false, is_channels_last_ = false;
};

Outcome convolution(Call& /*call*/, const Tensor& input, const Tensor& filter,
                    const std::optional<Tensor>& bias, const Dims& stride, const Dims& padding,
                    const Dims& dilation, bool is_transposed, const Dims& output_padding,
                    int64_t groups) {
  const auto layer = ConvolutionLayer::of(
      input, filter, {stride, padding, dilation, is_transposed, output_padding, groups});
  if (!layer || !layer->has_forward_kernel()) return kDecline;
  if (bias && (bias->dtype() != input.dtype() || bias->shape() != Dims{layer->output_shape()[1]}))
    return kDecline;
  return give(layer->forward(bias));
}

Result convolution_bias_grad(Value gradient) {
  Dims axes = identity_order(gradient.rank());
  axes.erase(axes.begin() + 1);
  return contiguous(reshape(sum(gradient, axes), {gradient.shape()[1]}));
}

Outcome convolution_backward(Call& call, const AnyTensor& gradient, const AnyTensor& input,
                             const Tensor& filter, Unused /*bias_sizes*/, const Dims& stride,
                             const Dims& padding, const Dims& dilation, bool is_transposed,
                             const Dims& output_padding, int64_t groups, const Dims& wanted) {
  const auto layer = ConvolutionLayer::of(
      input, filter, {stride, padding, dilation, is_transposed, output_padding, groups});
  if (!layer || !layer->has_backward_kernel() || gradient.dtype() != input.dtype() ||
      gradient.shape() != layer->output_shape() ||
      (!is_transposed && std::ranges::max(output_padding) != 0)) {
    return kDecline;
  }
  Result to_input, to_filter, to_bias;
  if (input.is_empty()) {
    const auto zeros = [&](const Dims& shape) {
      return broadcast(constant(call.graph(), input.dtype(), 0), shape);
    };
    if (wanted[0] != 0) to_input = {zeros(input.shape()), input.strides()};
    if (wanted[1] != 0) to_filter = {zeros(filter.shape()), filter.preserved_strides()};
    if (wanted[2] != 0) to_bias = contiguous(zeros({gradient.shape()[1]}));
  } else {
    const Value from_output = gradient.value();
    if (wanted[2] != 0) to_bias = convolution_bias_grad(from_output);
    if (wanted[1] != 0) to_filter = layer->filter_grad(from_output);
    if (wanted[0] != 0) to_input = layer->input_grad(from_output);
  }
  return give(to_input, to_filter, to_bias);
}

}  // namespace

const Family kConvolutionFamily([](Lowerings& ops) {
  ops.add("convolution", convolution);
  ops.add("convolution_backward", convolution_backward);
});

}  // namespace markstep::frontend
