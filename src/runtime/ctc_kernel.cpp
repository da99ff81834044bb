// An alignment passes through states, which are the labels with a blank before, between and after
// them. At each step it stays, moves on, or jumps the blank between two different labels. All sums
// are kept as logarithms.
#include "runtime/ctc_kernel.h"

#include <cmath>
#include <limits>

namespace markstep {
namespace {

template <class T>
constexpr T kImpossible = -std::numeric_limits<T>::infinity();

template <class T>
T log_of_sum(T a, T b, T c = kImpossible<T>) {
  const T largest = std::max({a, b, c});
  if (largest == kImpossible<T>) return a + b + c;  // One of them may be NaN.
  // Most terms are the largest or are negligible, and need no exponential.
  const auto scaled = [largest](T term) -> T {
    constexpr T kNegligible = -50;
    const T shifted = term - largest;
    return shifted == 0 ? 1 : shifted < kNegligible ? 0 : std::exp(shifted);
  };
  return largest + std::log(scaled(a) + scaled(b) + scaled(c));
}

// One sample. Its lengths and labels are clamped, so that any data is safe.
template <class T>
class Alignment {
 public:
  Alignment(std::byte* const* operands, const Dims& shape, int64_t most_labels, int64_t blank,
            int64_t sample)
      : operands_(operands),
        sample_(sample),
        most_steps_(shape[0]),
        classes_(shape[2]),
        step_stride_(shape[1] * classes_),
        state_stride_(2 * most_labels + 1),
        steps_(std::clamp<int64_t>(operand<int64_t>(2)[sample], 0, most_steps_)),
        symbols_(2 * std::clamp<int64_t>(operand<int64_t>(3)[sample], 0, most_labels) + 1, blank) {
    const int64_t* labels = operand<int64_t>(1) + sample * most_labels;
    for (int64_t state = 1; state < states(); state += 2)
      symbols_[state] = std::clamp<int64_t>(labels[state / 2], 0, classes_ - 1);
  }

  void compute_loss() const {
    std::fill_n(forward_at(0), most_steps_ * state_stride_, kImpossible<T>);
    if (steps_ == 0) {
      loss() = states() == 1 ? 0 : -kImpossible<T>;
      return;
    }
    for (int64_t state = 0; state < std::min<int64_t>(states(), 2); ++state)
      forward_at(0)[state] = scores_at(0)[symbols_[state]];
    for (int64_t step = 1; step < steps_; ++step) {
      const T *before = forward_at(step - 1), *scores = scores_at(step);
      T* now = forward_at(step);
      for (int64_t state = 0; state < states(); ++state) {
        now[state] = scores[symbols_[state]] +
                     log_of_sum(before[state], state > 0 ? before[state - 1] : kImpossible<T>,
                                can_jump_to(state) ? before[state - 2] : kImpossible<T>);
      }
    }
    const T* last = forward_at(steps_ - 1) + states() - 1;
    loss() = -(states() == 1 ? last[0] : log_of_sum(last[0], last[-1]));
  }

  void compute_gradient(bool ignores_infinite_loss) const {
    const int64_t steps = ignores_infinite_loss && loss() == -kImpossible<T> ? 0 : steps_;
    const T factor = operand<T>(6)[sample_];
    std::vector<T> backward(states() + 1, kImpossible<T>);
    for (int64_t step = most_steps_ - 1; step >= 0; --step) {
      T* gradient = operand<T>(7) + step * step_stride_ + sample_ * classes_;
      std::fill_n(gradient, classes_, step < steps ? kImpossible<T> : 0);
      if (step >= steps) continue;
      const T *scores = scores_at(step), *forward = forward_at(step);
      for (int64_t state = 0; state < states(); ++state) {
        const T ends = state >= states() - 2 ? 0 : kImpossible<T>;
        const T later = step == steps - 1 ? ends
                                          : log_of_sum(backward[state], backward[state + 1],
                                                       can_jump_to(state + 2) ? backward[state + 2]
                                                                              : kImpossible<T>);
        backward[state] = later + scores[symbols_[state]];
        T& total = gradient[symbols_[state]];
        total = log_of_sum(total, forward[state] + backward[state]);
      }
      // Both variables hold this step's score, so it is taken out once.
      for (int64_t each = 0; each < classes_; ++each) {
        gradient[each] =
            (std::exp(scores[each]) - std::exp(gradient[each] + loss() - scores[each])) * factor;
      }
    }
  }

 private:
  template <class Held>
  Held* operand(int index) const {
    return reinterpret_cast<Held*>(operands_[index]);
  }
  int64_t states() const { return std::ssize(symbols_); }
  const T* scores_at(int64_t step) const {
    return operand<T>(0) + step * step_stride_ + sample_ * classes_;
  }
  // These two are the loss's results and the gradient's inputs.
  T& loss() const { return operand<T>(4)[sample_]; }
  T* forward_at(int64_t step) const {
    return operand<T>(5) + (sample_ * most_steps_ + step) * state_stride_;
  }
  bool can_jump_to(int64_t state) const {
    return state >= 2 && state < states() && symbols_[state] != symbols_[state - 2];
  }

  std::byte* const* operands_;
  int64_t sample_, most_steps_, classes_, step_stride_, state_stride_, steps_;
  std::vector<int64_t> symbols_;  // Of each state.
};

}  // namespace

CtcKernel::CtcKernel(const Graph& graph, NodeId node)
    : op_(graph.op(node)),
      scores_(graph.type(graph.inputs(node)[0])),
      most_labels_(graph.type(graph.inputs(node)[1]).shape[1]) {}

void CtcKernel::run(std::byte* const* operands, int64_t sample) const {
  const auto run_in = [&]<class T>(T /*precision*/) {
    if (const auto* gradient = op_.as<CtcLossGrad>()) {
      Alignment<T>(operands, scores_.shape, most_labels_, gradient->blank, sample)
          .compute_gradient(gradient->ignores_infinite_losses);
    } else {
      Alignment<T>(operands, scores_.shape, most_labels_, op_.as<CtcLoss>()->blank, sample)
          .compute_loss();
    }
  };
  scores_.dtype == DType::kF32 ? run_in(0.0F) : run_in(0.0);
}

}  // namespace markstep
