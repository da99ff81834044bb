#include "backends/cpu/kernels/conv/lanewise.h"

#include <bit>

namespace markstep::kernels {
namespace {

// The turns and pixels that fit the registers at once.
template <int kWidth>
constexpr int kTurns = std::min(kWidth, 4);
template <int kWidth>
constexpr int kMostPixels = std::min(8, kAccumulators / kTurns<kWidth>);

template <int kWidth, int kPixels>
[[gnu::noinline]] void filter_pixels(const PixelRun& run, int64_t first, const float* weights,
                                     float* written) {
  const int64_t step = run.source_step, written_step = run.written_step, channels = run.channels;
  const std::span<const PixelRun::Tap> taps = run.taps;
  for (int64_t at = 0; at < channels; at += kLanes, weights += run.weights_per_vector) {
    Vec totals[kPixels];
    unrolled<kWidth / kTurns<kWidth>>([&](auto pass) MS_INLINE {
      constexpr int kFirstTurn = pass * kTurns<kWidth>;
      Vec sums[kTurns<kWidth>][kPixels] = {};
      for (const PixelRun::Tap& tap : taps) {
        const float* source = opaque(tap.source + first * step + at);
        unrolled<kTurns<kWidth>>([&](auto r) MS_INLINE {
          const Vec weight = load(weights + tap.weights + (kFirstTurn + r) * kLanes);
          unrolled<kPixels>([&](auto i)
                                MS_INLINE { sums[r][i] += weight * load(source + i * step); });
        });
      }
      unrolled<kTurns<kWidth>>([&](auto r) MS_INLINE {
        unrolled<kPixels>([&](auto i) MS_INLINE {
          const Vec sum = turned<kFirstTurn + r>(sums[r][i]);
          totals[i] = kFirstTurn + r == 0 ? sum : totals[i] + sum;
        });
      });
    });
    float* to = written + first * written_step + at;
    const auto write = [&](int64_t lanes) MS_INLINE {
      unrolled<kPixels>([&](auto i) MS_INLINE {
        store(to, totals[i], lanes);
        to = opaque(to + written_step);
      });
    };
    at + kLanes <= channels ? write(kLanes) : write(channels - at);
  }
}

template <int kWidth, int kPixels>
[[gnu::noinline]] void correlate_pixels(const PixelRun& run, int64_t first, const float* written,
                                        float* weights) {
  const int64_t step = run.source_step, written_step = run.written_step, channels = run.channels;
  const std::span<const PixelRun::Tap> taps = run.taps;
  for (int64_t at = 0; at < channels; at += kLanes, weights += run.weights_per_vector) {
    unrolled<kWidth / kTurns<kWidth>>([&](auto pass) MS_INLINE {
      constexpr int kFirstTurn = pass * kTurns<kWidth>;
      Vec factors[kTurns<kWidth>][kPixels];
      const float* from = written + first * written_step + at;
      unrolled<kPixels>([&](auto i) MS_INLINE {
        const Vec factor = load(std::exchange(from, opaque(from + written_step)));
        unrolled<kTurns<kWidth>>([&](auto r)
                                     MS_INLINE { factors[r][i] = turned<kFirstTurn + r>(factor); });
      });
      for (const PixelRun::Tap& tap : taps) {
        const float* source = opaque(tap.source + first * step + at);
        float* totals = weights + tap.weights + kFirstTurn * kLanes;
        Vec sums[kTurns<kWidth>];
        unrolled<kTurns<kWidth>>([&](auto r) MS_INLINE {
          sums[r] = load(totals + r * kLanes);
          unrolled<kPixels>([&](auto i)
                                MS_INLINE { sums[r] += factors[r][i] * load(source + i * step); });
        });
        unrolled<kTurns<kWidth>>([&](auto r) MS_INLINE { store(totals + r * kLanes, sums[r]); });
      }
    });
  }
}

// Calls `body(width, pixels, first)`, with the first two as constants, for near-equal parts.
template <class Body>
MS_INLINE inline void cover(const PixelRun& run, Body body) {
  constexpr int kWidths = std::bit_width(unsigned{kLanes});
  with_constant<kWidths>(std::bit_width(static_cast<uint64_t>(run.group_width)), [&](auto power) {
    constexpr int kWidth = 1 << (power - 1);
    for (int64_t first = 0, parts = ceil_div(run.count, kMostPixels<kWidth>); parts > 0; --parts) {
      const int64_t count = ceil_div(run.count - first, parts);
      with_constant<kMostPixels<kWidth>>(
          count, [&](auto pixels) { body(std::integral_constant<int, kWidth>(), pixels, first); });
      first += count;
    }
  });
}

}  // namespace

void filter_run(const PixelRun& run, const float* weights, float* written) {
  cover(run, [&](auto width, auto pixels, int64_t first) {
    filter_pixels<width(), pixels()>(run, first, weights, written);
  });
}

void correlate_run(const PixelRun& run, const float* written, float* weights) {
  cover(run, [&](auto width, auto pixels, int64_t first) {
    correlate_pixels<width(), pixels()>(run, first, written, weights);
  });
}

}  // namespace markstep::kernels
