#include <algorithm>
#include <array>

#include "kernels/fixture.h"

namespace markstep::test {
namespace {

using kernels::LoopSpec;
using Is = LoopSpec::Value::Kind;
using As = LoopSpec::Result::Kind;
using Loops = KernelTest;

struct Formula {
  Function function;
  double (*plain)(double a, double b, double c);
};

// Operands are from 0.5 to 2.5, in steps that make some of them equal.
const Formula kFormulas[] = {
    {Function::kNeg, [](double a, double, double) { return -a; }},
    {Function::kAbs, [](double a, double, double) { return std::abs(a); }},
    {Function::kSqrt, [](double a, double, double) { return std::sqrt(a); }},
    {Function::kExp, [](double a, double, double) { return std::exp(a); }},
    {Function::kExpm1, [](double a, double, double) { return std::expm1(a); }},
    {Function::kLog, [](double a, double, double) { return std::log(a); }},
    {Function::kLog1p, [](double a, double, double) { return std::log1p(a); }},
    {Function::kSigmoid, [](double a, double, double) { return 1 / (1 + std::exp(-a)); }},
    {Function::kTanh, [](double a, double, double) { return std::tanh(a); }},
    {Function::kErf, [](double a, double, double) { return std::erf(a); }},
    {Function::kSin, [](double a, double, double) { return std::sin(a); }},
    {Function::kCos, [](double a, double, double) { return std::cos(a); }},
    {Function::kFloor, [](double a, double, double) { return std::floor(a); }},
    {Function::kExp2, [](double a, double, double) { return std::exp2(a); }},
    {Function::kLog2, [](double a, double, double) { return std::log2(a); }},
    {Function::kLog10, [](double a, double, double) { return std::log10(a); }},
    {Function::kErfc, [](double a, double, double) { return std::erfc(a); }},
    {Function::kTan, [](double a, double, double) { return std::tan(a); }},
    {Function::kAsin, [](double a, double, double) { return std::asin(a); }},
    {Function::kAcos, [](double a, double, double) { return std::acos(a); }},
    {Function::kAtan, [](double a, double, double) { return std::atan(a); }},
    {Function::kSinh, [](double a, double, double) { return std::sinh(a); }},
    {Function::kCosh, [](double a, double, double) { return std::cosh(a); }},
    {Function::kAsinh, [](double a, double, double) { return std::asinh(a); }},
    {Function::kAcosh, [](double a, double, double) { return std::acosh(a); }},
    {Function::kAtanh, [](double a, double, double) { return std::atanh(a); }},
    {Function::kCeil, [](double a, double, double) { return std::ceil(a); }},
    {Function::kTrunc, [](double a, double, double) { return std::trunc(a); }},
    {Function::kRound, [](double a, double, double) { return std::nearbyint(a); }},
    {Function::kFmod, [](double a, double b, double) { return std::fmod(a, b); }},
    {Function::kAtan2, [](double a, double b, double) { return std::atan2(a, b); }},
    {Function::kHypot, [](double a, double b, double) { return std::hypot(a, b); }},
    {Function::kCopysign, [](double a, double b, double) { return std::copysign(a, b); }},
    {Function::kAdd, [](double a, double b, double) { return a + b; }},
    {Function::kSub, [](double a, double b, double) { return a - b; }},
    {Function::kMul, [](double a, double b, double) { return a * b; }},
    {Function::kDiv, [](double a, double b, double) { return a / b; }},
    {Function::kPow, [](double a, double b, double) { return std::pow(a, b); }},
    {Function::kMaximum, [](double a, double b, double) { return std::max(a, b); }},
    {Function::kMinimum, [](double a, double b, double) { return std::min(a, b); }},
    {Function::kEqual, [](double a, double b, double) { return a == b ? 1.0 : 0.0; }},
    {Function::kNotEqual, [](double a, double b, double) { return a != b ? 1.0 : 0.0; }},
    {Function::kLess, [](double a, double b, double) { return a < b ? 1.0 : 0.0; }},
    {Function::kLessEqual, [](double a, double b, double) { return a <= b ? 1.0 : 0.0; }},
    {Function::kWhere, [](double a, double b, double c) { return a != 0 ? b : c; }},
    {Function::kMulAdd, [](double a, double b, double c) { return a * b + c; }},
};
// Of the functions on floats, only `complex` has no formula.
static_assert(std::ssize(kFormulas) + 1 ==
              std::ranges::count_if(kFunctions, [](const FunctionInfo& each) {
                return is_in(each.domain, DType::kF32);
              }));

// Moves an operand into the function's domain.
float within_domain(Function function, float value) {
  using enum Function;
  if (function == kAsin || function == kAcos || function == kAtanh) return value / 4;
  return function == kAcosh ? value + 1 : value;
}

TEST_P(Loops, EveryFunctionAtEveryLength) {
  for (const auto& [function, plain] : kFormulas) {
    for (int64_t length = 1; length <= 2 * 64 + 17; ++length) {
      SCOPED_TRACE(text("{} of {}", function, length));
      std::vector<Floats> data(4, unwritten(length));
      LoopSpec spec{{1, length}};
      decltype(LoopSpec::Value::arguments) arguments;
      for (int operand = 0; operand < 4; ++operand) {
        spec.operands.push_back({DType::kF32, {length, 1}});
        if (operand == 3) break;
        const int64_t least = function == Function::kWhere ? 0 : 2;
        for (float& value : data[operand])
          value = within_domain(function, static_cast<float>(between(least, 10)) / 4);
        spec.values.push_back({Is::kLoad, DType::kF32, {operand}});
        if (operand < info(function).arity) arguments.push_back(operand);
      }
      spec.values.push_back({Is::kApply, DType::kF32, arguments, function});
      spec.results = {{As::kStore, 3, 3}};
      std::byte* addresses[] = {bytes(data[0]), bytes(data[1]), bytes(data[2]), bytes(data[3])};
      kernels.loop(spec)->run(addresses, workers);
      Doubles want;
      for (int64_t at = 0; at < length; ++at)
        want.push_back(plain(data[0][at], data[1][at], data[2][at]));
      ASSERT_TRUE(is_close(data[3], want));
    }
  }
}

TEST_P(Loops, OurOwnFunctionsOverAllFloats) {
  Floats x{0, -0.0F, INFINITY, -INFINITY, NAN, 88.7F, 88.8F, -87.5F, -103.9F, -104.1F};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 9973) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  // Each has a bound on its relative error, and one on its absolute error; either will do.
  const std::tuple<Function, double, double> cases[] = {{Function::kExp, 2e-7, 2e-45},
                                                        {Function::kSigmoid, 3e-7, 1e-38},
                                                        {Function::kTanh, 3e-7, 0},
                                                        {Function::kErf, 4e-7, 2e-45}};
  for (const auto& [function, relative, absolute] : cases) {
    const LoopSpec::Array dense{DType::kF32, {0, 1}};
    Floats got = unwritten(std::ssize(x));
    std::byte* addresses[] = {bytes(x), bytes(got)};
    kernels
        .loop({{1, std::ssize(x)},
               {dense, dense},
               {{Is::kLoad, DType::kF32, {0}}, {Is::kApply, DType::kF32, {0}, function}},
               {{As::kStore, 1, 1}}})
        ->run(addresses, workers);
    const auto plain = std::ranges::find(kFormulas, function, &Formula::function)->plain;
    for (size_t at = 0; at < x.size(); ++at) {
      const double want = plain(x[at], 0, 0);
      ASSERT_TRUE(std::isnan(want) ? std::isnan(got[at])
                                   : got[at] == static_cast<float>(want) ||
                                         std::abs(got[at] - want) <=
                                             std::max(absolute, relative * std::abs(want)))
          << text("{} of {} is {}, not {}", function, x[at], got[at], want);
    }
  }
}

TEST_P(Loops, ErfIsExactlyOneFarFromZero) {
  Floats x{3.95F, 4, 7, 1e30F, INFINITY, -3.95F, -5, -INFINITY}, got = unwritten(8);
  const LoopSpec::Array dense{DType::kF32, {0, 1}};
  std::byte* addresses[] = {bytes(x), bytes(got)};
  kernels
      .loop({{1, 8},
             {dense, dense},
             {{Is::kLoad, DType::kF32, {0}}, {Is::kApply, DType::kF32, {0}, Function::kErf}},
             {{As::kStore, 1, 1}}})
      ->run(addresses, workers);
  EXPECT_EQ(got, (Floats{1, 1, 1, 1, 1, -1, -1, -1}));
}

TEST_P(Loops, PartialTotalsStayFewOnManyThreads) {
  for (const kernels::Sizes& shape : {kernels::Sizes{8, 512, 512},
                                      {512, 8, 512},
                                      {2, 16, 65536},
                                      {64, 8192, 4},
                                      {3, 5, 140000}}) {
    const int64_t count = shape[0] * shape[1] * shape[2];
    for (int kept = 0; kept < 8; ++kept) {
      kernels::Sizes strides(3);
      int64_t totals = 1;
      for (int axis = 2; axis >= 0; --axis) {
        if ((kept >> axis & 1) != 0) strides[axis] = std::exchange(totals, totals * shape[axis]);
      }
      const auto loop = kernels.loop(
          {.shape = shape,
           .operands = {{DType::kF32, {shape[1] * shape[2], shape[2], 1}}, {DType::kF32, strides}},
           .values = {{Is::kLoad, DType::kF32, {0}}},
           .results = {{As::kSum, 0, 1}},
           .threads = 64});
      EXPECT_LE(loop->partial_count(), totals + count / 7) << shape[0] << " keeping " << kept;
      EXPECT_GE(loop->block_count(), 16) << shape[0] << " keeping " << kept;
    }
  }
}

// y = a * b, stored and reduced, where b has random strides and random axes are reduced.
TEST_P(Loops, AnyStridesAndReductions) {
  for (int round = 0; round < 300; ++round) {
    const int64_t long_axis = between(0, 2);
    kernels::Sizes shape(3), b_strides(3), kept_strides(3);
    for (int64_t axis = 0; axis < 3; ++axis)
      shape[axis] = between(2, axis == long_axis ? 1200 : 11);
    if (round % 2 == 0) shape[2] = round_up(shape[2], 8);
    std::array<int, 3> order = {0, 1, 2};
    std::ranges::shuffle(order, random);
    int64_t b_count = 1, kept = 1;
    for (int axis = 2; axis >= 0; --axis) {
      if (between(0, 2) != 0)
        b_strides[order[axis]] = std::exchange(b_count, b_count * shape[order[axis]]);
      if (between(0, 1) != 0) kept_strides[axis] = std::exchange(kept, kept * shape[axis]);
    }
    SCOPED_TRACE(text("{} by {} onto {}", joined(shape, "x"), joined(b_strides, ","),
                      joined(kept_strides, ",")));
    const int64_t count = shape[0] * shape[1] * shape[2];
    Floats a = random_floats(count, 3), b = random_floats(b_count, 2);
    Doubles products(count), sums(kept), means(kept), variances(kept);
    const auto place = [&](int64_t at, const kernels::Sizes& strides) {
      return at / (shape[1] * shape[2]) * strides[0] + at / shape[2] % shape[1] * strides[1] +
             at % shape[2] * strides[2];
    };
    const double terms = static_cast<double>(count) / static_cast<double>(kept);
    for (int64_t at = 0; at < count; ++at)
      sums[place(at, kept_strides)] += products[at] = a[at] * b[place(at, b_strides)];
    for (int64_t at = 0; at < kept; ++at) means[at] = sums[at] / terms;
    for (int64_t at = 0; at < count; ++at) {
      variances[place(at, kept_strides)] +=
          std::pow(products[at] - means[place(at, kept_strides)], 2) / terms;
    }

    const LoopSpec::Array dense{DType::kF32, {shape[1] * shape[2], shape[2], 1}},
        reduced{DType::kF32, kept_strides};
    const LoopSpec spec{
        .shape = shape,
        .operands = {dense, {DType::kF32, b_strides}, dense, reduced, reduced, reduced},
        .values = {{Is::kLoad, DType::kF32, {0}},
                   {Is::kLoad, DType::kF32, {1}},
                   {Is::kApply, DType::kF32, {0, 1}, Function::kMul}},
        .results = {{As::kStore, 2, 2, 0}, {As::kSum, 2, 3}, {As::kMoments, 2, 4}},
        .threads = kThreads};
    std::vector<Floats> totals(3, unwritten(kept));
    std::byte* addresses[] = {bytes(a),         bytes(b),         bytes(a),
                              bytes(totals[0]), bytes(totals[1]), bytes(totals[2])};
    kernels.loop(spec)->run(addresses, workers);
    ASSERT_TRUE(is_close(a, products));
    ASSERT_TRUE(is_close(totals[0], sums));
    ASSERT_TRUE(is_close(totals[1], means));
    ASSERT_TRUE(is_close(totals[2], variances, 1e-5));
  }
}

TEST_P(Loops, AStoreInPlaceWaitsForLaterReadsOfTheOldValue) {
  Floats x = {1, 2, 3}, negated = unwritten(3);
  const LoopSpec::Array dense{DType::kF32, {3, 1}};
  const LoopSpec spec{{1, 3},
                      {dense, dense, dense},
                      {{Is::kLoad, DType::kF32, {0}},
                       {Is::kApply, DType::kF32, {0, 0}, Function::kMul},
                       {Is::kApply, DType::kF32, {0}, Function::kNeg}},
                      {{As::kStore, 1, 1, 0}, {As::kStore, 2, 2}}};
  std::byte* addresses[] = {bytes(x), bytes(x), bytes(negated)};
  kernels.loop(spec)->run(addresses, workers);
  EXPECT_EQ(x, Floats({1, 4, 9}));
  EXPECT_EQ(negated, Floats({-1, -2, -3}));
}

TEST_P(Loops, IntegersKeepEveryBitAndMasksAreBytes) {
  constexpr int64_t kLength = 77, kLarge = (int64_t{1} << 60) + 1;
  std::vector<int64_t> x(kLength), limit = {kLarge + 40}, chosen(kLength);
  std::vector<uint8_t> is_below(kLength, 9);
  for (int64_t at = 0; at < kLength; ++at) x[at] = kLarge + at;
  const kernels::Sizes dense{kLength, 1};
  const LoopSpec spec{
      {1, kLength},
      {{DType::kI64, dense}, {DType::kI64, {0, 0}}, {DType::kBool, dense}, {DType::kI64, dense}},
      {{Is::kLoad, DType::kI64, {0}},
       {Is::kLoad, DType::kI64, {1}},
       {Is::kApply, DType::kBool, {0, 1}, Function::kLess},
       {Is::kApply, DType::kI64, {2, 0, 1}, Function::kWhere}},
      {{As::kStore, 2, 2}, {As::kStore, 3, 3}}};
  std::byte* addresses[] = {bytes(x), bytes(limit), bytes(is_below), bytes(chosen)};
  kernels.loop(spec)->run(addresses, workers);
  for (int64_t at = 0; at < kLength; ++at) {
    EXPECT_EQ(is_below[at], at < 40 ? 1 : 0);
    EXPECT_EQ(chosen[at], kLarge + std::min<int64_t>(at, 40));
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Loops);

}  // namespace
}  // namespace markstep::test
