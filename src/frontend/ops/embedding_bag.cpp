// An embedding bag reduces consecutive runs of a list of rows of a table. Each entry of the list
// gets its bag's number, and a sum is then a sparse matrix times the table.
#include <limits>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "ir/ops/gather.h"
#include "ir/ops/movement.h"
#include "ir/ops/reductions.h"

namespace markstep::frontend {
namespace {

// Numbered as `at::native::EmbeddingBagMode`.
enum BagMode : uint8_t { kBagSum, kBagMean, kBagMax };

using SampleWeights = std::optional<Tensor>;

bool is_index_vector(const Tensor& tensor) {
  return tensor.rank() == 1 && is_index_dtype(tensor.dtype());
}

bool is_float_matrix(const Tensor& tensor) {
  return tensor.rank() == 2 && is_floating(tensor.dtype());
}

bool suits_mode(int64_t mode, const SampleWeights& weights, const Tensor& indices, DType dtype) {
  if (!weights) return mode >= kBagSum && mode <= kBagMax;
  return mode == kBagSum && weights->dtype() == dtype && weights->shape() == indices.shape();
}

// The rows that the entries name, with -1 for the padding row.
Value bag_rows(const Tensor& indices, int64_t height, int64_t padding_row) {
  const Value rows = checked_indices(
      indices,
      {.caller = "embedding_bag", .noun = "index", .limit = height, .error = ErrorKind::kRuntime});
  return padding_row < 0 ? rows : where(equal(rows, static_cast<double>(padding_row)), -1, rows);
}

// The offsets, once they are known to start at 0 and never to fall or to pass `count`.
Value checked_offsets(const Tensor& given, int64_t count) {
  constexpr std::string_view kRule =
      "embedding_bag: the offsets must start at 0, never fall, and not pass the input's length";
  const Value offsets = cast(given.value(), DType::kI64);
  if (const std::span<const int64_t> known = given.known_integers(); !known.empty()) {
    MS_REQUIRE(known[0] == 0 && std::ranges::is_sorted(known) && known.back() <= count, kRule);
    return offsets;
  }
  const Value next = pad(offsets, constant_like(offsets, static_cast<double>(count)), {-1}, {1});
  const Value starts_late =
      both(equal(iota(offsets.graph(), given.shape(), 0), 0), not_equal(offsets, 0));
  return offsets + check_none(either(offsets > next, starts_late), kRule);
}

Value sparse_matmul(int64_t height, Value dense, Value rows, Value columns, Value weights) {
  Values inputs{dense, rows, columns};
  if (weights) inputs.push_back(cast(weights, opmath_dtype(dense.dtype())));
  return emit(dense.graph(), SparseMatmul{height}, inputs);
}

// For each bag and column, the entry with the largest value, or one past the last entry if the bag
// is empty. As in eager, the first of equals wins, and a NaN wins only as the bag's first entry.
Value largest_entries(Value values, Value bags, int64_t bag_count) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Value entries = iota(values.graph(), values.shape(), 0);
  const Value none = constant_like(entries, static_cast<double>(values.shape()[0]));
  const auto per_bag = [&](Value identity, Value each, Scatter::Mode mode) {
    return scatter_slices(broadcast(identity, {bag_count, each.shape()[1]}), 0, bags, each, mode);
  };
  const Value is_first =
      equal(gather_slices(per_bag(none, entries, Scatter::kMin), 0, bags), entries);
  const Value lowest = constant_like(values, -kInfinity);
  const Value keys = where(not_equal(values, values), where(is_first, kInfinity, lowest), values);
  const Value largest = gather_slices(per_bag(lowest, keys, Scatter::kMax), 0, bags);
  return per_bag(none, where(equal(keys, largest), entries, none), Scatter::kMin);
}

struct BagOptions {
  int64_t mode;
  bool includes_last_offset;
  int64_t padding_row;
  bool needs_gradient;
};

// The results after the first are for the backward op: each entry's bag, each bag's size, and the
// row of each maximum. Their shapes and values follow eager's CPU kernel, which leaves some unused.
Outcome reduce_bags(Call& call, const Tensor& table, const AnyTensor& indices,
                    const Tensor& offsets, const SampleWeights& weights,
                    const BagOptions& options) {
  const auto [mode, includes_last_offset, padding_row, needs_gradient] = options;
  if (!is_float_matrix(table) || !is_index_vector(indices) || !is_index_vector(offsets) ||
      !suits_mode(mode, weights, indices, table.dtype())) {
    return kDecline;
  }
  const int64_t count = indices.shape()[0], width = table.shape()[1];
  const int64_t bag_count = offsets.shape()[0] - (includes_last_offset ? 1 : 0);
  if (bag_count == 0) return kDecline;
  const DType dtype = table.dtype();
  const DType index_dtype = indices.dtype() == offsets.dtype() ? indices.dtype() : DType::kI64;
  const auto zeros = [&](const Dims& shape) {
    return broadcast(constant(call.graph(), index_dtype, 0), shape);
  };
  const auto results = [&](Value output, Value bags, Value sizes, Value maxima = {}) {
    if (mode == kBagSum) sizes = zeros({needs_gradient ? bag_count : offsets.shape()[0]});
    return give(contiguous(cast(output, dtype)), contiguous(cast(bags, index_dtype)),
                contiguous(cast(sizes, index_dtype)),
                contiguous(cast(maxima ? maxima : sizes, index_dtype)));
  };

  const Value all_starts = checked_offsets(offsets, count);
  if (count == 0) {
    const Value nothing = broadcast(narrow(all_starts, 0, 0, 1), {bag_count, width});
    return results(nothing, zeros({0}), zeros({bag_count}), mode == kBagMax ? nothing : Value());
  }
  const Value rows = bag_rows(indices, table.shape()[0], padding_row);
  const Value bags = run_numbers(narrow(all_starts, 0, 0, bag_count), count);
  const Value unpadded = padding_row < 0 ? bags : where(rows < 0, -1, bags);
  const Value sizes = histogram(unpadded, bag_count);
  if (mode == kBagMax) {
    const Value values = gather_slices(table.value(), 0, rows);
    const Value chosen = largest_entries(values, unpadded, bag_count);
    return results(gather(values, 0, chosen), bags, sizes,
                   gather(along_axis(rows, 0, 2), 0, chosen));
  }

  // Only eager's fast path leaves out the entries past a last offset, and it stores no bag numbers.
  const bool is_fast_path = dtype != DType::kF64 && table.strides()[1] == 1 && padding_row < 0 &&
                            (!weights || weights->strides()[0] == 1);
  const Value summed = is_fast_path && includes_last_offset ? run_numbers(all_starts, count) : bags;
  Value output =
      sparse_matmul(bag_count, table.value(), summed, rows, weights ? weights->value() : Value());
  if (mode == kBagMean)
    output = cast(output, dtype) / cast(along_axis(at_least(sizes, 1), 0, 2), dtype);
  return results(output, mode == kBagSum && is_fast_path ? zeros({0}) : bags, sizes);
}

template <bool kNeedsGradient>
Outcome lower_embedding_bag(Call& call, const Tensor& table, const AnyTensor& indices,
                            const Tensor& offsets, Unused /*scales_by_frequency*/, int64_t mode,
                            Unused /*sparse*/, const SampleWeights& weights,
                            bool includes_last_offset, int64_t padding_row) {
  return reduce_bags(call, table, indices, offsets, weights,
                     {mode, includes_last_offset, padding_row, kNeedsGradient});
}

// Each entry's bag, from the forward op if that stored it. No value if the arguments disagree.
Value stored_bags(const Tensor& indices, const Tensor& offsets, const AnyTensor& bags) {
  if (!is_index_vector(indices) || !is_index_vector(offsets) || !is_index_vector(bags)) return {};
  if (bags.is_empty()) return run_numbers(cast(offsets.value(), DType::kI64), indices.shape()[0]);
  return bags.shape() == indices.shape() ? cast(bags.value(), DType::kI64) : Value();
}

Outcome lower_embedding_bag_backward(Call& call, const Tensor& gradient, const AnyTensor& indices,
                                     const Tensor& offsets, const AnyTensor& entry_bags,
                                     const Tensor& bag_sizes, const Tensor& maxima, int64_t height,
                                     bool scales_by_frequency, int64_t mode, bool is_sparse,
                                     const SampleWeights& weights, int64_t padding_row) {
  const DType dtype = gradient.dtype(), wide = opmath_dtype(dtype);
  if (is_sparse || height <= 0 || !is_float_matrix(gradient) || !is_index_vector(bag_sizes) ||
      !suits_mode(mode, weights, indices, dtype) ||
      (mode != kBagSum && bag_sizes.shape()[0] != gradient.shape()[0])) {
    return kDecline;
  }
  const Value zeros = broadcast(constant(call.graph(), dtype, 0), {height, gradient.shape()[1]});
  if (indices.is_empty()) return give(contiguous(zeros));
  const Value bags = stored_bags(indices, offsets, entry_bags), sizes = bag_sizes.value();
  if (!bags) return kDecline;
  if (mode == kBagMax) {
    if (maxima.shape() != gradient.shape() || !is_index_dtype(maxima.dtype())) return kDecline;
    const Value rows = where(along_axis(sizes, 0, 2) > 0, cast(maxima.value(), DType::kI64), -1);
    return give(contiguous(scatter(zeros, 0, rows, gradient.value(), Scatter::kAdd)));
  }
  const Value rows = bag_rows(indices, height, padding_row);
  Value scales = weights ? cast(weights->value(), wide) : Value();
  const auto divide_by = [&](Value counts) {
    scales = (scales ? Term(scales) : Term(1)) / cast(at_least(counts, 1), wide);
  };
  if (scales_by_frequency) divide_by(occurrences(rows, height));
  if (mode == kBagMean) divide_by(gather(sizes, 0, bags));
  return give(contiguous(cast(sparse_matmul(height, gradient.value(), rows, bags, scales), dtype)));
}

Outcome lower_sample_weights_backward(Call& /*call*/, const Tensor& gradient, const Tensor& table,
                                      const Tensor& indices, const Tensor& offsets,
                                      const AnyTensor& entry_bags, int64_t mode,
                                      int64_t padding_row) {
  const Value bags = stored_bags(indices, offsets, entry_bags);
  if (!bags || mode != kBagSum || !is_float_matrix(gradient) || table.rank() != 2 ||
      table.dtype() != gradient.dtype() || table.shape()[1] != gradient.shape()[1]) {
    return kDecline;
  }
  const Value rows = bag_rows(indices, table.shape()[0], padding_row);
  const auto wide_rows = [](const Tensor& matrix, Value chosen) {
    return cast(gather_slices(matrix.value(), 0, chosen), opmath_dtype(matrix.dtype()));
  };
  const Value dots =
      sum(wide_rows(gradient, where(rows < 0, -1, bags)) * wide_rows(table, rows), {1});
  return give(contiguous(cast(reshape(dots, indices.shape()), table.dtype())));
}

}  // namespace

const Family kEmbeddingBagFamily([](Lowerings& ops) {
  ops.add("_embedding_bag", lower_embedding_bag<true>);
  ops.add("_embedding_bag_forward_only", lower_embedding_bag<false>);
  ops.add("_embedding_bag_backward", lower_embedding_bag_backward);
  ops.add("_embedding_bag_per_sample_weights_backward", lower_sample_weights_backward);
});

}  // namespace markstep::frontend
