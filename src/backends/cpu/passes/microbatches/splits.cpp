#include "backends/cpu/passes/microbatches/splits.h"

#include "backends/cpu/ops/linear.h"
#include "backends/cpu/ops/output_layer.h"
#include "ir/composites/attention.h"
#include "ir/ops/gather.h"
#include "ir/ops/movement.h"
#include "ir/ops/reductions.h"
#include "ir/patterns.h"

namespace markstep::cpu {
namespace {

class SplitFinder {
 public:
  SplitFinder(const Graph& graph, NodeId node, int64_t parts)
      : graph_(graph), node_(node), op_(graph.op(node)), parts_(parts) {}

  c10::SmallVector<Split, 4> find() {
    if (op_.is(kSource) || op_.is(kFallible)) return {};
    if (LinearOperands::are_of(graph_, node_)) {
      add_linear();
    } else if (op_.as<OutputLayer>() != nullptr) {
      add_output_layer();
    } else if (const auto* attention = op_.as<Attention>()) {
      add_attention(*attention);
    } else if (const auto* grads = op_.as<AttentionGrads>()) {
      add_attention(*grads);
    } else {
      for (int64_t axis = 0; axis < result().rank(); ++axis) add_along(axis);
    }
    return std::move(found_);
  }

 private:
  size_t input_count() const { return graph_.inputs(node_).size(); }
  size_t result_count() const { return graph_.results(node_).last - graph_.result(node_); }
  const Dims& input(size_t index) const { return graph_.type(graph_.inputs(node_)[index]).shape; }
  const Dims& result() const { return graph_.type(graph_.result(node_)).shape; }

  // `axis_of` gives the axis of each input.
  void add(const Dims& results, const auto& axis_of) {
    Split split{{}, results};
    const auto divides = [&](const Dims& shape, int64_t axis) {
      return axis < 0 || (shape[axis] != 0 && shape[axis] % parts_ == 0);
    };
    for (size_t index = 0; index < input_count(); ++index) {
      split.inputs.push_back(axis_of(index));
      if (!divides(input(index), split.inputs.back())) return;
    }
    if (divides(result(), results[0])) found_.push_back(std::move(split));
  }

  void add_of_first_input(int64_t result_axis, int64_t input_axis) {
    add({result_axis}, [&](size_t index) { return index == 0 ? input_axis : Split::kWhole; });
  }

  // The axis of an input that broadcasts to this axis of the result.
  int64_t aligned(size_t index, int64_t result_axis) const {
    const int64_t axis = result_axis - (result().rank() - input(index).rank());
    return axis >= 0 && input(index)[axis] != 1 ? axis : Split::kWhole;
  }

  void add_along(int64_t axis) {
    const auto add_aligned = [&] {
      add({axis}, [&](size_t index) { return aligned(index, axis); });
    };
    const auto has = [&](const Dims& axes) { return std::ranges::count(axes, axis) != 0; };
    const auto spans_axis = [&](const Slice& slice) { return slice.shape[axis] == input(0)[axis]; };
    if (op_.is(kElementwise) || is_any_of<Broadcast, Rematerialize>(op_)) {
      add_aligned();
    } else if (op_.as<Reshape>() != nullptr) {
      add_reshape(axis);
    } else if (const auto* permute = op_.as<Permute>()) {
      add_of_first_input(axis, permute->order[axis]);
    } else if (const auto* slice = op_.as<Slice>()) {
      if (spans_axis(*slice)) add_aligned();
    } else if (const auto* update = op_.as<Update<Slice>>()) {
      if (spans_axis(update->part)) add_aligned();
    } else if (const auto* concat = op_.as<Concat>()) {
      if (concat->axis != axis) add_aligned();
    } else if (const auto* pad = op_.as<Pad>()) {
      if (pad->before[axis] == 0 && pad->after[axis] == 0) add_aligned();
    } else if (const auto* gather = op_.as<Gather>()) {
      add({axis}, [&](size_t index) {
        return index == 0 && has(gather->axes) ? Split::kWhole : aligned(index, axis);
      });
    } else if (const auto* sum = op_.as<Sum>()) {
      add_of_first_input(has(sum->axes) ? Split::kSummed : axis, axis);
    } else if (op_.is(kReduction)) {
      add(Dims(result_count(), axis), [&](size_t /*index*/) { return axis; });
    } else if (op_.as<Matmul>() != nullptr) {
      if (result().rank() == 3 && axis == 0) add_aligned();
    }
  }

