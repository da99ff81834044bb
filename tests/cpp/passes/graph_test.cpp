#include <gtest/gtest.h>

#include "builder.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace markstep::test {
namespace {

std::string error_of(const Graph& graph) {
  try {
    verify(graph);
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

TEST(Graph, PrintsTypesLayoutsAndAttributes) {
  Builder b;
  const Value x = b.channels_last_input({2, 3, 4, 5});
  b.output(moments(x * 0.5, {0, 2}).variance, 0);
  EXPECT_EQ(to_string(b.graph), R"(%0: f32[2,3,4,5]{0,2,3,1} = input 0
%1: f32[] = constant 0.5
%2: f32[2,3,4,5] = mul(%0, %1)
%3: f32[1,3,1,5], %4: f32[1,3,1,5] = moments(%2) [0,2]
return %4 over input 0
)");
  EXPECT_EQ(error_of(b.graph), "");
}

TEST(Graph, VerifierFindsAWrongTypeAndAUseBeforeDefinition) {
  const Type wrong[] = {{DType::kF32, {5}}};
  Builder b;
  const ValueId x = b.input({4}).id(), later = 9;
  Graph mistyped = b.graph, unordered = b.graph;
  mistyped.add(Apply{Function::kNeg}, {&x, 1}, wrong);
  unordered.add(Apply{Function::kNeg}, {&later, 1}, wrong);
  EXPECT_NE(error_of(mistyped).find("%1: f32[5] = neg(%0) should give f32[4]"), std::string::npos);
  EXPECT_NE(error_of(unordered).find("%9 is used before it is defined"), std::string::npos);
}

TEST(Graph, EqualityLooksAtAttributesAndInputLayouts) {
  const auto build = [](double factor, Layout layout) {
    Builder b;
    b.output(b.input({2, 3}, DType::kF32, layout) * factor);
    return b.graph;
  };
  EXPECT_TRUE(build(0.0, {}) == build(0.0, {}));
  EXPECT_FALSE(build(0.0, {}) == build(-0.0, {}));
  EXPECT_FALSE(build(0.0, {}) == build(0.0, Layout::of({2, 3}, {1, 0})));
}

TEST(Graph, AMillionNodesDeepCompilesWithinTheStack) {
  Builder b;
  Value x = b.input({4});
  while (b.graph.node_count() < 1'000'000) x = x + sum(x, {0});
  b.output(x);
  const Plan plan = b.compile();
  EXPECT_EQ(plan.kernels.size(), 500'001);
  EXPECT_LE(plan.arena_bytes, 4 * 64);
}

TEST(Graph, ALongChainOfViewsIsNotRecomputed) {
  Builder b;
  Value x = tanh(b.input({32, 128}));
  while (b.graph.node_count() < 200'000) x = reshape(transpose(x), {32, 128});
  const Value w = b.input({32, 32});
  b.output(matmul(matmul(w, w), x));
  EXPECT_TRUE(b.compile("recompute").graph == b.graph);
}

TEST(Graph, AxesOfSizeOneMakeNoLayout) {
  EXPECT_TRUE(Layout::channels_last({8, 1, 28, 28}).is_row_major());
}

}  // namespace
}  // namespace markstep::test
