// Sum pools, resizing and edge pads are linear along each axis, so one kernel of ours runs them
// from tables. It takes float32, and fuses with its neighbours. ATen resizes everything else.
#include <cmath>

#include "backends/cpu/emit/aten_kernel.h"
#include "backends/cpu/emit/spatial.h"
#include "ir/composites/edge_pad.h"
#include "ir/composites/resize.h"
#include "ir/ops/pooling.h"

namespace markstep::cpu {
namespace {

using kernels::Blend;

Blend blend_of(const Window& window, int64_t length, int64_t stops) {
  Blend blend(stops);
  for (int64_t stop = 0; stop < stops; ++stop) {
    for (int64_t tap = 0; tap < window.size; ++tap) {
      const int64_t source = window.position(stop, tap);
      if (source >= 0 && source < length) blend[stop].push_back({source, 1});
    }
  }
  return blend;
}

// Positions are worked out in f32, as eager's are.
std::vector<kernels::Term> terms_of(Resizing how, int64_t length, int64_t new_length,
                                    int64_t index) {
  const auto step = static_cast<float>(source_step(how, length, new_length, 0, DType::kF32));
  const auto at = static_cast<float>(index);
  if (length == new_length) return {{index, 1}};
  if (how == Resizing::kNearest) {
    return {{std::min(static_cast<int64_t>(at * step), length - 1), 1}};
  }
  if (how == Resizing::kSum) {
    const int64_t first = index * length / new_length,
                  last = ceil_div((index + 1) * length, new_length);
    std::vector<kernels::Term> terms;
    for (int64_t source = first; source < last; ++source) terms.push_back({source, 1});
    return terms;
  }
  const float position =
      how == Resizing::kLinear ? std::max(std::fma(step, at + 0.5F, -0.5F), 0.0F) : at * step;
  const int64_t before = std::min(static_cast<int64_t>(position), length - 1);
  const float beyond = std::min(position - static_cast<float>(before), 1.0F);
  return {{before, 1 - beyond}, {std::min(before + 1, length - 1), beyond}};
}

Blend blend_of(Resizing how, int64_t length, int64_t new_length) {
  Blend blend(new_length);
  for (int64_t index = 0; index < new_length; ++index)
    blend[index] = terms_of(how, length, new_length, index);
  return blend;
}

struct PaddedAxis {
  Edge edge;
  int64_t before;
};

Blend blend_of(PaddedAxis how, int64_t length, int64_t new_length) {
  Blend blend;
  for (int64_t index = 0; index < new_length; ++index)
    blend.push_back({{edge_source(how.edge, index - how.before, length), 1}});
  return blend;
}

Blend transposed(const Blend& blend, int64_t length) {
  Blend turned(length);
  for (int64_t index = 0; index < std::ssize(blend); ++index) {
    for (const auto [source, weight] : blend[index]) turned[source].push_back({index, weight});
  }
  return turned;
}

// Both axes as one, where the inner one has `inner_length` positions to read.
Blend merged(const Blend& outer, const Blend& inner, int64_t inner_length) {
  Blend both;
  for (const auto& outer_terms : outer) {
    for (const auto& inner_terms : inner) {
      auto& terms = both.emplace_back();
      for (const kernels::Term& a : outer_terms) {
        for (const kernels::Term& b : inner_terms)
          terms.push_back({a.source * inner_length + b.source, a.weight * b.weight});
      }
    }
  }
  return both;
}

// `how_along(axis)` gives the window, the pad or the kind of resizing. The kernel's columns are the
// last axis, and its rows are all the others.
template <bool kGrad>
std::unique_ptr<kernels::Contraction> resampling(const auto& how_along, const Site& site) {
  MS_INVARIANT(site.type(0).dtype == DType::kF32, "no kernel resamples {}", site.type(0));
  const Dims read = spatial_sizes(site.type(0).shape), written = spatial_sizes(site.result().shape);
  const auto blend = [&](int64_t axis) {
    return kGrad ? transposed(blend_of(how_along(axis), written[axis], read[axis]), written[axis])
                 : blend_of(how_along(axis), read[axis], written[axis]);
  };
  const int64_t last = read.rank() - 1;
  Blend rows{{{0, 1}}};
  for (int64_t axis = 0; axis < last; ++axis) rows = merged(rows, blend(axis), read[axis]);
  const kernels::ImageSize image{product(read) / read[last], read[last], site.type(0).shape[1]};
  return site.kernels.resample(
      {site.type(0).shape[0], image, std::move(rows), blend(last), site.partitioner()});
}

struct FusedResampling {
  static Layout arrange(const auto& /*op*/, LayoutRequest& node) {
    return arrange_in_format(node, true);
  }

