// Which kernel a matmul or a convolution gets, on CPUs with and without bfloat16 instructions.
#include <gtest/gtest.h>

#include "builder.h"
#include "ir/composites/addmm.h"

namespace markstep::test {
namespace {

using Names = std::vector<std::string>;

// The plan's contractions, each with its dtype and its number of inputs.
Names contractions_after(const Builder& b, std::string_view pass) {
  const Graph graph = b.compile(pass).graph;
  Names names;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Op& op = graph.op(node);
    if (!is_computed(op) || op.is(kElementwise)) continue;
    names.push_back(text("{} {}/{}", graph.type(graph.result(node)).dtype, op.name(),
                         graph.inputs(node).size()));
  }
  return names;
}

Names legal_contractions(DType dtype, Target::Bfloat16 bfloat16, int64_t side = 8) {
  Builder b;
  b.features.bfloat16 = bfloat16;
  const Value matrix = b.input({4, 4}, dtype), bias = b.input({4}, dtype);
  b.output(matmul(matrix, matrix));
  b.output(emit(Addmm{}, {matrix, matrix, bias}));
  b.output(emit(Convolution{{Windows(2, {3, 1, 1})}},
                {b.input({1, 2, side, side}, dtype), b.input({4, 2, 3, 3}, dtype), bias}));
  return contractions_after(b, "legalise");
}

TEST(Contractions, ConvolutionsAreWidenedUnlessTheCpuMultipliesTheirDtype) {
  using enum Target::Bfloat16;
  EXPECT_EQ(legal_contractions(DType::kBF16, kWidened),
            (Names{"bf16 matmul/2", "bf16 addmm/3", "f32 conv/2"}));
  EXPECT_EQ(legal_contractions(DType::kF16, kPairs),
            (Names{"f16 matmul/2", "f16 addmm/3", "f32 conv/2"}));
  for (const auto way : {kPairs, kTiles}) {
    EXPECT_EQ(legal_contractions(DType::kBF16, way),
              (Names{"bf16 matmul/2", "bf16 addmm/3", "bf16 conv/3"}));
  }
}

TEST(Contractions, AreWidenedWhereAWindowIsAsLargeAsTheInput) {
  EXPECT_EQ(legal_contractions(DType::kBF16, Target::Bfloat16::kTiles, 3).back(), "f32 conv/2");
}

const ConvolutionParams kDepthwise{Windows(2, {3, 1, 1}), 4};
const Dims kDepthwiseInput{1, 4, 5, 5}, kDepthwiseFilter{4, 1, 3, 3};

TEST(Contractions, GradientsArePairedInEitherOrderAndOnceWidened) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    for (const bool is_filter_first : {false, true}) {
      Builder b;
      const Value gradient = b.input(kDepthwiseInput, dtype);
      for (const bool is_filter : {is_filter_first, !is_filter_first}) {
        const Value other = b.input(is_filter ? kDepthwiseInput : kDepthwiseFilter, dtype);
        b.output(-emit(is_filter ? Op(ConvolutionFilterGrad{kDepthwise})
                                 : Op(ConvolutionInputGrad{kDepthwise, kDepthwiseInput}),
                       {gradient, other}));
      }
      EXPECT_EQ(contractions_after(b, "pair"), Names{"f32 conv_grads/3"});
    }
  }
}

TEST(Contractions, AGradientIsNotPairedWithOneThatNeedsIt) {
  Builder b;
  const Value gradient = b.input(kDepthwiseInput);
  const Value filter =
      emit(ConvolutionFilterGrad{kDepthwise}, {gradient, b.input(kDepthwiseInput)});
  b.output(emit(ConvolutionInputGrad{kDepthwise, kDepthwiseInput}, {gradient, -filter}));
  EXPECT_EQ(contractions_after(b, "pair"),
            (Names{"f32 conv_filter_grad/2", "f32 conv_input_grad/2"}));
}

}  // namespace
}  // namespace markstep::test
