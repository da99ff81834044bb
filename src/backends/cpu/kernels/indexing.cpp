#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

bool within(int64_t index, int64_t limit) { return index >= 0 && index < limit; }

void pick(Matrix size, const float* x, const int64_t* columns, float* picked) {
  for (int64_t row = 0; row < size.rows; ++row) {
    picked[row] = within(columns[row], size.columns) ? x[row * size.columns + columns[row]] : 0;
  }
}

void place(Matrix size, const float* values, const int64_t* columns, float* x,
           ThreadPool& workers) {
  for_each_range(workers, size.rows, size.columns, [&](int64_t first, int64_t last) {
    std::fill(x + first * size.columns, x + last * size.columns, 0.0F);
    for (int64_t row = first; row < last; ++row) {
      if (within(columns[row], size.columns)) x[row * size.columns + columns[row]] = values[row];
    }
  });
}

void take_rows(Matrix size, const float* table, int64_t count, const int64_t* rows, float* taken,
               ThreadPool& workers) {
  for_each_range(workers, count, size.columns, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      float* to = taken + at * size.columns;
      if (within(rows[at], size.rows)) {
        std::copy_n(table + rows[at] * size.columns, size.columns, to);
      } else {
        std::fill_n(to, size.columns, 0.0F);
      }
    }
  });
}

// Each task owns a range of the table and scans all indices, so sums keep their order.
void add_rows(Matrix size, const float* values, int64_t count, const int64_t* rows, float* table,
              ThreadPool& workers) {
  const int64_t work = size.columns * (1 + count / size.rows);
  for_each_range(workers, size.rows, work, [&](int64_t first, int64_t last) {
    std::fill(table + first * size.columns, table + last * size.columns, 0.0F);
    for (int64_t index = 0; index < count; ++index) {
      if (rows[index] < first || rows[index] >= last) continue;
      float* sums = table + rows[index] * size.columns;
      const float* from = values + index * size.columns;
      for_each_vector(size.columns, [&](int64_t at, int64_t lanes) MS_INLINE {
        store(sums + at, load(sums + at, lanes) + load(from + at, lanes), lanes);
      });
    }
  });
}

}  // namespace

void add_indexing(Kernels& table) {
  table.pick = pick;
  table.place = place;
  table.take_rows = take_rows;
  table.add_rows = add_rows;
}

}  // namespace markstep::kernels