  static OptionalInputs optional_inputs(const auto& /*op*/, const Site& /*site*/) { return {}; }

  // A block of a volume may read whole planes, which a prologue would compute many times.
  static FusionWidths fusion_widths(const auto& /*op*/, const Site& site) {
    const int64_t channels = site.result().shape[1];
    return {channels, site.result().rank() < 5 ? channels : 0};
  }
};

struct EdgePadding : FusedResampling {
  // With fewer channels, a gather of the layout that the input has is quicker.
  template <bool kGrad>
  static Support support(const EdgePadOp<kGrad>& op, InputTypes in, const Target& /*target*/) {
    constexpr int64_t kLeastChannels = 8;
    const Type& x = in[0];
    if (x.rank() != kFirstSpatialAxis + op.before.rank() || x.shape[1] < kLeastChannels)
      return Support::kDecomposed;
    return x.dtype == DType::kF32 ? Support::kNative : Support::kDecomposed;
  }

  template <bool kGrad>
  static auto contraction(const EdgePadOp<kGrad>& op, const Site& site) {
    return resampling<kGrad>([&](int64_t axis) { return PaddedAxis{op.edge, op.before[axis]}; },
                             site);
  }
};

// Only an average pool of float32 decomposes into these.
struct SummingWindows : FusedResampling {
  template <bool kGrad>
  static auto contraction(const SumPoolOp<kGrad>& op, const Site& site) {
    return resampling<kGrad>([&](int64_t axis) { return op.windows[axis]; }, site);
  }
};

template <bool kGrad>
struct Resampling : FusedResampling {
  static bool has_own_kernel(const ResizeOp<kGrad>& op, const Type& x) {
    return x.dtype == DType::kF32 && op.how != Resizing::kNearestExact && !op.scales.any();
  }

  // ATen's channels-last kernels ignore some scales. The front end has dropped those wherever eager
  // would choose such a kernel, so a scale that is left needs a row-major input.
  static Layout arrange(const ResizeOp<kGrad>& op, LayoutRequest& node) {
    return arrange_in_format(node, has_own_kernel(op, node.type(0)) ||
                                       (arrives_channels_last(node) && !op.scales.any()));
  }

  static FusionWidths fusion_widths(const ResizeOp<kGrad>& op, const Site& site) {
    return has_own_kernel(op, site.type(0)) ? FusedResampling::fusion_widths(op, site)
                                            : FusionWidths{};
  }

  static std::unique_ptr<kernels::Contraction> contraction(const ResizeOp<kGrad>& op,
                                                           const Site& site) {
    if (!has_own_kernel(op, site.type(0))) return nullptr;
    return resampling<kGrad>([&](int64_t /*axis*/) { return op.how; }, site);
  }

  static Kernel kernel(const ResizeOp<kGrad>& op, const Site& site) {
    constexpr std::array kLinearNames{"upsample_linear", "upsample_bilinear", "upsample_trilinear"};
    const int64_t axes = op.sizes.rank();
    const char* name = op.how == Resizing::kNearest        ? "upsample_nearest"
                       : op.how == Resizing::kNearestExact ? "_upsample_nearest_exact"
                                                           : kLinearNames[axes - 1];
    std::vector<AtenArgument> arguments{input_tensor(0),
                                        kGrad ? spatial_sizes(site.type(0).shape) : op.sizes};
    if (kGrad) arguments.emplace_back(site.result().shape);
    if (!is_nearest(op.how)) arguments.emplace_back(op.how == Resizing::kLinearByCorners);
    for (const double scale : std::span(op.scales).first(axes))
      arguments.push_back(scale == 0 ? AtenArgument(std::nullopt) : scale);
    arguments.emplace_back(result_tensor());
    return aten_kernel(site, text(kGrad ? "{}{}d_backward.grad_input" : "{}{}d.out", name, axes),
                       arguments);
  }
};

}  // namespace

const Family kResamplingFamily([](Implementations& all) {
  all.add<SumPool, SummingWindows>();
  all.add<SumPoolGrad, SummingWindows>();
  all.add<EdgePad, EdgePadding>();
  all.add<EdgePadGrad, EdgePadding>();
  all.add<Resize, Resampling<false>>();
  all.add<ResizeGrad, Resampling<true>>();
});

}  // namespace markstep::cpu
