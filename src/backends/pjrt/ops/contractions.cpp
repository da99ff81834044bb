// Matrix products and convolutions. The gradients are in the forms that XLA's GPU compiler knows
// for cuDNN's.
#include "backends/pjrt/lowering.h"
#include "ir/ops/convolution.h"
#include "ir/ops/matmul.h"

namespace markstep::pjrt {
namespace {

// StableHLO's convolution, along the rows and the columns.
struct Sliding {
  std::string_view axes;
  Dims strides = {}, before = {}, after = {}, image_dilation = {}, filter_dilation = {};
  int64_t feature_groups = 1, batch_groups = 1;

  // The padding at the end follows from how many stops there must be.
  void add_axis(int64_t length, int64_t spacing, const Window& window, int64_t stops) {
    strides.push_back(window.stride);
    before.push_back(window.padding);
    after.push_back(window.position(stops - 1, window.size - 1) - (length - 1) * spacing);
    image_dilation.push_back(spacing);
    filter_dilation.push_back(window.dilation);
  }

  Hlo over(const Hlo& image, const Hlo& filter, const Type& result) const {
    return image.builder->op(
        "convolution", {image, filter}, result,
        text("dimension_numbers = #stablehlo.conv<{}>, window_strides = {}, padding = {}, "
             "lhs_dilation = {}, rhs_dilation = {}, feature_group_count = {} : i64, "
             "batch_group_count = {} : i64, {}",
             axes, array_attribute(strides), padding_attribute(before, after),
             array_attribute(image_dilation), array_attribute(filter_dilation), feature_groups,
             batch_groups, image.builder->precision_attribute()));
  }
};

const Window& window_along(const ConvolutionParams& how, int64_t axis) {
  return axis == 2 ? how.rows : how.columns;
}

Hlo lower_convolution(const Convolution& op, const Site& site) {
  Sliding sliding{.axes = "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]",
                  .feature_groups = op.how.groups};
  for (const int64_t axis : {2, 3}) {
    const Window& window = window_along(op.how, axis);
    sliding.add_axis(site.in[0].shape[axis], 1, window, site.result.shape[axis]);
    sliding.after.back() = window.padding;  // No more stops fit, and libraries prefer even padding.
  }
  return sliding.over(site.in[0], site.in[1], site.result);
}

// The mirrored filter slides over the gradient, whose pixels are spaced by the stride.
Hlo image_grad(const ConvolutionParams& how, const Hlo& gradient, const Hlo& filter,
               const Type& image) {
  Sliding sliding{.axes = "[b, f, 0, 1]x[i, o, 0, 1]->[b, f, 0, 1]", .feature_groups = how.groups};
  Type computed = image;
  for (const int64_t axis : {2, 3}) {
    const Window& window = window_along(how, axis);
    sliding.add_axis(gradient.shape[axis], window.stride,
                     {window.size, 1, window.span() - 1 - window.padding, window.dilation},
                     image.shape[axis]);
    // XLA takes an unpadded window of two over spaced pixels for an axis of groups, and aborts.
    if (window.span() == 2 && sliding.before.back() == 0 && sliding.after.back() == 0) {
      ++sliding.after.back();
      ++computed.shape[axis];
    }
  }
  const int64_t each = filter.shape[0] / how.groups, rows = how.rows.size,
                columns = how.columns.size;
  Hlo regrouped = filter;
  if (how.groups != 1) {
    const Hlo by_group = reshape(filter, {how.groups, each, filter.shape[1], rows, columns});
    regrouped = reshape(permute(by_group, {1, 0, 2, 3, 4}), {each, image.shape[1], rows, columns});
  }
  const Hlo whole = sliding.over(gradient, reverse(regrouped, {2, 3}), computed);
  return narrow(narrow(whole, 2, 0, image.shape[2]), 3, 0, image.shape[3]);
}

// The gradient slides over the image, and the samples are what is summed.
Hlo filter_grad(const ConvolutionParams& how, const Hlo& gradient, const Hlo& image,
                const Type& filter) {
  Sliding sliding{.axes = "[f, b, 0, 1]x[i, o, 0, 1]->[f, b, 0, 1]", .batch_groups = how.groups};
  for (const int64_t axis : {2, 3}) {
    const Window& window = window_along(how, axis);
    sliding.add_axis(image.shape[axis], 1,
                     {gradient.shape[axis], window.dilation, window.padding, window.stride},
                     window.size);
  }
  return sliding.over(image, gradient, filter);
}

Hlo lower_matmul(const Matmul& /*op*/, const Site& site) {
  const int64_t batch_rank = site.result.rank() - 2;
  return contract(site.in[0], {batch_rank + 1}, site.in[1], {batch_rank}, batch_rank);
}

}  // namespace

const Family kContractionsFamily([](Lowerings& all) {
  all.add(lower_matmul);
  all.add(lower_convolution);
  all.add(+[](const ConvolutionInputGrad& op, const Site& site) {
    return image_grad(op.how, site.in[0], site.in[1], site.result);
  });
  all.add(+[](const ConvolutionFilterGrad& op, const Site& site) {
    return filter_grad(op.how, site.in[0], site.in[1], site.result);
  });
  all.add(+[](const ConvolutionGrads& op, const Site& site) {
    return Hlos{image_grad(op.how, site.in[0], site.in[1], site.result),
                filter_grad(op.how, site.in[0], site.in[2], site.in[1].type())};
  });
});

}  // namespace markstep::pjrt
