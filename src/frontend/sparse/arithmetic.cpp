// The sparse ops that training needs. Each costs only as much as the entries that it touches.
#include <ATen/ops/_embedding_bag_sparse_backward.h>
#include <ATen/ops/cat.h>

#include "frontend/fallback/fallback.h"
#include "frontend/lowering/lowering.h"
#include "frontend/sparse/entries.h"
#include "frontend/sparse/sparse.h"
#include "ir/ops/views.h"

namespace markstep::frontend::sparse {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;
using Recorded = std::optional<at::Tensor>;

thread_local bool pads_when_coalescing = false;

// Gives no results if the lowering declines.
template <class Lower>
std::vector<at::Tensor> try_record(Lower lower, Stack arguments) {
  std::vector<at::Tensor> results;
  if (!Call::run(lowering_of(lower), arguments, arguments.size())) return results;
  for (c10::IValue& result : arguments) results.push_back(std::move(result).toTensor());
  return results;
}

template <class Lower>
Recorded try_record_one(Lower lower, Stack arguments) {
  std::vector<at::Tensor> results = try_record(lower, std::move(arguments));
  return results.empty() ? Recorded() : std::move(results[0]);
}

bool is_dense(const at::Tensor& tensor) { return tensor.layout() == c10::kStrided; }

bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.dtype() == b.dtype();
}

at::Tensor with_values(const at::Tensor& tensor, const at::Tensor& values) {
  const auto [starts, indices, old_values] = parts_of(tensor);
  return from_parts({starts.defined() ? starts.clone() : starts, indices.clone(), values},
                    tensor.layout(), tensor.sizes(), has_merged_entries(tensor));
}

// Gives `out` the entries of `result`, and returns it.
at::Tensor written_to(const at::Tensor& out, const at::Tensor& result) {
  take_parts(out, result);
  return out;
}

Recorded coalesce(Arguments in) {
  const at::Tensor& self = in[0].toTensor();
  const Parts parts = parts_of(self);
  const auto merged = try_record(merge_entries, {parts.indices, parts.values, self.sizes()});
  if (merged.empty()) return std::nullopt;
  if (pads_when_coalescing)
    return from_parts({{}, merged[0], merged[1]}, c10::kSparse, self.sizes(), true);
  const auto count = merged[2].item<int64_t>();
  const auto leading = [&](const at::Tensor& part, int64_t axis) {
    return part.narrow(axis, 0, count).clone(c10::MemoryFormat::Contiguous);
  };
  return from_parts({{}, leading(merged[0], 1), leading(merged[1], 0)}, c10::kSparse, self.sizes(),
                    true);
}

Recorded add_to_dense(const at::Tensor& dense, const at::Tensor& other, const c10::Scalar& alpha,
                      const at::Tensor& out) {
  const Parts parts = parts_of(other);
  if (out.is_same(dense))
    return try_record_one(add_entries, {out, parts.indices, parts.values, alpha});
  const Recorded sum =
      try_record_one(add_entries, {dense.clone(), parts.indices, parts.values, alpha});
  if (!sum) return std::nullopt;
  return out.resize_(dense.sizes()).copy_(*sum);
}

at::Tensor sum_of_sparse(const at::Tensor& a, const at::Tensor& b, const c10::Scalar& alpha) {
  const Parts first = parts_of(a), second = parts_of(b);
  const at::Tensor scaled = alpha.equal(1) ? second.values : second.values.mul(alpha);
  const at::Tensor joined =
      from_parts({{}, at::cat({first.indices, second.indices}, 1), at::cat({first.values, scaled})},
                 c10::kSparse, a.sizes());
  // A sum that is kept from step to step, such as a momentum, must not grow for ever.
  constexpr int64_t kMostTerms = 16;
  const bool is_crowded =
      a._nnz() > std::max(kMostTerms * b._nnz(), product(a.sizes().slice(0, a.sparse_dim())));
  return is_crowded || (a.is_coalesced() && b.is_coalesced()) ? joined.coalesce() : joined;
}

// (self, other, alpha, out)
Recorded add_out(Arguments in) {
  const at::Tensor &self = in[0].toTensor(), &other = in[1].toTensor(), &out = in[3].toTensor();
  if (!other.is_sparse() || !are_alike(self, other) || out.dtype() != self.dtype() ||
      out.layout() != self.layout()) {
    return std::nullopt;
  }
  const c10::Scalar alpha = in[2].toScalar();
  if (is_dense(self)) return add_to_dense(self, other, alpha, out);
  if (!self.is_sparse() || self.sparse_dim() != other.sparse_dim() || self._nnz() == 0 ||
      other._nnz() == 0 || !self.is_floating_point() || alpha.isComplex()) {
    // A gradient that was zeroed has no entries.
    const bool is_first_term = self.is_sparse() && self._nnz() == 0 && alpha.equal(1);
    return is_first_term ? Recorded(written_to(out, other.clone())) : std::nullopt;
  }
  return written_to(out, sum_of_sparse(self, other, alpha));
}

