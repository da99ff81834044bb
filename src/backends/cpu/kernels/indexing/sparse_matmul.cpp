// Each task owns a range of the result's rows and takes their entries in order, so the sums are the
// same at any number of threads.
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

template <class T, class Sum>
void multiply_rows(const SparseMatmulSpec& spec, const SparseMatmulOperands& operands,
                   bool is_sorted, int64_t first, int64_t last) {
  // The dense rows lie at random places, which the hardware's prefetcher cannot foresee.
  constexpr int64_t kPrefetchDistance = 8, kLineElements = kAlignment / sizeof(T);
  constexpr int64_t kMostPrefetched = 8 * kLineElements;
  const T* dense = reinterpret_cast<const T*>(operands.dense);
  const Sum* weights = reinterpret_cast<const Sum*>(operands.weights);
  Sum* result = reinterpret_cast<Sum*>(operands.result);
  const int64_t *rows = operands.rows, *columns = operands.columns, width = spec.width;
  const auto is_own = [&](int64_t entry) {
    return rows[entry] >= first && rows[entry] < last && columns[entry] >= 0 &&
           columns[entry] < spec.dense_rows;
  };
  const auto first_entry_of = [&](int64_t row) {
    return std::lower_bound(rows, rows + spec.entries, row) - rows;
  };

  std::fill(result + first * width, result + last * width, Sum{0});
  const int64_t end = is_sorted ? first_entry_of(last) : spec.entries;
  for (int64_t entry = is_sorted ? first_entry_of(first) : 0; entry < end; ++entry) {
    if (const int64_t ahead = entry + kPrefetchDistance; ahead < end && is_own(ahead)) {
      for (int64_t at = 0; at < std::min(width, kMostPrefetched); at += kLineElements)
        __builtin_prefetch(dense + columns[ahead] * width + at);
    }
    if (!is_own(entry)) continue;
    const Sum weight = weights != nullptr ? weights[entry] : 1;
    const T* __restrict terms = dense + columns[entry] * width;
    Sum* __restrict sums = result + rows[entry] * width;
    for (int64_t at = 0; at < width; ++at) sums[at] += weight * static_cast<Sum>(terms[at]);
  }
}

void sparse_matmul(const SparseMatmulSpec& spec, const SparseMatmulOperands& operands,
                   ThreadPool& workers) {
  const auto run = spec.dtype == DType::kF32   ? multiply_rows<float, float>
                   : spec.dtype == DType::kF64 ? multiply_rows<double, double>
                   : spec.dtype == DType::kF16 ? multiply_rows<c10::Half, float>
                                               : multiply_rows<c10::BFloat16, float>;
  // An embedding bag's entries are sorted, so its tasks need not look at each other's.
  const bool is_sorted = std::is_sorted(operands.rows, operands.rows + spec.entries);
  const int64_t row_work = spec.width * (1 + spec.entries / spec.result_rows);
  for_each_range(workers, spec.result_rows, row_work,
                 [&](int64_t first, int64_t last) { run(spec, operands, is_sorted, first, last); });
}

}  // namespace

void add_sparse_matmul(Kernels& table) { table.sparse_matmul = sparse_matmul; }

}  // namespace markstep::kernels
