#include "kernels/fixture.h"

namespace markstep::test {
namespace {

using Pools = KernelTest;

// Calls `visit(image, pooled, index)` with the indices of each element under each window.
template <class Visit>
void for_each_tap(const kernels::PoolSpec& spec, Visit visit) {
  const int64_t channels = spec.image.channels;
  for (int64_t at = 0; at < spec.batch * spec.pooled.elements(); ++at) {
    const int64_t pixel = at / channels % spec.pooled.pixels();
    for (int64_t tap = 0; tap < spec.rows.size * spec.columns.size; ++tap) {
      const int64_t y = spec.rows.position(pixel / spec.pooled.width, tap / spec.columns.size);
      const int64_t x = spec.columns.position(pixel % spec.pooled.width, tap % spec.columns.size);
      if (y < 0 || y >= spec.image.height || x < 0 || x >= spec.image.width) continue;
      const int64_t index = y * spec.image.width + x;
      visit(at / spec.pooled.elements() * spec.image.elements() + index * channels + at % channels,
            at, index);
    }
  }
}

TEST_P(Pools, MaximaInBothDirectionsAtEveryChannelCount) {
  for (int64_t channels = 1; channels <= 2 * 16 + 3; ++channels) {
    const Window rows{between(2, 3), between(1, 3), between(0, 1)},
        columns{between(2, 4), between(1, 2), between(0, 1), between(1, 2)};
    const kernels::ImageSize size{between(7, 30), between(7, 30), channels};
    const kernels::PoolSpec spec{between(1, 5),
                                 size,
                                 {rows.stops(size.height), columns.stops(size.width), channels},
                                 rows,
                                 columns};
    SCOPED_TRACE(text("{} channels {} {}", channels, rows, columns));
    const int64_t count = spec.batch * spec.pooled.elements();
    Floats image = random_floats(spec.batch * size.elements());
    for (float& value : image) value = std::floor(4 * value);  // For ties.
    const Floats gradient = random_floats(count);

    Doubles maxima(count, -1e9), routed(image.size());
    std::vector<int32_t> indices(count), got_places(count, -1);
    for_each_tap(spec, [&](int64_t from, int64_t to, int64_t index) {
      if (image[from] <= maxima[to]) return;
      maxima[to] = image[from];
      indices[to] = static_cast<int32_t>(index);
    });
    for_each_tap(spec, [&](int64_t from, int64_t to, int64_t index) {
      routed[from] += index == indices[to] ? gradient[to] : 0;
    });

    Floats pooled = unwritten(count), back = unwritten(std::ssize(image));
    kernels.max_pool(spec, image.data(), pooled.data(), got_places.data(), workers);
    ASSERT_TRUE(is_close(pooled, maxima));
    ASSERT_EQ(got_places, indices);
    kernels.max_pool_grad(spec, gradient.data(), indices.data(), back.data(), workers);
    ASSERT_TRUE(is_close(back, routed));
  }
}

TEST_P(Pools, AGradientReachesAPlaceOutsideItsWindow) {
  const Window window{2, 2};
  const kernels::PoolSpec spec{1, {8, 2, 1}, {4, 1, 1}, window, window};
  const Floats gradient{1, 2, 3, 4};
  const std::vector<int32_t> indices{15, 4, 0, 0};
  Floats image = unwritten(16);
  kernels.max_pool_grad(spec, gradient.data(), indices.data(), image.data(), workers);
  EXPECT_EQ(image, (Floats{7, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}));
}

TEST_P(Pools, ResamplingAtEveryChannelCount) {
  for (int64_t channels = 1; channels <= 2 * 16 + 3; ++channels) {
    const auto random_blend = [&](int64_t length) {
      kernels::Blend blend(between(1, 30));
      for (auto& terms : blend) {
        for (const float weight : random_floats(between(0, 3))) {
          terms.push_back({between(0, length - 1), weight});
        }
      }
      return blend;
    };
    const kernels::ImageSize size{between(1, 30), between(1, 30), channels};
    const kernels::ResampleSpec spec{between(1, 5), size, random_blend(size.height),
                                     random_blend(size.width)};
    const Floats image = random_floats(spec.batch * size.elements());
    const int64_t height = std::ssize(spec.rows), width = std::ssize(spec.columns);
    Doubles want(spec.batch * height * width * channels);
    for (int64_t at = 0; at < std::ssize(want); ++at) {
      const int64_t line = at / channels / width;
      for (const auto [y, down] : spec.rows[line % height]) {
        for (const auto [x, across] : spec.columns[at / channels % width]) {
          const int64_t pixel = (line / height * size.height + y) * size.width + x;
          want[at] += double{down} * across * image[pixel * channels + at % channels];
        }
      }
    }
    Floats got = unwritten(std::ssize(want));
    kernels.resample(spec)->run({{image.data()}, nullptr, got.data()}, workers);
    ASSERT_TRUE(is_close(got, want)) << channels << " channels";
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Pools);

}  // namespace
}  // namespace markstep::test
