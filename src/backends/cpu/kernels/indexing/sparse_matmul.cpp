// Each task owns a range of the result's rows and takes their entries in order, so the sums are the
// same at any number of threads.
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <atomic>
#include <numeric>
#include <optional>
#include <span>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/indexing/selection.h"

namespace markstep::kernels {
namespace {

// Some entries, in order. Without a list, `first` and `last` count the entries themselves.
struct EntryRange {
  const int64_t* list;
  int64_t first, last;

  int64_t operator[](int64_t at) const { return list != nullptr ? list[at] : at; }
};

template <class T, class Sum>
void add_entries(const SparseMatmulSpec& spec, const SparseMatmulOperands& operands,
                 EntryRange entries) {
  const T* dense = reinterpret_cast<const T*>(operands.dense);
  const Sum* weights = reinterpret_cast<const Sum*>(operands.weights);
  Sum* result = reinterpret_cast<Sum*>(operands.result);
  const int64_t *rows = operands.rows, *columns = operands.columns, width = spec.width;
  const auto is_valid = [&](int64_t entry) {
    return rows[entry] >= 0 && rows[entry] < spec.result_rows && columns[entry] >= 0 &&
           columns[entry] < spec.dense_rows;
  };
  for (int64_t at = entries.first; at < entries.last; ++at) {
    const int64_t entry = entries[at],
                  ahead = entries[std::min(at + kSlicesAhead, entries.last - 1)];
    if (is_valid(ahead)) prefetch_slice(dense + columns[ahead] * width, width);
    if (!is_valid(entry)) continue;
    const Sum weight = weights != nullptr ? weights[entry] : 1;
    const T* __restrict terms = dense + columns[entry] * width;
    Sum* __restrict sums = result + rows[entry] * width;
    for (int64_t each = 0; each < width; ++each)
      sums[each] += weight * static_cast<Sum>(terms[each]);
  }
}

bool is_sorted(std::span<const int64_t> rows, ThreadPool& workers) {
  std::atomic<bool> has_descent = false;
  for_each_range(workers, std::ssize(rows), 1, [&](int64_t first, int64_t last) {
    if (!std::is_sorted(&rows[std::max<int64_t>(first - 1, 0)], rows.data() + last))
      has_descent = true;
  });
  return !has_descent;
}

// The entries, grouped by the task that owns their row. Each thread sorts one chunk of them by
// counting, so that no task has to look at another's entries.
class EntriesByOwner {
 public:
  EntriesByOwner(const SparseMatmulSpec& spec, const int64_t* rows, int64_t rows_each,
                 ThreadPool& workers)
      : owners_(ceil_div(spec.result_rows, rows_each)),
        chunks_(Partitioner{workers.count()}.busy_threads(Work::elements(4 * spec.entries))),
        list_(workers.scratch().take<int64_t>(spec.entries)),
        edges_(workers.scratch().take<int64_t>(chunks_ * (owners_ + 2))) {
    workers.run(chunks_, [&](int64_t chunk, Scratch& /*scratch*/) {
      const int64_t first = chunk * spec.entries / chunks_,
                    last = (chunk + 1) * spec.entries / chunks_;
      const auto for_each_entry = [&](auto body) {
        for (int64_t entry = first; entry < last; ++entry) {
          if (rows[entry] >= 0 && rows[entry] < spec.result_rows)
            body(entry, rows[entry] / rows_each);
        }
      };
      // Placing the entries moves each owner's start to its end, which is the next owner's start.
      int64_t* edges = edges_ + chunk * (owners_ + 2);
      std::fill_n(edges, owners_ + 2, 0);
      edges[0] = first;
      for_each_entry([&](int64_t /*entry*/, int64_t owner) { ++edges[owner + 2]; });
      std::partial_sum(edges, edges + owners_ + 2, edges);
      for_each_entry([&](int64_t entry, int64_t owner) { list_[edges[owner + 1]++] = entry; });
    });
  }

  int64_t chunks() const { return chunks_; }
  EntryRange of(int64_t owner, int64_t chunk) const {
    const int64_t* edge = edges_ + chunk * (owners_ + 2) + owner;
    return {list_, edge[0], edge[1]};
  }

 private:
  int64_t owners_, chunks_;
  int64_t *list_, *edges_;
};

void sparse_matmul(const SparseMatmulSpec& spec, const SparseMatmulOperands& operands,
                   ThreadPool& workers) {
  const auto add = spec.dtype == DType::kF32   ? add_entries<float, float>
                   : spec.dtype == DType::kF64 ? add_entries<double, double>
                   : spec.dtype == DType::kF16 ? add_entries<c10::Half, float>
                                               : add_entries<c10::BFloat16, float>;
  const Work work = Work::elements(spec.width * (spec.result_rows + spec.entries));
  const int64_t rows_each = ceil_div(spec.result_rows, Partitioner{workers.count()}.tasks(work));
  const int64_t owners = ceil_div(spec.result_rows, rows_each);
  const int64_t row_bytes = spec.width * size_of(opmath_dtype(spec.dtype));
  const std::span rows(operands.rows, spec.entries);
  const Scratch::Frame frame(workers.scratch());
  // An embedding bag's entries come sorted.
  std::optional<EntriesByOwner> grouped;
  if (owners > 1 && !is_sorted(rows, workers))
    grouped.emplace(spec, operands.rows, rows_each, workers);
  workers.run(owners, [&](int64_t owner, Scratch& /*scratch*/) {
    const int64_t first = owner * rows_each, last = std::min(first + rows_each, spec.result_rows);
    std::fill(operands.result + first * row_bytes, operands.result + last * row_bytes,
              std::byte{0});
    const auto start_of = [&](int64_t row) {
      return std::ranges::lower_bound(rows, row) - rows.begin();
    };
    if (owners == 1) return add(spec, operands, {nullptr, 0, spec.entries});
    if (!grouped) return add(spec, operands, {nullptr, start_of(first), start_of(last)});
    for (int64_t chunk = 0; chunk < grouped->chunks(); ++chunk)
      add(spec, operands, grouped->of(owner, chunk));
  });
}

}  // namespace

void add_sparse_matmul(Kernels& table) { table.sparse_matmul = sparse_matmul; }

}  // namespace markstep::kernels
