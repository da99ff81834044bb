// The sequences of a batch are independent. When the weights fit in the cache, each task takes some
// sequences through all steps. Otherwise threads split each step's hidden units, so that each reads
// only its own part of the weights, and then its sequences if threads are left over.
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/gemm/panels.h"
#include "backends/cpu/kernels/math.h"

namespace markstep::kernels {
namespace {

struct Part {
  int64_t first_sequence, last_sequence, first_unit, last_unit;
};

// Finds the rows of each turn. Turn 0 is the step that the forward pass computes first, which in a
// reversed layer is the last step in time.
class Timeline {
 public:
  Timeline(const RecurrenceSpec& spec, const int64_t* running)
      : spec_(spec), starts_(spec.steps + 1) {
    for (int64_t step = 0; step < spec.steps; ++step)
      starts_[step + 1] = starts_[step] + running[step];
  }

  int64_t running(int64_t turn) const {
    return turn < 0 || turn >= spec_.steps ? 0 : starts_[step(turn) + 1] - starts_[step(turn)];
  }
  int64_t row(int64_t turn, int64_t sequence) const { return starts_[step(turn)] + sequence; }

  // The row at which each sequence begins.
  Sizes first_rows() const {
    Sizes rows(spec_.batch);
    for (int64_t turn = 0; turn < spec_.steps; ++turn) {
      for (int64_t sequence = running(turn - 1); sequence < running(turn); ++sequence)
        rows[sequence] = row(turn, sequence);
    }
    return rows;
  }

  // Calls `body(index, part, scratch)` for each index below `count`, in order for any one sequence.
  template <class Body>
  void for_each(int64_t count, ThreadPool& workers, Body body) const {
    const int64_t weights = spec_.gates() * spec_.width * spec_.width;
    const Partitioner& partitioner = spec_.partitioner;
    // Fewer rows than a tile's take as long as a tile, since they load as many weights.
    const Work each_step = Work::multiply_adds(weights * round_up(spec_.batch, kTileRows));
    const int64_t busy_threads = partitioner.busy_threads(each_step);
    if (weights > partitioner.l2_floats() / 2 || spec_.batch < kTileRows / 2 * (busy_threads - 1)) {
      const int64_t tasks = std::min(partitioner.tasks(each_step), 2 * busy_threads);
      const Sizes units = even_edges(spec_.width, tasks, Panels::kWidth);
      const int64_t unit_blocks = std::ssize(units) - 1;
      const Sizes sequences = even_edges(spec_.batch, busy_threads / unit_blocks, kTileRows);
      const int64_t sequence_blocks = std::ssize(sequences) - 1;
      for (int64_t index = 0; index < count; ++index) {
        workers.run(unit_blocks * sequence_blocks, [&](int64_t task, Scratch& scratch) {
          const int64_t *unit = &units[task / sequence_blocks],
                        *sequence = &sequences[task % sequence_blocks];
          body(index, Part{sequence[0], sequence[1], unit[0], unit[1]}, scratch);
        });
      }
      return;
    }
    const int64_t tasks = partitioner.tasks(Work::multiply_adds(starts_.back() * weights));
    const int64_t tiles = std::max<int64_t>(spec_.batch / kTileRows, partitioner.threads);
    const Sizes sequences = even_edges(spec_.batch, std::min(tasks, partitioner.balanced(tiles)));
    workers.run(std::ssize(sequences) - 1, [&](int64_t task, Scratch& scratch) {
      for (int64_t index = 0; index < count; ++index) {
        const Scratch::Frame frame(scratch);
        body(index, Part{sequences[task], sequences[task + 1], 0, spec_.width}, scratch);
      }
    });
  }

 private:
  int64_t step(int64_t turn) const { return spec_.is_reversed ? spec_.steps - 1 - turn : turn; }

