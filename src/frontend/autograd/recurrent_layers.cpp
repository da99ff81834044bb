// LSTM and GRU layers as one node for each direction, at any length.
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>
#include <torch/csrc/autograd/custom_function.h>

#include "frontend/autograd/checkpointing.h"
#include "frontend/autograd/overrides.h"
#include "frontend/device/autocast.h"
#include "ir/composites/recurrence.h"

namespace markstep::frontend {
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
  std::vector<int64_t> running;  // How many sequences there are at each step.
};

// Computes one step at a time, by ops that can be differentiated again and that write nothing in
// place. Its operands and results are those of `Recurrent`.
TensorList unrolled(const TensorList& operands, const Direction& how) {
  TensorList steps = operands[1].split_with_sizes(how.running),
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
      const at::Tensor new_gate =
          step.chunk(3, 1)[2].addcmul(sums[0].sigmoid(), products.chunk(3, 1)[2]).tanh();
      next = {new_gate.addcmul(old.sub(new_gate), sums[1].sigmoid())};
    }
    step = next[0];
    for (size_t index = 0; index < states.size(); ++index) {
      states[index] = count == how.running[0]
                          ? next[index]
                          : at::cat({next[index], states[index].slice(0, count)});
    }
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
    const at::Tensor running = at::tensor(how.running).to(weights.device());
    TensorList done = unwatched_in_checkpoint([&] {
      return record(
          "a recurrent layer", lowering_of(as_node<Recurrence, 6>),
          {TensorList{running, weights, inputs, bias, hidden, cell}, how.is_lstm, how.is_reversed});
    });
    context->save_for_backward({weights, inputs, bias, hidden, cell, running, done[3], done[4],
                                done[how.is_lstm ? 5 : 4]});
    context->saved_data["how"] = std::tuple(how.is_lstm, how.is_reversed, how.running);
    // The modes must see the ops that make the results.
    if (is_watched_in_checkpoint()) return unrolled({weights, inputs, bias, hidden, cell}, how);
    done.resize(how.is_lstm ? 3 : 2);
    return done;
  }

  static TensorList backward(AutogradContext* context, const TensorList& output_grads) {
    const TensorList saved = context->get_saved_variables();
    const auto how = std::make_from_tuple<Direction>(
        context->saved_data["how"].to<std::tuple<bool, bool, std::vector<int64_t>>>());
    const bool creates_graph = at::GradMode::is_enabled();
    if (creates_graph || !are_plain(output_grads)) {
      const at::AutoGradMode differentiates(true);
      TensorList operands;
      for (size_t index = 0; index < kOperands; ++index) operands.push_back(saved[index].alias());
      TensorList gradients =
          gradients_by_autograd(unrolled(operands, how), output_grads, operands, creates_graph);
      gradients.resize(kOperands + 1);
      return gradients;
    }
    const at::Tensor& hidden_before = saved[7];
    const TensorList done =
        record("a recurrent layer's gradient", lowering_of(as_node<RecurrenceGrads, 4>),
               {TensorList{saved[5], saved[0], saved[6], hidden_before, saved[8], output_grads[0],
                           output_grads[1], output_grads.back()},
                how.is_lstm, how.is_reversed});
    const at::Tensor& products_grad = done[how.is_lstm ? 0 : 3];
    return {products_grad.t().mm(hidden_before),  done[0], products_grad.sum(0), done[1],
            how.is_lstm ? done[2] : at::Tensor(), {}};
  }
};

bool can_fuse(at::TensorList tensors) {
  if (!unwatched_in_checkpoint([&] { return are_plain(tensors); })) return false;
  const c10::ScalarType dtype = tensors[0].scalar_type();
  const auto has_dtype = [&](const at::Tensor& each) { return each.scalar_type() == dtype; };
  return at::toOpMathType(dtype) == c10::kFloat && c10::elementSize(dtype) > 1 &&
         std::ranges::all_of(tensors, has_dtype);
}

bool have_symbolic_sizes(at::TensorList tensors) {
  return std::ranges::any_of(tensors, [](const at::Tensor& each) {
    return each.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  });
}

struct Layers {
  at::TensorList states, parameters;
  bool has_biases;
  int64_t count;
  double dropout;
  bool is_training, is_bidirectional;

  int64_t directions() const { return is_bidirectional ? 2 : 1; }
  bool is_lstm() const { return states.size() == 2; }

  TensorList tensors(const at::Tensor& input) const {
    TensorList all{input};
    all.insert(all.end(), states.begin(), states.end());
    all.insert(all.end(), parameters.begin(), parameters.end());
    return all;
  }

