// `x[ids]` and `x[ids] = values`, with integer tensors, and the writes through a boolean mask.
#include "frontend/lowering/lowering.h"
#include "frontend/lowering/pointwise_strides.h"
#include "frontend/ops/checked_indices.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/ops/gather.h"
#include "ir/ops/scan.h"

namespace markstep::frontend {
namespace {

using IndexList = std::vector<std::optional<Tensor>>;

// `shape`, with `count` of its axes from `first` on replaced by `others`.
Dims with_axes_replaced(const Dims& shape, int64_t first, int64_t count, const Dims& others) {
  Dims result(shape.begin(), shape.begin() + first);
  result.append(others);
  result.append(shape.begin() + first + count, shape.end());
  return result;
}

// NumPy's advanced indexing. The indices broadcast to one shape. Its axes take the place of the
// indexed axes if those are adjacent, and otherwise come first. The tensor is given axes of size 1
// at that place, which turns the indexing into a plain gather or scatter.
class AdvancedIndex {
 public:
  // Nothing unless all indices are integers that suit `self`.
  static std::optional<AdvancedIndex> of(const Tensor& self, const IndexList& list) {
    AdvancedIndex index(self, list);
    if (std::ssize(list) > self.rank()) return std::nullopt;
    for (int64_t dim = 0; dim < std::ssize(list); ++dim) {
      if (!list[dim]) continue;
      if (!is_index_dtype(list[dim]->dtype()) || !broadcast_into(index.common_, list[dim]->shape()))
        return std::nullopt;
      index.dims_.push_back(dim);
    }
    if (index.dims_.empty()) return std::nullopt;
    if (index.dims_.back() - index.dims_[0] < index.dims_.rank()) index.place_ = index.dims_[0];
    return index;
  }

  Dims result_shape() const { return per_result_axis(self_.shape(), common_); }

  // Eager's TensorIterator orders the result's axes by the tensor's strides, then the indices'.
  Dims result_strides() const {
    std::vector<Dims> operands{per_result_axis(self_.strides(), Dims(common_.rank(), 0))};
    for (const int64_t dim : dims_) {
      const Tensor& index = *list_[dim];
      operands.push_back(
          per_result_axis(Dims(self_.rank(), 0),
                          broadcast_strides(index.shape(), index.strides(), common_.rank())));
    }
    return ordered_strides(result_shape(), operands);
  }

  Value read() const {
    const Value taken = gather(table(), axes(), checked("index", false));
    return reshape(broadcast(taken, per_table_axis(result_shape())), result_shape());
  }

  // `values` broadcast to the result's shape.
  Value written(Value values, Scatter::Mode mode) const {
    values = with_rank(values, result_shape().rank());
    return reshape(scatter({axes(), mode}, table(), checked("index_put", true),
                           reshape(values, per_table_axis(values.shape()))),
                   self_.shape());
  }

 private:
  AdvancedIndex(const Tensor& self, const IndexList& list) : self_(self), list_(list) {}

  // Merges a list for the tensor's axes with one for the indices' axes.
  Dims per_result_axis(Dims own, const Dims& common) const {
    for (int64_t each = dims_.rank() - 1; each >= 0; --each) own.erase(own.begin() + dims_[each]);
    return with_axes_replaced(own, place_, 0, common);
  }

  // Adds an axis of size 1 to a result's shape for each indexed axis.
  Dims per_table_axis(Dims shape) const {
    for (const int64_t axis : axes()) shape.insert(shape.begin() + axis, 1);
    return shape;
  }

  Value table() const {
    return reshape(self_.value(),
                   with_axes_replaced(self_.shape(), place_, 0, Dims(common_.rank(), 1)));
  }

  Dims axes() const {
    Dims axes = dims_;
    for (int64_t& axis : axes) axis += common_.rank();
    return axes;
  }

  // A scatter needs the repeats of an expanded index, since each has an update of its own.
  Values checked(std::string_view caller, bool keeps_repeats) const {
    Values indices;
    for (const int64_t dim : dims_) {
      Value index = checked_in_shape(*list_[dim], from_either_end(caller, dim, self_.shape()[dim]));
      if (keeps_repeats) index = broadcast(index, list_[dim]->shape());
      index = with_rank(index, common_.rank());
      indices.push_back(
          reshape(index, with_axes_replaced(Dims(self_.rank(), 1), place_, 0, index.shape())));
    }
    return indices;
  }

