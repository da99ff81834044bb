// A loop over the steps of a packed sequence. Each iteration computes a whole batch of rows, and
// keeps those of the sequences that are still running. So that a whole batch can always be read,
// each array of rows has a spare batch at its end.
#include "ir/composites/recurrence.h"

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

// The rows of one step.
struct StepRows {
  Hlo read(const Hlo& rows) const { return slice_at(rows, corner, {batch, rows.shape[1]}); }
  Hlo if_running(const Hlo& updated, const Hlo& old) const {
    return select(is_running, updated, old);
  }
  Hlo write(const Hlo& rows, const Hlo& updated) const {
    return update_at(rows, corner, if_running(updated, read(rows)));
  }

  int64_t batch;
  Hlos corner;
  Hlo is_running;
};

// What a step gives: each state anew, and its part of each array of rows.
struct StepOutcome {
  Hlos states, rows;
};

StepOutcome scan_steps(const Hlo& running, bool is_backwards, int64_t row_count, const Hlos& states,
                       const Dims& widths,
                       const std::function<StepOutcome(const StepRows&, const Hlos&)>& step) {
  Builder& builder = *running.builder;
  const int64_t steps = running.shape[0], batch = states[0].shape[0];
  const auto state_count = std::ssize(states);
  Hlos carried = states;
  for (const int64_t width : widths)
    carried.push_back(filled(builder, {DType::kF32, {row_count + batch, width}}, 0));
  carried.push_back(builder.constant(DType::kI64, Element::of(is_backwards ? row_count : 0)));
  const Hlos last = repeat(steps, carried, [&](const Hlo& turn, const Hlos& now) {
    const Hlo count = reshape(slice_at(running, {is_backwards ? steps - 1 - turn : turn}, {1}), {});
    const Hlo edge = is_backwards ? now.back() - count : now.back() + count;
    const StepRows rows{batch,
                        {is_backwards ? edge : now.back(), builder.constant(DType::kI64, 0)},
                        iota(builder, {DType::kI64, {batch, 1}}, 0) < count};
    const StepOutcome outcome = step(rows, Hlos(now.begin(), now.begin() + state_count));
    Hlos next;
    for (const Hlo& state : outcome.states)
      next.push_back(rows.if_running(state, now[next.size()]));
    for (const Hlo& part : outcome.rows) next.push_back(rows.write(now[next.size()], part));
    next.push_back(edge);
    return next;
  });
  StepOutcome all{Hlos(last.begin(), last.begin() + state_count), {}};
  for (const Hlo& rows : std::span(last).subspan(state_count, widths.size()))
    all.rows.push_back(with_length(rows, row_count));
  return all;
}

Hlos gates_of(const Hlo& all, int64_t width) {
  Hlos gates;
  for (int64_t start = 0; start < all.shape[1]; start += width)
    gates.push_back(narrow(all, 1, start, width));
  return gates;
}

StepOutcome lstm_step(const Hlo& inputs, const Hlo& products, const Hlos& states) {
  const Hlos sums = gates_of(inputs + products, states[0].shape[1]);
  const Hlo input_gate = sigmoid(sums[0]), forget_gate = sigmoid(sums[1]),
            cell_gate = tanh(sums[2]), output_gate = sigmoid(sums[3]);
  const Hlo cell = forget_gate * states[1] + input_gate * cell_gate,
            hidden = output_gate * tanh(cell);
  return {{hidden, cell},
          {hidden, concatenate({input_gate, forget_gate, cell_gate, output_gate}, 1), states[0],
           states[1]}};
}

StepOutcome gru_step(const Hlo& inputs, const Hlo& products, const Hlos& states) {
  const int64_t width = states[0].shape[1];
  const Hlos from_inputs = gates_of(inputs, width), from_hidden = gates_of(products, width);
  const Hlo reset_gate = sigmoid(from_inputs[0] + from_hidden[0]),
            update_gate = sigmoid(from_inputs[1] + from_hidden[1]);
  const Hlo new_gate = tanh(from_inputs[2] + reset_gate * from_hidden[2]),
            hidden = (states[0] - new_gate) * update_gate + new_gate;
  return {{hidden},
          {hidden, concatenate({reset_gate, update_gate, new_gate, from_hidden[2]}, 1), states[0]}};
}

