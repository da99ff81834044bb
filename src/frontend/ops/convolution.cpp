#include "ir/ops/convolution.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/reductions.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

// A convolution over one or two axes, plain or transposed. One axis is an image one pixel wide.
class Layer {
 public:
  struct Options {
    const Dims &stride, &padding, &dilation;
    bool is_transposed;
    const Dims& output_padding;
    int64_t groups;
  };

  static std::optional<Layer> of(const Floats& input, const Floats& filter,
                                 const Options& options) {
    const int64_t axes = input.rank() - 2;
    if ((axes != 1 && axes != 2) || filter.rank() != input.rank() || options.groups <= 0 ||
        (axes == 1 && !filter.is_contiguous())) {
      return std::nullopt;
    }
    Layer layer;
    layer.rank_ = input.rank();
    layer.is_transposed_ = options.is_transposed;
    layer.is_channels_last_ =
        axes == 2 && (input.suggests_channels_last() || filter.suggests_channels_last());
    layer.how_.groups = options.groups;
    const Dims in = as_image(input.shape()), weights = as_image(filter.shape());
    Dims grown{in[0], weights[1] * options.groups, 1, 1};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const auto option = [&](const Dims& list) { return option_along(list, axis, axes); };
      Window& window = axis == 0 ? layer.how_.rows : layer.how_.columns;
      window = {weights[2 + axis], option(options.stride), option(options.padding),
                option(options.dilation)};
      const int64_t extra = option(options.output_padding);
      if (window.stride <= 0 || window.padding < 0 || window.dilation <= 0 || extra < 0)
        return std::nullopt;
      grown[2 + axis] =
          (in[2 + axis] - 1) * window.stride - 2 * window.padding + window.span() + extra;
    }
    if (!layer.how_.accepts(options.is_transposed ? grown : in, weights)) return std::nullopt;
    if (options.is_transposed &&
        (grown[2] <= 0 || grown[3] <= 0 || layer.how_.result(grown, weights) != in)) {
      return std::nullopt;
    }
    layer.input_ = in;
    layer.output_ = options.is_transposed ? grown : layer.how_.result(in, weights);
    return layer;
  }

  int64_t channels() const { return output_[1]; }
  bool gives(const Floats& output) const {
    return output.rank() == rank_ && as_image(output.shape()) == output_;
  }

  Value forward(const Floats& input, const Floats& filter) const {
    return carry(image(input), image(filter), is_transposed_, output_);
  }
  // Those wanted of the input's gradient and the filter's. Where both are, their nodes are adjacent
  // and share operands, so that a back end can find the pair.
  std::pair<Result, Result> gradients(const Floats& gradient, const Floats& input,
                                      const Floats& filter, const Dims& wanted) const {
    const Value grad = image(gradient), weights = image(filter), x = image(input);
    const Value to_filter = wanted[1] == 0
                                ? Value()
                                : emit(ConvolutionFilterGrad{how_},
                                       {is_transposed_ ? x : grad, is_transposed_ ? grad : x});
    const Value to_input = wanted[0] == 0 ? Value() : carry(grad, weights, !is_transposed_, input_);
    return {to_input ? result(to_input) : Result{}, to_filter ? result(to_filter) : Result{}};
  }

  Result result(Value image) const {
    return in_format(reshape(image, Dims(image.shape().begin(), image.shape().begin() + rank_)),
                     is_channels_last_);
  }

 private:
  static Dims as_image(Dims shape) {
    shape.resize(4, 1);
    return shape;
  }
  static Value image(const Floats& tensor) {
    return reshape(tensor.value(), as_image(tensor.shape()));
  }

  Value carry(Value x, Value filter, bool is_backwards, const Dims& shape) const {
    return is_backwards ? emit(ConvolutionInputGrad{how_, shape}, {x, filter})
                        : emit(Convolution{how_}, {x, filter});
  }

  ConvolutionParams how_;
  Dims input_, output_;
  int64_t rank_ = 4;
  bool is_transposed_ = false, is_channels_last_ = false;
};

Outcome convolution(Call& /*call*/, const Floats& input, const Floats& filter,
                    const std::optional<Floats>& bias, const Dims& stride, const Dims& padding,
                    const Dims& dilation, bool is_transposed, const Dims& output_padding,
                    int64_t groups) {
  const auto layer =
      Layer::of(input, filter, {stride, padding, dilation, is_transposed, output_padding, groups});
  if (!layer || (bias && bias->shape() != Dims{layer->channels()})) return kDecline;
  const Value output = layer->forward(input, filter);
  return give(
      layer->result(bias ? output + reshape(bias->value(), {layer->channels(), 1, 1}) : output));
}

Outcome convolution_backward(Call& /*call*/, const Floats& gradient, const Floats& input,
                             const Floats& filter, Unused /*bias_sizes*/, const Dims& stride,
                             const Dims& padding, const Dims& dilation, bool is_transposed,
                             const Dims& output_padding, int64_t groups, const Dims& wanted) {
  const auto layer =
      Layer::of(input, filter, {stride, padding, dilation, is_transposed, output_padding, groups});
  if (!layer || !layer->gives(gradient)) return kDecline;
  Result to_bias;
  if (wanted[2] != 0) {
    Dims axes = identity_order(gradient.rank());
    axes.erase(axes.begin() + 1);
    to_bias = contiguous(reshape(sum(gradient.value(), axes), {layer->channels()}));
  }
  const auto [to_input, to_filter] = layer->gradients(gradient, input, filter, wanted);
  return give(to_input, to_filter, to_bias);
}

}  // namespace

const Family kConvolutionFamily([](Lowerings& ops) {
  ops.add("convolution", convolution);
  ops.add("convolution_backward", convolution_backward);
});

}  // namespace markstep::frontend