// (self, other, out), where one is a number.
Recorded mul_out(Arguments in) {
  const bool is_sparse_first = in[0].toTensor().is_sparse();
  const at::Tensor &self = in[is_sparse_first ? 0 : 1].toTensor(),
                   &factor = in[is_sparse_first ? 1 : 0].toTensor(), &out = in[2].toTensor();
  if (!self.is_sparse() || !is_dense(factor) || factor.dim() != 0 || !out.is_sparse() ||
      out.dtype() != self.dtype() || !self.is_floating_point() || factor.is_complex()) {
    return std::nullopt;
  }
  const at::Tensor values = parts_of(self).values;
  if (!out.is_same(self)) return written_to(out, with_values(self, values.mul(factor)));
  values.mul_(factor);
  return out;
}

Recorded sparse_mask(Arguments in) {
  const at::Tensor &self = in[0].toTensor(), &mask = in[1].toTensor();
  if (!is_dense(self) || !mask.is_sparse() || self.sizes() != mask.sizes()) return std::nullopt;
  const Recorded values = try_record_one(select_entries, {self, parts_of(mask).indices});
  return values ? Recorded(with_values(mask, *values)) : std::nullopt;
}

// A sparse matrix times a dense one.
Recorded product_of(const at::Tensor& matrix, const at::Tensor& dense) {
  const c10::Layout layout = matrix.layout();
  const bool is_by_columns = layout == c10::kSparseCsc;
  if ((layout != c10::kSparse && layout != c10::kSparseCsr && !is_by_columns) || !is_dense(dense) ||
      matrix.dim() != 2 || dense.dim() != 2 || matrix.size(1) != dense.size(0)) {
    return std::nullopt;
  }
  const auto [starts, indices, values] = parts_of(matrix);
  if (values.dim() != 1 || values.numel() == 0) return std::nullopt;
  const Recorded outer =
      starts.defined() ? try_record_one(runs_of_entries, {starts, values.numel()}) : indices[0];
  if (!outer) return std::nullopt;
  const at::Tensor inner = starts.defined() ? indices : indices[1];
  return try_record_one(multiply_entries,
                        {is_by_columns ? inner : *outer, is_by_columns ? *outer : inner, values,
                         dense, matrix.size(0)});
}

Recorded mm(Arguments in) { return product_of(in[0].toTensor(), in[1].toTensor()); }

// (addend, matrix, dense, beta, alpha)
Recorded addmm(Arguments in) {
  const at::Tensor &addend = in[0].toTensor(), &matrix = in[1].toTensor(),
                   &dense = in[2].toTensor();
  const c10::Scalar beta = in[3].toScalar(), alpha = in[4].toScalar();
  if (!is_dense(addend) || addend.dtype() != dense.dtype() || beta.isComplex() ||
      alpha.isComplex() || matrix.dim() != 2 || dense.dim() != 2 ||
      !broadcasts_to(Dims(addend.sizes()), {matrix.size(0), dense.size(1)})) {
    return std::nullopt;
  }
  Recorded result = product_of(matrix, dense);
  if (result && !alpha.equal(1)) result->mul_(alpha);
  if (result && !beta.equal(0)) result->add_(addend, beta);
  return result;
}

// (self, dtype, layout, device, ...)
Recorded to_copy(Arguments in) {
  const at::Tensor& self = in[0].toTensor();
  const auto format = in[6].toOptional<c10::MemoryFormat>();
  if (in[2].toOptional<c10::Layout>().value_or(self.layout()) != self.layout() ||
      format.value_or(c10::MemoryFormat::Preserve) != c10::MemoryFormat::Preserve) {
    return std::nullopt;
  }
  return copy_to(self, in[3].toOptional<c10::Device>().value_or(self.device()),
                 in[1].toOptional<c10::ScalarType>().value_or(self.scalar_type()));
}

}  // namespace

Recorder recorder_of(std::string_view op) {
  constexpr std::pair<std::string_view, Recorder> kRecorders[] = {
      {"_coalesce", coalesce},      {"add.out", add_out}, {"mul.out", mul_out},
      {"sparse_mask", sparse_mask}, {"mm", mm},           {"addmm", addmm},
      {"_to_copy", to_copy}};
  for (const auto& [name, recorder] : kRecorders) {
    if (name == op) return recorder;
  }
  return nullptr;
}

void run_bag_backward(const c10::OperatorHandle& op, Stack* stack) {
  constexpr size_t kArity = 12;
  const Arguments in = torch::jit::last(*stack, kArity);
  const at::Tensor &indices = in[1].toTensor(), &offsets = in[2].toTensor();
  Recorded bags = in[3].toTensor();
  // The forward op stores no bag numbers on its fast path.
  if (in[9].toBool() && bags->numel() == 0 && indices.numel() != 0)
    bags = try_record_one(runs_of_entries, {offsets, indices.numel()});
  if (!in[9].toBool() || !bags) return run_on_aten(op, stack);
  at::Tensor gradient = at::_embedding_bag_sparse_backward(
      in[0].toTensor(), indices, offsets, *bags, in[4].toTensor(), in[6].toInt(), in[7].toBool(),
      in[8].toInt(), in[10].toOptional<at::Tensor>(), in[11].toInt());
  torch::jit::drop(*stack, kArity);
  stack->emplace_back(std::move(gradient));
}

bool pad_when_coalescing(bool pads) { return std::exchange(pads_when_coalescing, pads); }

}  // namespace markstep::frontend::sparse
