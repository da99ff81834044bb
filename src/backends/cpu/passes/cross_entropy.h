// Has cross-entropy read the logits in both directions, so that no log-probabilities are stored.
//
// The loss needs the log-softmax only at each target's class, so it picks those logits first. The
// backward pass computes the log-softmax again, in the loop that writes the gradient. The gradient
// of a class loss has one element per row that is not zero, so it is neither stored nor summed.
//
// This pass looks for composites, and so it runs before `legalise`.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void fuse_cross_entropy(Plan& plan);

}  // namespace markstep::cpu
