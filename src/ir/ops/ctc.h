// Connectionist temporal classification, in single or double precision.
//
// Both ops begin with the same inputs: log-probabilities [T,B,C], labels [B,S], and each sample's
// number of steps and of labels [B]. The last three are i64.
#pragma once

#include "ir/graph.h"

namespace markstep {

// Gives each sample's loss [B], and the logarithms of the forward variables [B,T,2S+1].
struct CtcLoss {
  static constexpr std::string_view kName = "ctc_loss";
  static constexpr Trait kTraits = kNoTraits;
  int64_t blank;

  auto attrs() const { return std::tie(blank); }
  Types infer(InputTypes in) const {
    const Type &scores = in[0], &labels = in[1];
    MS_INVARIANT(scores.rank() == 3 && labels.rank() == 2 && labels.shape[0] == scores.shape[1] &&
                     blank >= 0 && blank < scores.shape[2],
                 "{}: {} cannot be aligned with {}", kName, labels, scores);
    const int64_t batch = scores.shape[1];
    return {{scores.dtype, {batch}},
            {scores.dtype, {batch, scores.shape[0], 2 * labels.shape[1] + 1}}};
  }
};

// Also takes both results of the loss, and the loss's gradient. As in PyTorch, it gives the
// gradient of the logits from which the log-probabilities came.
struct CtcLossGrad {
  static constexpr std::string_view kName = "ctc_loss_grad";
  static constexpr Trait kTraits = kNoTraits;
  int64_t blank;
  bool ignores_infinite_losses;

  auto attrs() const { return std::tie(blank, ignores_infinite_losses); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(CtcLoss{blank}.infer(in)[1].shape == in[5].shape, "{}: {} did not come from {}",
                 kName, in[5], in[0]);
    return {in[0].dtype, in[0].shape};
  }
};

}  // namespace markstep