  // Whether the options and shapes are plainly valid for an input of `batch` sequences.
  bool accept(const at::Tensor& input, int64_t batch) const {
    const int64_t each = has_biases ? 4 : 2;
    if (count < 1 || std::ssize(parameters) != count * directions() * each ||
        !(dropout >= 0 && dropout <= 1)) {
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
  TensorList run(at::Tensor rows, const std::vector<int64_t>& running, bool is_fused) const {
    std::vector<TensorList> last(states.size());
    for (int64_t layer = 0; layer < count; ++layer) {
      if (layer != 0) rows = at::dropout(rows, dropout, is_training);
      TensorList outputs;
      for (int64_t index = layer * directions(); index < (layer + 1) * directions(); ++index) {
        const at::Tensor* own = &parameters[index * (has_biases ? 4 : 2)];
        const at::Tensor inputs = at::linear(rows, own[0], has_biases ? own[2] : at::Tensor());
        const at::Tensor bias = has_biases ? own[3] : inputs.new_zeros({inputs.size(1)});
        const at::Tensor hidden = states[0][index], cell = states.back()[index];
        const Direction how{is_lstm(), index % directions() == 1, running};
        // A mode may have made tensors of its own kind.
        const TensorList done = is_fused && can_fuse({inputs, bias, hidden, cell})
                                    ? Recurrent::apply(own[1], inputs, bias, hidden, cell, how)
                                    : unrolled({own[1], inputs, bias, hidden, cell}, how);
        outputs.push_back(done[0]);
        for (size_t state = 0; state < last.size(); ++state) last[state].push_back(done[state + 1]);
      }
      rows = is_bidirectional ? at::cat(outputs, 1) : outputs[0];
    }
    TensorList results{rows};
    for (const TensorList& each : last) results.push_back(at::stack(each));
    return results;
  }

  // This and `on_packed` return no tensors for arguments that PyTorch's own layer must handle.
  TensorList on_padded(const at::Tensor& input, bool is_batch_first) const {
    const TensorList all = tensors(input);
    const auto is_like_input = [&](const at::Tensor& each) {
      return each.defined() && each.device() == input.device() && each.is_floating_point() &&
             !each.is_nested();
    };
    if (!std::ranges::all_of(all, is_like_input) || have_symbolic_sizes(all) || input.dim() != 3 ||
        input.numel() == 0 || !accept(input, input.size(is_batch_first ? 0 : 1))) {
      return {};
    }
    if (const auto dtype = autocast_dtype())
      return is_lstm() ? under_autocast(all, *dtype, is_batch_first) : TensorList{};
    // PyTorch's own way adds in place, which `vmap` and selective checkpointing refuse. Eager
    // escapes that by an op of oneDNN's.
    const bool is_fused = can_fuse(all);
    const auto has_input_dtype = [&](const at::Tensor& each) {
      return each.dtype() == input.dtype();
    };
    if (!is_fused &&
        !(at::areAnyTensorSubclassLike(all) && std::ranges::all_of(all, has_input_dtype)))
      return {};
    const at::Tensor steps = is_batch_first ? input.transpose(0, 1) : input;
    const int64_t length = steps.size(0), batch = steps.size(1);
    TensorList results = run(steps.flatten(0, 1), std::vector<int64_t>(length, batch), is_fused);
    results[0] = results[0].view({length, batch, -1});
    if (is_batch_first) results[0] = results[0].transpose(0, 1);
    // The caller may change the result in place, so it must not be a view. Cloning records no node.
    results[0] = results[0].clone();
    return results;
  }

  // Eager's LSTM is one op that autocast narrows. We round its operands and results likewise.
  TensorList under_autocast(TensorList all, c10::ScalarType dtype, bool is_batch_first) const {
    if (std::ranges::count(all, c10::kDouble, &at::Tensor::scalar_type) != 0) return {};
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastXLA);
    for (at::Tensor& each : all) each = each.to(dtype).to(c10::kFloat);
    Layers rounded = *this;
    rounded.states = at::TensorList(all).slice(1, states.size());
    rounded.parameters = at::TensorList(all).slice(1 + states.size());
    TensorList results = rounded.on_padded(all[0], is_batch_first);
    for (at::Tensor& each : results) each = each.to(dtype);
    return results;
  }

  TensorList on_packed(const at::Tensor& rows, const at::Tensor& batch_sizes) const {
    const at::IntArrayRef running =
        unwatched_in_checkpoint([&] { return falling_counts(batch_sizes); });
    if (running.empty() || !can_fuse(tensors(rows)) || autocast_dtype() || rows.dim() != 2 ||
        !accept(rows, running[0]) || c10::sum_integers(running) != rows.size(0))
      return {};
    return run(rows, running.vec(), /*is_fused=*/true);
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

}  // namespace markstep::frontend
