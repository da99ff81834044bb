// Which nodes share a kernel, and which kernels share a sweep.
#include "backends/cpu/emit/horizontal_fusion.h"
#include "ir/composites/softmax.h"
#include "passes/pass_cases.h"

namespace markstep::test {
namespace {

const PassCase kFusionCases[] = {
    {"joins_an_optimizer_update", "fuse", momentum_update, R"(
%0: f32[64] = input 0
%1: f32[64] = input 1
%2: f32[64] = input 2
%3: f32[] = constant 0.9
kernel writes %4, %5
  %4: f32[64] = mul_add(%1, %3, %2)
  %5: f32[64] = sub(%0, %4)
return %5 over input 0, %4 over input 1
)"},
    {"off", "fuse", momentum_update, R"(
%0: f32[64] = input 0
%1: f32[64] = input 1
%2: f32[64] = input 2
%3: f32[] = constant 0.9
kernel writes %4
  %4: f32[64] = mul_add(%1, %3, %2)
kernel writes %5
  %5: f32[64] = sub(%0, %4)
return %5 over input 0, %4 over input 1
)",
     true},
    {"puts_statistics_in_an_epilogue_and_stops_at_them", "fuse",
     [](Builder& b) {
       const Value x = b.input({2, 1, 4, 4}), y = convolve(x, b.input({8, 1, 3, 3}));
       b.output(maximum(y - moments(y, {0, 2, 3}).mean, 0));
     },
     R"(
%0: f32[2,1,4,4] = input 0
%1: f32[8,1,3,3] = input 1
%6: f32[] = constant 0
kernel writes %2, %3, %4
  %2: f32[2,8,4,4]{0,2,3,1} = conv(%0, %1) k3s1p1d1 k3s1p1d1 g1
  %3: f32[1,8,1,1], %4: f32[1,8,1,1] = moments(%2) [0,2,3]
kernel writes %7
  %5: f32[2,8,4,4]{0,2,3,1} = sub(%2, %3)
  %7: f32[2,8,4,4]{0,2,3,1} = maximum(%5, %6)
return %7
)"},
    {"takes_a_prologue_and_runs_through_a_reshape", "fuse",
     [](Builder& b) {
       const Value x = tanh(b.input({6, 4}));
       b.output(exp(reshape(matmul(x, b.input({4, 5})), {2, 3, 5})));
     },
     R"(
%0: f32[6,4] = input 0
%2: f32[4,5] = input 1
%4: f32[2,3,5] = reshape(%3)
kernel writes %5
  %1: f32[6,4] = tanh(%0)
  %3: f32[6,5] = matmul(%1, %2)
  %5: f32[2,3,5] = exp(%4)
return %5
)"},
    {"does_not_run_through_a_transpose", "fuse",
     [](Builder& b) {
       const Value x = exp(b.input({4, 4}));
       b.output(transpose(x) + x);
     },
     R"(
%0: f32[4,4] = input 0
%2: f32[4,4] = permute(%1) [1,0]
kernel writes %1
  %1: f32[4,4] = exp(%0)
kernel writes %3
  %3: f32[4,4]{1,0} = add(%2, %1)
return %3
)"},
    {"computes_a_mask_where_it_is_used", "fuse",
     [](Builder& b) {
       const Value x = b.input({4, 4}), mask = x > 0;
       b.output(where(mask, emit(SoftmaxStatistics{1}, {x}), x));
     },
     R"(
%0: f32[4,4] = input 0
%1: f32[] = constant 0
kernel writes %5
  %2: bool[4,4] = lt(%1, %0)
  %5: f32[4,4] = where(%2, %3, %0)
kernel writes %3, %4
  %3: f32[4,1], %4: f32[4,1] = softmax_statistics(%0) 1
return %5
)"},
};

INSTANTIATE_TEST_SUITE_P(Fusion, Passes, testing::ValuesIn(kFusionCases), name_of_case);

TEST(Sweeps, TakeTheUpdatesOfAllTensorsButNoLoopThatMustWait) {
  Builder b;
  Value last;
  for (int32_t index = 0; index < 5; ++index) {
    const Value weight = b.input({3, 7 + index});
    b.output(last = weight - b.input(weight.shape()), 2 * index);
  }
  b.output(last / sum(last, {0}));
  EXPECT_EQ(cpu::count_independent_kernels(b.compile(), 0), 5);
}

}  // namespace
}  // namespace markstep::test
