#include "kernels/contraction_fixture.h"

namespace markstep::test {
namespace {

using kernels::ConvolutionSpec;
using kernels::Direction;

constexpr Window kSame{3, 1, 1}, kHalving{3, 2, 1};

// A convolution's operands or, in the same places, its result and gradients.
template <class Values>
struct Trio {
  Values input, filter, result;

  bool operator==(const Trio&) const = default;
};

// Calls `visit(image, filter, result)` with the indices of every multiplication.
template <class Visit>
void for_each_term(const ConvolutionSpec& spec, Visit visit) {
  const int64_t in = spec.input.channels / spec.groups, out = spec.result.channels / spec.groups;
  for (int64_t at = 0; at < spec.result_images() * spec.result.elements(); ++at) {
    const int64_t channel = at % spec.result.channels, pixel = at / spec.result.channels;
    for (int64_t tap = 0; tap < spec.taps(); ++tap) {
      const int64_t y = spec.rows.position(pixel / spec.result.width % spec.result.height,
                                           tap % spec.plane_taps() / spec.columns.size);
      const int64_t x = spec.columns.position(pixel % spec.result.width, tap % spec.columns.size);
      const kernels::Planes& planes = spec.planes;
      const int64_t image = pixel / spec.result.pixels();
      const int64_t z = planes.window.position(image % planes.result, tap / spec.plane_taps());
      if (z < 0 || z >= planes.input || y < 0 || y >= spec.input.height || x < 0 ||
          x >= spec.input.width)
        continue;
      const int64_t source =
          ((image / planes.result * planes.input + z) * spec.input.height + y) * spec.input.width +
          x;
      for (int64_t c = 0; c < in; ++c) {
        visit(source * spec.input.channels + channel / out * in + c,
              (channel * spec.taps() + tap) * in + c, at);
      }
    }
  }
}

// Equal where the right value is not finite, and elsewhere within `tolerance` by norm.
testing::AssertionResult agrees(const Floats& got, const Doubles& want, double tolerance) {
  double error = 0, size = 0;
  for (size_t at = 0; at < got.size(); ++at) {
    if (std::isfinite(want[at])) {
      error += (got[at] - want[at]) * (got[at] - want[at]);
      size += want[at] * want[at];
    } else if (std::isnan(want[at]) ? !std::isnan(got[at]) : got[at] != want[at]) {
      return testing::AssertionFailure()
             << "element " << at << " is " << got[at] << ", not " << want[at];
    }
  }
  if (error <= tolerance * tolerance * size) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the error is " << std::sqrt(error / size);
}

class Convolutions : public ProductTest {
 protected:
  static ConvolutionSpec spec_of(int64_t batch, kernels::ImageSize size, int64_t channels,
                                 Window rows, Window columns, int64_t groups = 1) {
    const int64_t in = size.channels / groups;
    return {Direction::kForward,
            batch,
            size,
            {rows.stops(size.height), columns.stops(size.width), channels},
            rows,
            columns,
            groups,
            {rows.size * columns.size * in, 1, columns.size * in, in},
            {kThreads},
            false};
  }

  Trio<Floats> operands_for(const ConvolutionSpec& spec, float center = 0) {
    return {random_floats(spec.input_images() * spec.input.elements(), center),
            random_floats(spec.result.channels * spec.filter_strides[0]),
            random_floats(spec.result_images() * spec.result.elements())};
  }

  Trio<Floats> run(ConvolutionSpec spec, const Trio<Floats>& given) {
    Trio<Floats> got{unwritten(std::ssize(given.input)), unwritten(std::ssize(given.filter)),
                     unwritten(std::ssize(given.result))};
    const float *image = given.input.data(), *filter = given.filter.data(),
                *output_grad = given.result.data();
    const auto go = [&](Direction direction, const kernels::ContractionOperands& operands,
                        int64_t width) {
      spec.direction = direction;
      run_both_ways(*kernels.convolution(spec), operands, spec.is_of_volumes() ? 0 : width);
    };
    const int64_t out = spec.result.channels;
    if (spec.direction == Direction::kBothGrads) {
      go(spec.direction,
         {{output_grad}, filter, got.input.data(), nullptr, {image}, got.filter.data()}, out);
    } else {
      go(Direction::kInputGrad, {{output_grad}, filter, got.input.data()}, out);
      go(Direction::kFilterGrad, {{output_grad}, image, got.filter.data()}, 0);
    }
    go(Direction::kForward, {{image}, filter, got.result.data()}, spec.input.channels);
    return got;
  }

