// Sum pools and resizing are linear along each axis, so one kernel runs them all, from tables.
#include <cmath>

#include "backends/cpu/emit/implementation.h"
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
std::vector<kernels::Term> terms_of(Resizing how, int64_t length, int64_t resized, int64_t index) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<float>(a) / static_cast<float>(b);
  };
  const auto at = static_cast<float>(index);
  if (length == resized) return {{index, 1}};
  if (how == Resizing::kNearest) {
    return {{std::min(static_cast<int64_t>(at * ratio(length, resized)), length - 1), 1}};
  }
  if (how == Resizing::kSum) {
    const int64_t first = index * length / resized, last = ceil_div((index + 1) * length, resized);
    std::vector<kernels::Term> terms;
    for (int64_t source = first; source < last; ++source) terms.push_back({source, 1});
    return terms;
  }
  const float position = how == Resizing::kBilinear
                             ? std::max(std::fma(ratio(length, resized), at + 0.5F, -0.5F), 0.0F)
                             : at * ratio(length - 1, std::max<int64_t>(resized - 1, 1));
  const int64_t before = std::min(static_cast<int64_t>(position), length - 1);
  const float beyond = std::min(position - static_cast<float>(before), 1.0F);
  return {{before, 1 - beyond}, {std::min(before + 1, length - 1), beyond}};
}

Blend blend_of(Resizing how, int64_t length, int64_t resized) {
  Blend blend(resized);
  for (int64_t index = 0; index < resized; ++index)
    blend[index] = terms_of(how, length, resized, index);
  return blend;
}

Blend transposed(const Blend& blend, int64_t length) {
  Blend turned(length);
  for (int64_t index = 0; index < std::ssize(blend); ++index) {
    for (const auto [source, weight] : blend[index]) turned[source].push_back({index, weight});
  }
  return turned;
}

template <bool kGrad>
Kernel resampling(const auto& along_rows, const auto& along_columns, const Site& site) {
  const Dims &read = site.type(0).shape, &written = site.result().shape;
  const auto blend = [&](const auto& how, int64_t axis) {
    return kGrad ? transposed(blend_of(how, written[axis], read[axis]), written[axis])
                 : blend_of(how, read[axis], written[axis]);
  };
  return [spec = kernels::ResampleSpec{read[0], image_size(site.type(0)), blend(along_rows, 2),
                                       blend(along_columns, 3)},
          run = site.kernels.resample](kernels::Addresses at, ThreadPool& workers) {
    run(spec, as<float>(at[0]), as<float>(at[1]), workers);
  };
}

struct Resampling : OnImages {
  template <bool kGrad>
  static Kernel kernel(const SumPoolOp<kGrad>& op, const Site& site) {
    return resampling<kGrad>(op.rows, op.columns, site);
  }

  template <bool kGrad>
  static Kernel kernel(const ResizeOp<kGrad>& op, const Site& site) {
    return resampling<kGrad>(op.how, op.how, site);
  }
};

}  // namespace

const Family kResamplingFamily([](Implementations& all) {
  all.add<SumPool, Resampling>();
  all.add<SumPoolGrad, Resampling>();
  all.add<Resize, Resampling>();
  all.add<ResizeGrad, Resampling>();
});

}  // namespace markstep::cpu