  const RecurrenceSpec& spec_;
  Sizes starts_;
};

MS_INLINE inline Vec sigmoid(Vec x) { return math::sigmoid<math::Lanes>(x).value; }
MS_INLINE inline Vec tanh(Vec x) { return math::tanh<math::Lanes>(x).value; }

// Calls `body(get, put)` for each vector of the part's units. Both take the start of a row of
// units.
template <class Body>
MS_INLINE inline void for_each_units(const Part& part, Body body) {
  for_each_vector(part.last_unit - part.first_unit, [&](int64_t at, int64_t lanes) MS_INLINE {
    at += part.first_unit;
    body([&](const float* from) MS_INLINE { return load(from + at, lanes); },
         [&](float* to, Vec value) MS_INLINE { store(to + at, value, lanes); });
  });
}

// The record's gates hold the hidden state's products, and become the activations.
void step_forward(const RecurrenceSpec& spec, const RecurrenceForward& data, const Part& part,
                  int64_t row, States<float> next) {
  const int64_t width = spec.width;
  const float *inputs = data.inputs + row * spec.gates() * width, *bias = data.bias;
  float *gates = data.record.gates + row * 4 * width, *output = data.outputs + row * width;
  const float* state =
      (spec.is_lstm ? data.record.before.cell : data.record.before.hidden) + row * width;
  for_each_units(part, [&](auto get, auto put) MS_INLINE {
    const auto product = [&](int gate) MS_INLINE {
      return get(gates + gate * width) + get(bias + gate * width);
    };
    const auto sum = [&](int gate) MS_INLINE { return product(gate) + get(inputs + gate * width); };
    const auto save = [&](int gate, Vec activation) MS_INLINE {
      put(gates + gate * width, activation);
      return activation;
    };
    Vec hidden;
    if (spec.is_lstm) {
      const Vec input_gate = save(0, sigmoid(sum(0))), forget_gate = save(1, sigmoid(sum(1)));
      const Vec cell_gate = save(2, tanh(sum(2))), output_gate = save(3, sigmoid(sum(3)));
      const Vec cell = forget_gate * get(state) + input_gate * cell_gate;
      put(next.cell, cell);
      hidden = output_gate * tanh(cell);
    } else {
      const Vec reset_gate = save(0, sigmoid(sum(0))), update_gate = save(1, sigmoid(sum(1)));
      const Vec from_hidden = save(3, product(2));
      const Vec new_gate = save(2, tanh(get(inputs + 2 * width) + reset_gate * from_hidden));
      hidden = (get(state) - new_gate) * update_gate + new_gate;
    }
    put(next.hidden, hidden);
    put(output, hidden);
  });
}

void recur(const RecurrenceSpec& spec, const RecurrenceForward& data, ThreadPool& workers) {
  const Scratch::Frame frame(workers.scratch());
  const Timeline timeline(spec, data.running);
  const int64_t width = spec.width;
  std::vector<Panels> weights;
  weights.reserve(spec.gates());
  for (int64_t gate = 0; gate < spec.gates(); ++gate)
    weights.emplace_back(width, width, workers.scratch());
  Panels::pack_all(
      weights,
      [&](int64_t gate) { return StridedMatrix{data.weights + gate * width * width, 1, width}; },
      workers);
  const States<float> before = data.record.before;
  const Sizes first_rows = timeline.first_rows();
  for_each_range(workers, spec.batch, 2 * width, [&](int64_t sequence, int64_t last) {
    for (; sequence < last; ++sequence) {
      const int64_t from = sequence * width, to = first_rows[sequence] * width;
      std::copy_n(data.first.hidden + from, width, before.hidden + to);
      if (spec.is_lstm) std::copy_n(data.first.cell + from, width, before.cell + to);
    }
  });
  const int64_t *state_rows = spaced_rows(spec.batch, width, workers.scratch()),
                *gate_rows = spaced_rows(spec.batch, 4 * width, workers.scratch());
  timeline.for_each(spec.steps, workers, [&](int64_t turn, const Part& part, Scratch& /*scratch*/) {
    const int64_t last = std::min(part.last_sequence, timeline.running(turn));
    if (last <= part.first_sequence) return;
    const int64_t row = timeline.row(turn, part.first_sequence);
    for (int64_t gate = 0; gate < spec.gates(); ++gate) {
      weights[gate].multiply(
          before.hidden + row * width, {state_rows, gate_rows, last - part.first_sequence, {}},
          width, data.record.gates + (4 * row + gate) * width, part.first_unit, part.last_unit);
    }
    for (int64_t sequence = part.first_sequence; sequence < last; ++sequence) {
      const bool goes_on = sequence < timeline.running(turn + 1);
      const States<float> next = goes_on ? before : data.last;
      const int64_t start = (goes_on ? timeline.row(turn + 1, sequence) : sequence) * width;
      step_forward(spec, data, part, timeline.row(turn, sequence),
                   {next.hidden + start, spec.is_lstm ? next.cell + start : nullptr});
    }
  });
}

// On entry, `first_grad` holds the gradient of the states after this row. On return it holds that
// of the states before it, except for the part that passes through the weights.
void step_backward(const RecurrenceSpec& spec, const RecurrenceBackward& data, const Part& part,
                   int64_t row, int64_t sequence) {
  const int64_t width = spec.width;
  const float* gates = data.record.gates + row * 4 * width;
  const float* state =
      (spec.is_lstm ? data.record.before.cell : data.record.before.hidden) + row * width;
  float *inputs_grad = data.inputs_grad + row * spec.gates() * width,
        *products_grad = data.products_grad + row * spec.gates() * width;
  float* hidden_grad = data.first_grad.hidden + sequence * width;
  for_each_units(part, [&](auto get, auto put) MS_INLINE {
    const auto saved = [&](int gate) MS_INLINE { return get(gates + gate * width); };
    const Vec grad = get(hidden_grad) + get(data.outputs_grad + row * width), old = get(state);
    if (spec.is_lstm) {
      const Vec input_gate = saved(0), forget_gate = saved(1), cell_gate = saved(2),
                output_gate = saved(3);
      float* carried = data.first_grad.cell + sequence * width;
      const Vec tanh_cell = tanh(forget_gate * old + input_gate * cell_gate);
      const Vec cell_grad = get(carried) + grad * output_gate * (1.0F - tanh_cell * tanh_cell);
      put(inputs_grad, cell_grad * cell_gate * input_gate * (1.0F - input_gate));
      put(inputs_grad + width, cell_grad * old * forget_gate * (1.0F - forget_gate));
      put(inputs_grad + 2 * width, cell_grad * input_gate * (1.0F - cell_gate * cell_gate));
      put(inputs_grad + 3 * width, grad * tanh_cell * output_gate * (1.0F - output_gate));
      put(carried, cell_grad * forget_gate);
      put(hidden_grad, Vec{});
      return;
    }
    const Vec reset_gate = saved(0), update_gate = saved(1), new_gate = saved(2),
              from_hidden = saved(3);
    const Vec new_grad = grad * (1.0F - update_gate) * (1.0F - new_gate * new_gate);
    for (float* to : {inputs_grad, products_grad}) {
      put(to, new_grad * from_hidden * reset_gate * (1.0F - reset_gate));
      put(to + width, grad * (old - new_gate) * update_gate * (1.0F - update_gate));
    }
    put(inputs_grad + 2 * width, new_grad);
    put(products_grad + 2 * width, new_grad * reset_gate);
    put(hidden_grad, grad * update_gate);
  });
}

void recur_backward(const RecurrenceSpec& spec, const RecurrenceBackward& data,
                    ThreadPool& workers) {
  const Scratch::Frame frame(workers.scratch());
  const Timeline timeline(spec, data.running);
  const int64_t width = spec.width, depth = spec.gates() * width;
  const Panels weights(depth, width, workers.scratch());
  Panels::pack_all(
      {&weights, 1}, [&](int64_t /*index*/) { return StridedMatrix{data.weights, width, 1}; },
      workers);
  for_each_range(workers, spec.batch * width, 2, [&](int64_t first, int64_t last) {
    std::copy_n(data.last_grad.hidden + first, last - first, data.first_grad.hidden + first);
    if (spec.is_lstm)
      std::copy_n(data.last_grad.cell + first, last - first, data.first_grad.cell + first);
  });
  const int64_t* state_rows = spaced_rows(spec.batch, width, workers.scratch());
  const Sizes first_rows = timeline.first_rows();
  // One more round than there are turns takes each sequence's first row to its first state.
  timeline.for_each(
      spec.steps + 1, workers, [&](int64_t round, const Part& part, Scratch& scratch) {
        const int64_t turn = spec.steps - 1 - round, first = part.first_sequence;
        const int64_t last =
            std::min(part.last_sequence, turn < 0 ? spec.batch : timeline.running(turn));
        const int64_t count =
            (turn < 0 ? last : std::min(last, timeline.running(turn + 1))) - first;
        if (count > 0) {
          auto* later_rows = scratch.take<int64_t>(count);
          for (int64_t at = 0; at < count; ++at)
            later_rows[at] =
                depth * (turn < 0 ? first_rows[first + at] : timeline.row(turn + 1, first + at));
          weights.multiply(data.products_grad, {later_rows, state_rows + first, count, {}}, depth,
                           data.first_grad.hidden, part.first_unit, part.last_unit, true);
        }
        for (int64_t sequence = first; sequence < last && turn >= 0; ++sequence)
          step_backward(spec, data, part, timeline.row(turn, sequence), sequence);
      });
}

}  // namespace

void add_recurrence(Kernels& table) {
  table.recur = recur;
  table.recur_backward = recur_backward;
}

}  // namespace markstep::kernels