  void check(ConvolutionSpec spec, const Trio<Floats>& given) {
    SCOPED_TRACE(text("{}x{}x{}x{} to {} {} {} groups {}", spec.batch, spec.input.height,
                      spec.input.width, spec.input.channels, spec.result.channels, spec.rows,
                      spec.columns, spec.groups));
    Trio<Doubles> want{Doubles(given.input.size()), Doubles(given.filter.size()),
                       Doubles(given.result.size())};
    for_each_term(spec, [&](int64_t x, int64_t w, int64_t y) {
      want.result[y] += double{given.input[x]} * given.filter[w];
      want.input[x] += double{given.result[y]} * given.filter[w];
      want.filter[w] += double{given.result[y]} * given.input[x];
    });
    const double tolerance = spec.allows_winograd ? 2e-5 : 2e-6;
    for (const Direction direction : {Direction::kInputGrad, Direction::kBothGrads}) {
      spec.direction = direction;
      if (direction == Direction::kBothGrads && !kernels.sweeps_both_grads(spec)) continue;
      const Trio<Floats> got = run(spec, given);
      EXPECT_TRUE(agrees(got.result, want.result, tolerance)) << "forward";
      EXPECT_TRUE(agrees(got.input, want.input, tolerance)) << "to the image";
      EXPECT_TRUE(agrees(got.filter, want.filter, tolerance)) << "to the filter";
    }
  }
  void check(const ConvolutionSpec& spec) { check(spec, operands_for(spec)); }

  static ConvolutionSpec by_winograd(ConvolutionSpec spec) {
    spec.allows_winograd = true;
    return spec;
  }

  static ConvolutionSpec of_volumes(ConvolutionSpec spec, int64_t planes, Window window) {
    spec.planes = {window, planes, window.stops(planes)};
    spec.filter_plane_stride = spec.filter_strides[0];
    spec.filter_strides[0] *= window.size;
    return spec;
  }