Hlos lower_recurrence(const Recurrence& op, const Site& site) {
  const Hlo &weights = site.in[1], &bias = site.in[3];
  const int64_t count = site.in[2].shape[0], batch = site.in[4].shape[0],
                width = site.in[4].shape[1];
  const Hlo inputs = with_length(site.in[2], count + batch);
  const auto [states, rows] =
      scan_steps(site.in[0], op.is_reversed, count,
                 op.is_lstm ? Hlos{site.in[4], site.in[5]} : Hlos{site.in[4]},
                 op.is_lstm ? Dims{width, 4 * width, width, width} : Dims{width, 4 * width, width},
                 [&](const StepRows& step, const Hlos& before) {
                   const Hlo products = contract(before[0], {1}, weights, {1}) + bias;
                   return (op.is_lstm ? lstm_step : gru_step)(step.read(inputs), products, before);
                 });
  if (op.is_lstm) return {rows[0], states[0], states[1], rows[1], rows[2], rows[3]};
  return {rows[0], states[0], narrow(states[0], 1, 0, 0),
          rows[1], rows[2],   narrow(rows[2], 1, 0, 0)};
}

// `old` is the cell, or a GRU's hidden state, that the step started from.
struct StepGradients {
  Hlos gates;
  Hlo old, hidden_grad, weights;

  StepOutcome of_lstm(const Hlo& next_cell_grad) const {
    const Hlo &input_gate = gates[0], &forget_gate = gates[1], &cell_gate = gates[2],
              &output_gate = gates[3];
    const Hlo tanh_cell = tanh(forget_gate * old + input_gate * cell_gate);
    const Hlo cell_grad = next_cell_grad + hidden_grad * output_gate * (1 - tanh_cell * tanh_cell);
    const Hlo sums_grad = concatenate({cell_grad * cell_gate * input_gate * (1 - input_gate),
                                       cell_grad * old * forget_gate * (1 - forget_gate),
                                       cell_grad * input_gate * (1 - cell_gate * cell_gate),
                                       hidden_grad * tanh_cell * output_gate * (1 - output_gate)},
                                      1);
    return {{contract(sums_grad, {1}, weights, {0}), cell_grad * forget_gate}, {sums_grad}};
  }

  StepOutcome of_gru() const {
    const Hlo &reset_gate = gates[0], &update_gate = gates[1], &new_gate = gates[2],
              &from_hidden = gates[3];
    const Hlo new_grad = hidden_grad * (1 - update_gate) * (1 - new_gate * new_gate);
    const Hlo reset_grad = new_grad * from_hidden * reset_gate * (1 - reset_gate);
    const Hlo update_grad = hidden_grad * (old - new_gate) * update_gate * (1 - update_gate);
    const Hlo products_grad = concatenate({reset_grad, update_grad, new_grad * reset_gate}, 1);
    return {{hidden_grad * update_gate + contract(products_grad, {1}, weights, {0})},
            {concatenate({reset_grad, update_grad, new_grad}, 1), products_grad}};
  }
};

Hlos lower_recurrence_grads(const RecurrenceGrads& op, const Site& site) {
  const Hlo& weights = site.in[1];
  const int64_t count = site.in[2].shape[0], spare = count + site.in[6].shape[0];
  const Hlo gates = with_length(site.in[2], spare), given = with_length(site.in[5], spare),
            old = with_length(site.in[op.is_lstm ? 4 : 3], spare);
  const auto [states, rows] = scan_steps(
      site.in[0], !op.is_reversed, count,
      op.is_lstm ? Hlos{site.in[6], site.in[7]} : Hlos{site.in[6]},
      Dims(op.is_lstm ? 1 : 2, weights.shape[0]), [&](const StepRows& step, const Hlos& after) {
        const StepGradients gradients{gates_of(step.read(gates), weights.shape[1]), step.read(old),
                                      after[0] + step.read(given), weights};
        return op.is_lstm ? gradients.of_lstm(after[1]) : gradients.of_gru();
      });
  const Hlo nothing = filled(site.builder, {DType::kF32, {0}}, 0);
  return {rows[0], states[0], op.is_lstm ? states[1] : nothing, op.is_lstm ? nothing : rows[1]};
}

}  // namespace

const Family kRecurrenceFamily([](Lowerings& all) {
  const auto support = [](const auto& /*op*/, InputTypes in) { return widened_if_16_bit(in); };
  all.add(lower_recurrence, support);
  all.add(lower_recurrence_grads, support);
});

}  // namespace markstep::pjrt
