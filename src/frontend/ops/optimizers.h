#pragma once

#include "frontend/lowering/call.h"

namespace markstep::frontend {

// One step of Adam or AdamW. `steps` has each weight's count, this step included.
Outcome lower_adam_step(Call& call, const std::vector<Tensor>& weights,
                        const std::vector<Tensor>& gradients, const std::vector<Tensor>& exp_avgs,
                        const std::vector<Tensor>& exp_avg_sqs, const std::vector<double>& steps,
                        double rate, double beta1, double beta2, double weight_decay,
                        double epsilon, bool decouples_decay);

}  // namespace markstep::frontend