  Window random_window() { return {between(1, 5), between(1, 3), between(0, 3), between(1, 2)}; }
};

TEST_P(Convolutions, WithRandomWindows) {
  for (int round = 0; round < 240; ++round) {
    const Window rows = random_window(), columns = random_window();
    const int kind = round % 4;
    const int64_t groups = kind == 0 ? 1 : between(2, kind == 2 ? 37 : 4);
    const int64_t narrow = kind == 2 ? 1 : int64_t{1} << between(1, 4);
    const auto channels = [&] { return groups * (kind >= 2 ? narrow : between(1, 19)); };
    check(spec_of(between(1, 3),
                  {between(rows.span(), 13), between(columns.span(), 19), channels()}, channels(),
                  rows, columns, groups));
  }
}

TEST_P(Convolutions, OfVolumesWithRandomWindows) {
  for (int round = 0; round < 40; ++round) {
    const Window planes = random_window(), rows = random_window(), columns = random_window();
    ConvolutionSpec spec = spec_of(
        between(1, 2), {between(rows.span(), 9), between(columns.span(), 11), between(1, 19)},
        between(1, 19), rows, columns);
    spec.partitioner = any_machine();
    if (planes != Window{}) check(of_volumes(spec, between(planes.span(), 9), planes));
  }
}

TEST_P(Convolutions, WinogradOfVolumes) {
  for (const Window planes : {kSame, Window{3, 2, 0}, Window{2, 1, 2, 2}}) {
    const ConvolutionSpec spec =
        of_volumes(spec_of(2, {between(11, 14), 16, 48}, 32, kSame, kSame), 5, planes);
    Trio<Floats> given = operands_for(spec);
    check(by_winograd(spec), given);
    const Trio<Floats> direct = run(spec, given), fast = run(by_winograd(spec), given);
    EXPECT_NE(direct.result, fast.result);
    EXPECT_NE(direct.filter, fast.filter);
    // These are computed again, as direct sums.
    given.input[given.input.size() / 2 + 9] = NAN;
    given.input[spec.input.elements() + 40] = INFINITY;
    check(by_winograd(spec), given);
  }
}

TEST_P(Convolutions, InManyBlocksAndChunks) {
  check(spec_of(2, {29, 31, 45}, 35, kSame, kSame));
  check(spec_of(13, {4, 4, 70}, 67, kSame, kSame));
  check(spec_of(2, {33, 27, 21}, 70, kHalving, kHalving));
  check(spec_of(2, {41, 43, 3}, 24, {7, 2, 3}, {7, 2, 3}));
  check(spec_of(3, {17, 15, 33}, 50, {}, {}));
  check(spec_of(2, {37, 35, 41}, 41, {5, 1, 2}, {5, 2, 2}, 41));
  check(spec_of(3, {31, 29, 36}, 36, kHalving, kHalving, 9));
  check(spec_of(3, {301, 1, 21}, 21, {4, 2, 3}, {}, 21));
  check(spec_of(2, {5, 1, 4}, 4, {2, 2, 1}, kHalving, 2));
}

TEST_P(Convolutions, WithFewChannelsAndASampleInEachLane) {
  for (int round = 0; round < 30; ++round) {
    const Window rows = random_window(), columns = random_window();
    check(spec_of(between(80, 96),
                  {between(rows.span(), 10), between(columns.span(), 11), between(1, 6)},
                  between(1, 7), rows, columns));
  }
  const ConvolutionSpec spec = spec_of(96, {12, 12, 3}, 2, kSame, kSame);
  EXPECT_EQ(kernels.convolution(spec)->task_count(), 96 / (2 * kernels.lanes));
}

TEST_P(Convolutions, WithMoreThreadsThanLines) {
  for (ConvolutionSpec spec : {spec_of(1, {3, 301, 72}, 72, kSame, kSame, 72),
                               spec_of(1, {4, 303, 72}, 72, kHalving, {5, 2, 2}, 18),
                               by_winograd(spec_of(1, {16, 120, 64}, 64, kSame, kSame))}) {
    spec.partitioner.threads = 17;
    check(spec);
  }
}

TEST_P(Convolutions, EachMethodOnAnyMachine) {
  for (int round = 0; round < 24; ++round) {
    const int64_t batch = between(1, 5), height = between(6, 20), width = between(6, 20);
    const int64_t in = between(17, 60), out = between(17, 80);
    ConvolutionSpec spec =
        std::array{spec_of(batch, {height, width, in}, out, kHalving, kSame),
                   by_winograd(spec_of(batch, {height, width, in}, out, kSame, kSame)),
                   spec_of(batch, {3 * height, 2 * width, in}, out, {}, {}),
                   spec_of(batch, {2 * height, width, 4 * in}, 4 * in, kSame, kSame, 4 * in),
                   spec_of(batch, {height, width, 3 * in}, 3 * out, kHalving, kHalving, 3),
                   spec_of(1, {1, 40 * width, in}, out, {}, kSame)}[round % 6];
    spec.partitioner = any_machine();
    check(spec);
  }
}

TEST_P(Convolutions, BothGradientsOfOnePixelWindowsInOneSweep) {
  for (const int64_t channels : {1, 7, 24, 50, 67}) {
    const ConvolutionSpec spec = spec_of(3, {41, 43, channels}, between(1, 40), {}, {});
    ASSERT_TRUE(kernels.sweeps_both_grads(spec));
    check(spec);
  }
}

TEST_P(Convolutions, WinogradAtRaggedSizesAndEveryPadding) {
  for (int round = 0; round < 9; ++round) {
    check(by_winograd(spec_of(between(1, 4), {between(11, 29), between(11, 29), between(40, 70)},
                              between(40, 70), {3, 1, round % 3}, {3, 1, round / 3})));
  }
  check(by_winograd(spec_of(1, {7, 331, 35}, 43, kSame, kSame)));
  check(by_winograd(spec_of(37, {4, 4, 141}, 147, kSame, kSame)));
}

TEST_P(Convolutions, WinogradRunsOnlyWhereAllowedAndKeepsItsErrorBound) {
  const ConvolutionSpec spec = spec_of(4, {32, 32, 64}, 64, kSame, kSame);
  const Trio<Floats> given = operands_for(spec, 1);  // As after a ReLU.
  check(by_winograd(spec), given);
  const Trio<Floats> direct = run(spec, given), fast = run(by_winograd(spec), given);
  EXPECT_NE(direct.result, fast.result);
  EXPECT_NE(direct.input, fast.input);
  EXPECT_NE(direct.filter, fast.filter);
}

// Whole numbers make every direct sum exact, so each of its zeros must be Winograd's too.
TEST_P(Convolutions, WinogradKeepsExactZerosAndSigns) {
  for (int round = 0; round < 12; ++round) {
    const ConvolutionSpec spec = spec_of(between(1, 9), {between(11, 20), between(11, 20), 67},
                                         between(60, 140), {3, 1, round % 3}, kSame);
    Trio<Floats> given = operands_for(spec);
    // Few zeros are computed again one by one, and many by the GEMM.
    const int64_t most = round < 4 ? 30 : 2, one_in = round < 8 ? 1 : 100 * round;
    for (Floats* values : {&given.input, &given.filter, &given.result}) {
      for (float& value : *values) {
        const bool is_zero = values != &given.filter && between(1, one_in) != 1;
        value = is_zero ? 0 : static_cast<float>(between(-most, most));
      }
    }
    const Trio<Floats> direct = run(spec, given), fast = run(by_winograd(spec), given);
    for (const auto part : {&Trio<Floats>::input, &Trio<Floats>::filter, &Trio<Floats>::result}) {
      for (size_t at = 0; at < (direct.*part).size(); ++at) {
        const float want = (direct.*part)[at], got = (fast.*part)[at];
        ASSERT_TRUE((got == 0) == (want == 0) &&
                    std::abs(got - want) < 0.5F + 1e-4F * std::abs(want))
            << "in round " << round << ", element " << at << " is " << got << ", not " << want;
      }
    }
  }
}

TEST_P(Convolutions, WinogradComputesOnlyTheSpoiledWeightsAgain) {
  const ConvolutionSpec spec = by_winograd(spec_of(4, {16, 16, 64}, 64, kSame, kSame));
  Trio<Floats> given = operands_for(spec);
  const Floats sound = run(spec, given).filter;
  given.result[(spec.result.width + 1) * spec.result.channels] = INFINITY;
  const Floats spoiled = run(spec, given).filter;
  const int64_t first_channel = spec.filter_strides[0];
  EXPECT_TRUE(std::all_of(spoiled.begin(), spoiled.begin() + first_channel,
                          [](float weight) { return std::isinf(weight); }));
  // Direct sums round otherwise, so nearly all would change. Those that were near zero are direct
  // sums both times, but may be added in other parts.
  int64_t changed = 0;
  for (size_t at = first_channel; at < sound.size(); ++at)
    changed += sound[at] != spoiled[at] ? 1 : 0;
  EXPECT_LT(changed, std::ssize(sound) / 100);
}

TEST_P(Convolutions, InfinitiesAndNaNsReachOnlyTheSumsThatHoldThem) {
  for (const ConvolutionSpec& spec : {by_winograd(spec_of(5, {15, 16, 48}, 48, kSame, kSame)),
                                      spec_of(2, {9, 9, 12}, 12, kSame, kSame, 12),
                                      spec_of(2, {9, 9, 12}, 12, kHalving, kHalving, 3)}) {
    for (const auto operand :
         {&Trio<Floats>::input, &Trio<Floats>::filter, &Trio<Floats>::result}) {
      // A direct filter gradient multiplies by padding, so only inner gradients are spoiled.
      const bool is_slope = operand == &Trio<Floats>::result;
      Trio<Floats> given = operands_for(spec);
      Floats& values = given.*operand;
      values[is_slope ? (spec.result.width + 1) * spec.result.channels : 0] = INFINITY;
      values[values.size() - 1 - (is_slope ? (spec.result.width + 1) * spec.result.channels : 0)] =
          NAN;
      check(spec, given);
    }
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Convolutions);

}  // namespace
}  // namespace markstep::test
