// LSTM and GRU layers as one node for each direction, at any length.
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/full.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <c10/util/accumulate.h>
#include <torch/csrc/autograd/custom_function.h>

#include "bridge/composites/composites.h"
#include "graph/ops/recurrence.h"

namespace markstep::bridge {
namespace {

using torch::autograd::AutogradContext;

template <class Op, int kResults>
Outcome as_node(Call& call, const std::vector<Tensor>& tensors, bool is_lstm, bool is_reversed) {
  Values inputs;
  for (const Tensor& tensor : tensors) inputs.push_back(tensor.value());
  Value result = emit(call.graph(), Op{is_lstm, is_reversed}, inputs);
  Outcome outcome(std::in_place);
  for (int index = 0; index < kResults; ++index, result = result.next())
    outcome->push_back(contiguous(result));
  return outcome;
}

struct Direction {
  bool is_lstm, is_reversed;
  at::Tensor running;  // On the host.
};

// Step by step, by ops that can be differentiated again. Operands and results are as for
// `Recurrent`.
TensorList unrolled(const TensorList& operands, const Direction& how) {
  const at::IntArrayRef running(how.running.const_data_ptr<int64_t>(), how.running.numel());
  TensorList steps = operands[1].split_with_sizes(running),
             states(operands.begin() + 3, operands.begin() + (how.is_lstm ? 5 : 4));
  for (size_t turn = 0; turn < steps.size(); ++turn) {
    at::Tensor& step = steps[how.is_reversed ? steps.size() - 1 - turn : turn];
    const int64_t count = step.size(0);
    const at::Tensor old = states.back().slice(0, 0, count),
                     products = at::linear(states[0].slice(0, 0, count), operands[0], operands[2]);
    const TensorList sums = step.add(products).chunk(how.is_lstm ? 4 : 3, 1);
    TensorList next;
    if (how.is_lstm) {
      const at::Tensor cell = sums[1].sigmoid().mul(old).addcmul(sums[0].sigmoid(), sums[2].tanh());
      next = {sums[3].sigmoid().mul(cell.tanh()), cell};
    } else {
      const at::Tensor fresh =
          step.chunk(3, 1)[2].addcmul(sums[0].sigmoid(), products.chunk(3, 1)[2]).tanh();
      next = {fresh.addcmul(old.sub(fresh), sums[1].sigmoid())};
    }
    step = next[0];
    for (size_t index = 0; index < states.size(); ++index)
      states[index] = at::cat({next[index], states[index].slice(0, count)});
  }
  states.insert(states.begin(), at::cat(steps));
  return states;
}

// Gives the outputs, the last hidden state and an LSTM's last cell. A GRU is given any cell.
struct Recurrent : torch::autograd::Function<Recurrent> {
  static constexpr size_t kOperands = 5;

  static TensorList forward(AutogradContext* context, const at::Tensor& weights,
                            const at::Tensor& inputs, const at::Tensor& bias,
                            const at::Tensor& hidden, const at::Tensor& cell,
                            const Direction& how) {
    const at::Tensor running = how.running.to(weights.device());
    TensorList done = record(
        "a recurrent layer", lowering_of(as_node<Recurrence, 6>),
        {TensorList{running, weights, inputs, bias, hidden, cell}, how.is_lstm, how.is_reversed});
    context->save_for_backward({weights, inputs, bias, hidden, cell, running, done[3], done[4],
                                done[how.is_lstm ? 5 : 4]});
    context->saved_data["how"] = std::tuple(how.is_lstm, how.is_reversed, how.running);
    done.resize(how.is_lstm ? 3 : 2);
    return done;
  }

  static TensorList backward(AutogradContext* context, const TensorList& slopes) {
    const TensorList saved = context->get_saved_variables();
    const auto how = std::make_from_tuple<Direction>(
        context->saved_data["how"].to<std::tuple<bool, bool, at::Tensor>>());
    const bool creates_graph = at::GradMode::is_enabled();
    if (creates_graph || !are_plain(slopes)) {
      const at::AutoGradMode differentiates(true);
      TensorList operands;
      for (size_t index = 0; index < kOperands; ++index) operands.push_back(saved[index].alias());
      TensorList gradients =
          gradients_by_autograd(unrolled(operands, how), slopes, operands, creates_graph);
      gradients.resize(kOperands + 1);
      return gradients;
    }
    const at::Tensor& hidden_before = saved[7];
    const TensorList done =
        record("a recurrent layer's gradient", lowering_of(as_node<RecurrenceGrads, 4>),
               {TensorList{saved[5], saved[0], saved[6], hidden_before, saved[8], slopes[0],
                           slopes[1], slopes.back()},
                how.is_lstm, how.is_reversed});
    const at::Tensor& to_products = done[how.is_lstm ? 0 : 3];
    return {to_products.t().mm(hidden_before),    done[0], to_products.sum(0), done[1],
            how.is_lstm ? done[2] : at::Tensor(), {}};
  }
};

struct Layers {
  at::TensorList states, parameters;
  bool has_biases;
  int64_t count;
  double dropout;
  bool is_training, is_bidirectional;

  int64_t directions() const { return is_bidirectional ? 2 : 1; }
  bool is_lstm() const { return states.size() == 2; }

