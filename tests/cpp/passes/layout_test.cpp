// The choice of each value's order in memory.
#include "passes/pass_cases.h"

namespace markstep::test {
namespace {

void convolution_then_relu(Builder& b) {
  const Value x = b.input({2, 3, 4, 4});
  b.output(maximum(convolve(x, b.input({8, 3, 3, 3})), 0));
}

const PassCase kLayoutCases[] = {
    {"spreads_channels_last", "layout", convolution_then_relu, R"(
%0: f32[2,3,4,4] = input 0
%1: f32[8,3,3,3] = input 1
%2: f32[2,3,4,4]{0,2,3,1} = copy(%0)
%3: f32[2,8,4,4]{0,2,3,1} = conv(%2, %1) k3s1p1d1 k3s1p1d1 g1
%4: f32[] = constant 0
%5: f32[2,8,4,4]{0,2,3,1} = maximum(%3, %4)
return %5
)"},
    {"off", "layout", convolution_then_relu, R"(
%0: f32[2,3,4,4] = input 0
%1: f32[8,3,3,3] = input 1
%2: f32[2,3,4,4]{0,2,3,1} = copy(%0)
%3: f32[2,8,4,4]{0,2,3,1} = conv(%2, %1) k3s1p1d1 k3s1p1d1 g1
%4: f32[] = constant 0
%5: f32[2,8,4,4] = maximum(%3, %4)
return %5
)",
     true},
    {"copies_only_for_a_reshape_that_strides_cannot_express", "layout",
     [](Builder& b) {
       const Value x = b.channels_last_input({2, 3, 4, 4});
       b.output(-reshape(x, {2, 3, 16}));
       b.output(-reshape(x, {2, 48}));
     },
     R"(
%0: f32[2,3,4,4]{0,2,3,1} = input 0
%1: f32[2,3,16] = reshape(%0)
%2: f32[2,3,16]{0,2,1} = neg(%1)
%3: f32[2,3,4,4] = copy(%0)
%4: f32[2,48] = reshape(%3)
%5: f32[2,48] = neg(%4)
return %2, %5
)"},
    {"gives_each_output_its_own_buffer", "layout",
     [](Builder& b) {
       const Value x = b.input({2, 3}), y = -x;
       for (const Value each : {x, transpose(y), y}) b.output(each);
     },
     R"(
%0: f32[2,3] = input 0
%1: f32[2,3] = neg(%0)
%2: f32[3,2]{1,0} = permute(%1) [1,0]
%3: f32[2,3] = copy(%0)
%4: f32[2,3] = copy(%1)
return %3, %2, %4
)"},
};

INSTANTIATE_TEST_SUITE_P(Layout, Passes, testing::ValuesIn(kLayoutCases), name_of_case);

}  // namespace
}  // namespace markstep::test