  const Tensor& self_;
  const IndexList& list_;
  Dims dims_;    // Those of the tensor that are indexed.
  Dims common_;  // The shape that the indices broadcast to.
  int64_t place_ = 0;
};

Outcome lower_index(Call& /*call*/, const Tensor& self, const IndexList& list) {
  const auto index = AdvancedIndex::of(self, list);
  return index ? give(Result{index->read(), index->result_strides()}) : kDecline;
}

// For each element of a mask, how many before it in row-major order are set, as a vector. `rule`
// checks how many are set in all.
Value ranks_in_mask(Value mask, const CheckIndices& rule) {
  const int64_t length = mask.type().numel();
  const Value counts = cumulative_sum(cast(reshape(mask, {length}), DType::kI64), 0);
  // This minimum changes no count. It makes them depend on the check.
  return minimum(counts, emit(rule, {narrow(counts, 0, length - 1, 1)})) - 1;
}

// `self[..., mask] = values`, where the mask is the only index. No value if they do not suit.
Value written_through_mask(const Tensor& self, const IndexList& list, Value values,
                           bool accumulates) {
  const auto is_given = [](const std::optional<Tensor>& index) { return index.has_value(); };
  if (std::ranges::count_if(list, is_given) != 1) return {};
  const int64_t first = std::ranges::find_if(list, is_given) - list.begin();
  const Tensor& mask = *list[first];
  const int64_t span = mask.rank(), rank = self.rank() - span + 1;
  if (mask.dtype() != DType::kBool || span == 0 || std::ssize(list) > rank ||
      values.rank() > rank ||
      with_axes_replaced(self.shape(), first, span, mask.shape()) != self.shape()) {
    return {};
  }
  values = with_rank(values, rank);
  const int64_t count = values.shape()[first];
  if (!broadcasts_to(values.shape(), with_axes_replaced(self.shape(), first, span, {count})))
    return {};
  if (count != 1) {
    const CheckIndices rule{
        "index_put: shape mismatch: the mask selects {} places, but the values are for another "
        "number",
        {},
        count + 1,
        count,
        count,
        ErrorKind::kRuntime};
    values = gather_slices(values, first, ranks_in_mask(mask.value(), rule));
  }
  values = reshape(values, with_axes_replaced(values.shape(), first, 1,
                                              count == 1 ? Dims(span, 1) : mask.shape()));
  const Value x = self.value();
  const Dims mask_shape = with_axes_replaced(Dims(self.rank(), 1), first, span, mask.shape());
  return where(reshape(mask.value(), mask_shape), accumulates ? x + values : values, x);
}

Outcome lower_index_put_(Call& call, const Tensor& self, const IndexList& list,
                         const TensorOrNumber& given, bool accumulates) {
  const auto overlaps = [&](const std::optional<Tensor>& other) {
    return other && self.may_overlap(*other);
  };
  if (!is_common_or_c32(self.dtype()) || !self.is_writable() || overlaps(given.tensor) ||
      std::ranges::any_of(list, overlaps) ||
      (given.tensor ? given.dtype() : given.number.tensor_dtype) != self.dtype()) {
    return kDecline;
  }
  const Value values =
      given.tensor ? given.tensor->value() : call.scalar(given.number, self.dtype());
  const auto index = AdvancedIndex::of(self, list);
  if (!index) {
    const Value written = written_through_mask(self, list, values, accumulates);
    return written ? give(self.write(written)) : kDecline;
  }
  if (!broadcasts_to(values.shape(), index->result_shape())) return kDecline;
  return give(self.write(index->written(values, accumulates ? Scatter::kAdd : Scatter::kSet)));
}

Outcome lower_masked_scatter_(Call& /*call*/, const Tensor& self, const Mask& mask,
                              const Tensor& source) {
  if (!is_common_dtype(self.dtype()) || source.dtype() != self.dtype() || !self.is_writable() ||
      !broadcasts_to(mask.shape(), self.shape()) || self.may_overlap(source) ||
      self.may_overlap(mask)) {
    return kDecline;
  }
  // Where the mask is the same along the last axes, whole rows move, and it is counted once a row.
  const Value flags = with_rank(unexpanded(mask), self.rank());
  const int64_t available = product(source.shape());
  Dims row_shape = self.shape();
  int64_t width = 1;
  for (int64_t axis = self.rank() - 1;
       axis >= 0 && flags.shape()[axis] == 1 && width * row_shape[axis] <= available; --axis) {
    width *= std::exchange(row_shape[axis], 1);
  }
  const int64_t rows = available / width;
  const CheckIndices rule{
      .caller = "masked_scatter: the source has fewer elements than the mask selects",
      .noun = {},
      .limit = rows + 1,
      .error = ErrorKind::kRuntime};
  const Value table =
      reshape(narrow(reshape(source.value(), {available}), 0, 0, rows * width), {rows, width});
  const Value values = gather_slices(table, 0, ranks_in_mask(broadcast(flags, row_shape), rule));
  return give(self.write(where(flags, reshape(values, self.shape()), self.value())));
}

}  // namespace

const Family kAdvancedIndexingFamily([](Lowerings& ops) {
  ops.add("index.Tensor", lower_index);
  ops.add("_index_put_impl_", lower_index_put_);
  ops.add("masked_scatter_", lower_masked_scatter_);
});

}  // namespace markstep::frontend