  // Both axes must start at the same place in the flattened value.
  void add_reshape(int64_t axis) {
    const int64_t elements = elements_after(result(), axis - 1);
    for (int64_t from = 0; from < input(0).rank(); ++from) {
      if (elements_after(input(0), from - 1) == elements) add_of_first_input(axis, from);
    }
  }

  // By rows, or by depth as in a weight's gradient.
  void add_linear() {
    const auto* given = op_.as<Linear>();
    const Linear how = given != nullptr ? *given : Linear{DType::kF32, input_count() > 2};
    add({0}, [&](size_t index) {
      const bool has_rows = index == 0 ||
                            (how.has_wanted_rows && index == how.wanted_rows_input()) ||
                            (how.has_thin_product && index == how.thin_input());
      return has_rows ? 0 : Split::kWhole;
    });
    if (input_count() == 2) add({Split::kSummed}, [](size_t index) { return index == 0 ? 1 : 0; });
  }

  void add_output_layer() {
    const OutputLayer& layer = *op_.as<OutputLayer>();
    Dims results(result_count(), Split::kSummed);
    results[OutputLayer::kLogProbabilities] = 0;
    if (layer.has_x_grad) results[OutputLayer::kXGrad] = 0;
    add(results, [&](size_t index) {
      const bool is_bias = layer.has_bias && index + 1 == input_count();
      return index == OutputLayer::kWeight || is_bias ? Split::kWhole : 0;
    });
  }

  // Dropout's draws depend on a sample's place in the batch.
  void add_attention(const AttentionOptions& how) {
    if (how.has_dropout) return;
    add(Dims(result_count(), 0),
        [&](size_t index) { return input(index).rank() == 0 ? Split::kWhole : 0; });
  }

  const Graph& graph_;
  NodeId node_;
  const Op& op_;
  int64_t parts_;
  c10::SmallVector<Split, 4> found_;
};

// Some ops state sizes, which shrink with their operands.
Op op_for_part(const Op& op, int64_t axis, int64_t parts, const Values& inputs) {
  const auto shrunk = [&](auto view) {
    view.shape[axis] /= parts;
    return view;
  };
  if (const auto* reshape = op.as<Reshape>()) return shrunk(*reshape);
  if (const auto* broadcast = op.as<Broadcast>()) return shrunk(*broadcast);
  if (const auto* slice = op.as<Slice>()) return shrunk(*slice);
  if (const auto* update = op.as<Update<Slice>>()) return Update<Slice>{shrunk(update->part)};
  if (const auto* layer = op.as<OutputLayer>()) {
    OutputLayer part = *layer;
    part.chunk_rows = std::min(part.chunk_rows, inputs[OutputLayer::kX].shape()[0]);
    return part;
  }
  return op;
}

}  // namespace

c10::SmallVector<Split, 4> splits_of(const Graph& graph, NodeId node, int64_t parts) {
  return SplitFinder(graph, node, parts).find();
}

Values emit_part(const Graph& graph, NodeId node, const Split& split, int64_t parts,
                 Values inputs) {
  const Op& op = graph.op(node);
  const DType dtype = graph.type(graph.result(node)).dtype;
  if (split.results[0] == Split::kSummed && is_16_bit_float(dtype)) {
    if (op.as<Sum>() == nullptr) return emit_all(Linear{DType::kF32}, inputs);
    inputs[0] = cast(inputs[0], DType::kF32);
  }
  return emit_all(op_for_part(op, split.results[0], parts, inputs), inputs);
}

}  // namespace markstep::cpu