  // Whether all is plainly valid for an input of `batch` sequences.
  bool accept(const at::Tensor& input, int64_t batch) const {
    const int64_t each = has_biases ? 4 : 2;
    if (count < 1 || std::ssize(parameters) != count * directions() * each ||
        !are_plain_floats(states) || !are_plain_floats(parameters) ||
        !are_plain_floats({input, states[0], parameters[0]}) || !(dropout >= 0 && dropout <= 1) ||
        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastXLA)) {
      return false;
    }
    const int64_t width = states[0].dim() == 3 ? states[0].size(2) : 0,
                  gates = (is_lstm() ? 4 : 3) * width;
    for (int64_t index = 0; index < std::ssize(parameters); ++index) {
      const int64_t features = index < directions() * each ? input.size(-1) : directions() * width;
      const Dims wanted =
          index % each > 1 ? Dims{gates} : Dims{gates, index % each == 0 ? features : width};
      if (Dims(parameters[index].sizes()) != wanted) return false;
    }
    return std::ranges::all_of(states, [&](const at::Tensor& state) {
      return Dims(state.sizes()) == Dims{count * directions(), batch, width};
    });
  }

  // The outputs of the packed rows, then each last state.
  TensorList run(at::Tensor rows, const at::Tensor& running) const {
    std::vector<TensorList> last(states.size());
    for (int64_t layer = 0; layer < count; ++layer) {
      if (layer != 0) rows = at::dropout(rows, dropout, is_training);
      TensorList outputs;
      for (int64_t index = layer * directions(); index < (layer + 1) * directions(); ++index) {
        const at::Tensor* own = &parameters[index * (has_biases ? 4 : 2)];
        const at::Tensor inputs = at::linear(rows, own[0], has_biases ? own[2] : at::Tensor());
        const TensorList done = Recurrent::apply(
            own[1], inputs, has_biases ? own[3] : inputs.new_zeros({inputs.size(1)}),
            states[0][index], states.back()[index],
            Direction{is_lstm(), index % directions() == 1, running});
        outputs.push_back(done[0]);
        for (size_t state = 0; state < last.size(); ++state) last[state].push_back(done[state + 1]);
      }
      rows = is_bidirectional ? at::cat(outputs, 1) : outputs[0];
    }
    TensorList results{rows};
    for (const TensorList& each : last) results.push_back(at::stack(each));
    return results;
  }

  // Each is empty if PyTorch's own way must serve.
  TensorList on_padded(const at::Tensor& input, bool is_batch_first) const {
    if (input.dim() != 3 || !accept(input, input.size(is_batch_first ? 0 : 1))) return {};
    const at::Tensor steps = is_batch_first ? input.transpose(0, 1) : input;
    const int64_t length = steps.size(0), batch = steps.size(1);
    TensorList results = run(steps.flatten(0, 1), at::full({length}, batch, c10::kLong));
    results[0] = results[0].view({length, batch, -1});
    if (is_batch_first) results[0] = results[0].transpose(0, 1);
    // No view, so that the caller may change it in place. That records nothing.
    results[0] = results[0].clone();
    return results;
  }

  TensorList on_packed(const at::Tensor& rows, const at::Tensor& batch_sizes) const {
    const at::IntArrayRef running = falling_counts(batch_sizes);
    if (running.empty() || rows.dim() != 2 || !accept(rows, running[0]) ||
        c10::sum_integers(running) != rows.size(0))
      return {};
    return run(rows, batch_sizes.clone());
  }
};

using Two = std::tuple<at::Tensor, at::Tensor>;
using Three = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

Three lstm(const at::Tensor& input, at::TensorList states, at::TensorList parameters,
           bool has_biases, int64_t count, double dropout, bool is_training, bool is_bidirectional,
           bool is_batch_first) {
  const Layers layers{states,  parameters,  has_biases,      count,
                      dropout, is_training, is_bidirectional};
  const TensorList done = layers.is_lstm() ? layers.on_padded(input, is_batch_first) : TensorList{};
  if (!done.empty()) return {done[0], done[1], done[2]};
  return at::native::lstm(input, states, parameters, has_biases, count, dropout, is_training,
                          is_bidirectional, is_batch_first);
}

Three packed_lstm(const at::Tensor& rows, const at::Tensor& batch_sizes, at::TensorList states,
                  at::TensorList parameters, bool has_biases, int64_t count, double dropout,
                  bool is_training, bool is_bidirectional) {
  const Layers layers{states,  parameters,  has_biases,      count,
                      dropout, is_training, is_bidirectional};
  const TensorList done = layers.is_lstm() ? layers.on_packed(rows, batch_sizes) : TensorList{};
  if (!done.empty()) return {done[0], done[1], done[2]};
  return at::native::lstm(rows, batch_sizes, states, parameters, has_biases, count, dropout,
                          is_training, is_bidirectional);
}

Two gru(const at::Tensor& input, const at::Tensor& state, at::TensorList parameters,
        bool has_biases, int64_t count, double dropout, bool is_training, bool is_bidirectional,
        bool is_batch_first) {
  const TensorList done =
      Layers{state, parameters, has_biases, count, dropout, is_training, is_bidirectional}
          .on_padded(input, is_batch_first);
  if (!done.empty()) return {done[0], done[1]};
  return at::native::gru(input, state, parameters, has_biases, count, dropout, is_training,
                         is_bidirectional, is_batch_first);
}

Two packed_gru(const at::Tensor& rows, const at::Tensor& batch_sizes, const at::Tensor& state,
               at::TensorList parameters, bool has_biases, int64_t count, double dropout,
               bool is_training, bool is_bidirectional) {
  const TensorList done =
      Layers{state, parameters, has_biases, count, dropout, is_training, is_bidirectional}
          .on_packed(rows, batch_sizes);
  if (!done.empty()) return {done[0], done[1]};
  return at::native::gru(rows, batch_sizes, state, parameters, has_biases, count, dropout,
                         is_training, is_bidirectional);
}

}  // namespace

void register_recurrent_layers(torch::Library& library) {
  library.impl("lstm.input", lstm);
  library.impl("lstm.data", packed_lstm);
  library.impl("gru.input", gru);
  library.impl("gru.data", packed_gru);
}

}  // namespace markstep::bridge
