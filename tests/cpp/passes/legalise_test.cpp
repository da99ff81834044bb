// `legalise`, on targets that the tests make up.
#include "passes/legalise.h"

#include <gtest/gtest.h>

#include "builder.h"
#include "ir/print.h"

namespace markstep::test {
namespace {

struct Squared {
  static constexpr std::string_view kName = "squared";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  static Value decompose(const Values& in) { return in[0] * in[0]; }
};

struct FourthPower : Squared {
  static constexpr std::string_view kName = "fourth_power";

  static Value decompose(const Values& in) { return emit(Squared{}, {emit(Squared{}, {in[0]})}); }
};

struct Endless : Squared {
  static Value decompose(const Values& in) { return emit(Endless{}, {in[0]}); }
};

Support runs_everything(const Op& /*op*/, InputTypes /*in*/, const Target& /*target*/) {
  return Support::kNative;
}

Support runs_elementwise(const Op& op, InputTypes /*in*/, const Target& /*target*/) {
  return op.is(kElementwise) ? Support::kNative : Support::kDecomposed;
}

Support runs_float32(const Op& op, InputTypes in, const Target& target) {
  if (op.as<Cast>() == nullptr && in.has_16_bit_floats()) return Support::kWidened;
  return runs_elementwise(op, in, target);
}

std::string legalised(const Op& op, DType dtype, decltype(Target::rule) rule) {
  Builder b;
  const Value x = b.input({4, 4}, dtype);
  b.output(op.as<Matmul>() != nullptr ? emit(op, {x, x}) : emit(op, {x}));
  Plan plan{b.graph, {rule}};
  legalise(plan);
  verify(plan);
  return "\n" + to_string(plan.graph);
}

TEST(Legalise, KeepsWhatTheTargetRuns) {
  EXPECT_EQ(legalised(FourthPower{}, DType::kBF16, runs_everything), R"(
%0: bf16[4,4] = input 0
%1: bf16[4,4] = fourth_power(%0)
return %1
)");
}

TEST(Legalise, DecomposesUntilAllIsLegal) {
  EXPECT_EQ(legalised(FourthPower{}, DType::kF16, runs_elementwise), R"(
%0: f16[4,4] = input 0
%1: f16[4,4] = mul(%0, %0)
%2: f16[4,4] = mul(%1, %1)
return %2
)");
}

TEST(Legalise, RoundsAWidenedOpOnce) {
  EXPECT_EQ(legalised(FourthPower{}, DType::kBF16, runs_float32), R"(
%0: bf16[4,4] = input 0
%1: f32[4,4] = cast(%0)
%2: f32[4,4] = mul(%1, %1)
%3: f32[4,4] = mul(%2, %2)
%4: bf16[4,4] = cast(%3)
return %4
)");
}

TEST(Legalise, RaisesWhereNoExpansionServes) {
  EXPECT_ANY_THROW(legalised(Matmul{}, DType::kF32, runs_elementwise));
  EXPECT_ANY_THROW(legalised(Endless{}, DType::kF32, runs_elementwise));
}

}  // namespace
}  // namespace markstep::test
