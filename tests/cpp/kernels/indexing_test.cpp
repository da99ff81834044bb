#include <algorithm>
#include <array>

#include "kernels/fixture.h"

namespace markstep::test {
namespace {

class Indexing : public KernelTest {
 protected:
  // A table [batch,height,width], and indices [batch,count] or [batch,count,width] of its rows.
  struct Problem {
    int64_t batch, height, count, width;
    bool indexes_elements;

    int64_t table_size() const { return batch * height * width; }
    int64_t value_count() const { return batch * count * width; }

    kernels::SelectionSpec spec() const {
      kernels::SelectionSpec spec{DType::kF32, table_size()};
      spec.shape = {batch, count, width};
      spec.table_strides = {height * width, 0, 1};
      spec.value_strides = {count * width, width, 1};
      spec.indices = {{height, width, spec.value_strides}};
      if (indexes_elements) return spec;
      spec.slice.length = width;
      for (auto* list : {&spec.shape, &spec.table_strides, &spec.value_strides}) list->pop_back();
      spec.indices[0].strides = {count, 1};
      return spec;
    }

    // The element of the table that a value is paired with, or -1.
    int64_t place_of(int64_t value, const std::vector<int64_t>& indices) const {
      const int64_t row = indices[indexes_elements ? value : value / width];
      if (row < 0 || row >= height) return -1;
      return (value / (count * width) * height + row) * width + value % width;
    }
  };

  // Between them, they are split among threads in every way.
  static constexpr std::array<Problem, 7> kProblems = {{{1, 3, 5, 1, false},
                                                        {1, 7, 900, 37, false},
                                                        {1, 5, 9000, 3, false},
                                                        {1, 2, 2, 20011, false},
                                                        {7, 5, 300, 19, false},
                                                        {1, 9, 700, 50, true},
                                                        {5, 9, 700, 11, true}}};

  // Some are just out of range, and some are as wild as the memory of a failed step.
  std::vector<int64_t> random_indices(int64_t count, int64_t limit) {
    std::vector<int64_t> indices(count);
    for (int64_t& index : indices) {
      const int64_t kind = between(0, 30);
      index = kind == 0 ? INT64_MIN : kind == 1 ? INT64_MAX : between(-1, limit);
    }
    return indices;
  }
};

TEST_P(Indexing, GatherGivesZerosOutOfRange) {
  for (const Problem& problem : kProblems) {
    Floats table = random_floats(problem.table_size()), got = unwritten(problem.value_count());
    std::vector<int64_t> indices = random_indices(problem.value_count(), problem.height);
    Floats want(got.size());
    for (int64_t at = 0; at < problem.value_count(); ++at) {
      if (const int64_t place = problem.place_of(at, indices); place >= 0) want[at] = table[place];
    }
    std::byte* const index_data = bytes(indices);
    kernels.gather(problem.spec(), {bytes(table), &index_data, bytes(got)}, workers);
    ASSERT_EQ(got, want);
  }
}

TEST_P(Indexing, ScatterGivesTheBitsOfASerialLoop) {
  for (const Problem& problem : kProblems) {
    for (const kernels::Merge merge : {kernels::Merge::kSet, kernels::Merge::kAdd}) {
      Floats got = random_floats(problem.table_size()), want = got;
      Floats values = random_floats(problem.value_count());
      std::vector<int64_t> indices = random_indices(problem.value_count(), problem.height);
      for (int64_t at = 0; at < problem.value_count(); ++at) {
        if (const int64_t place = problem.place_of(at, indices); place >= 0)
          want[place] = merge == kernels::Merge::kSet ? values[at] : want[place] + values[at];
      }
      std::byte* const index_data = bytes(indices);
      kernels.scatter({problem.spec(), merge}, {bytes(got), &index_data, bytes(values)}, workers);
      ASSERT_EQ(got, want);
    }
  }
}

TEST_P(Indexing, SparseMatmulSkipsEntriesOutOfRange) {
  constexpr int64_t kEntries = 1500, kResultRows = 40, kDenseRows = 13;
  for (const int64_t width : {1, 7, 16, 45}) {
    std::vector<int64_t> rows = random_indices(kEntries, kResultRows);
    const std::vector<int64_t> columns = random_indices(kEntries, kDenseRows);
    for (const bool is_sorted : {false, true}) {
      if (is_sorted) std::ranges::sort(rows);
      Floats dense = random_floats(kDenseRows * width), weights = random_floats(kEntries);
      Doubles want(kResultRows * width);
      for (int64_t entry = 0; entry < kEntries; ++entry) {
        const int64_t row = rows[entry], column = columns[entry];
        if (row < 0 || row >= kResultRows || column < 0 || column >= kDenseRows) continue;
        for (int64_t at = 0; at < width; ++at)
          want[row * width + at] += weights[entry] * dense[column * width + at];
      }
      Floats got = unwritten(kResultRows * width);
      kernels.sparse_matmul({DType::kF32, kEntries, kResultRows, kDenseRows, width},
                            {bytes(dense), rows.data(), columns.data(), bytes(weights), bytes(got)},
                            workers);
      ASSERT_TRUE(is_close(got, want));
    }
  }
}

TEST_P(Indexing, SampledMatmulGivesZeroForRowsOutOfRange) {
  constexpr int64_t kEntries = 900, kHeight = 17, kHeads = 3;
  for (const int64_t length : {1, 7, 16, 45}) {
    const int64_t width = kHeads * length;
    const std::vector<int64_t> rows = random_indices(kEntries, kHeight),
                               columns = random_indices(kEntries, kHeight);
    const Floats left = random_floats(kHeight * width), right = random_floats(kHeight * width);
    Doubles want(kEntries * kHeads);
    for (int64_t entry = 0; entry < kEntries; ++entry) {
      const int64_t row = rows[entry], column = columns[entry];
      if (std::min(row, column) < 0 || std::max(row, column) >= kHeight) continue;
      for (int64_t at = 0; at < width; ++at)
        want[entry * kHeads + at / length] += left[row * width + at] * right[column * width + at];
    }
    Floats got = unwritten(kEntries * kHeads);
    kernels.sampled_matmul({kEntries, kHeight, kHeight, width, kHeads},
                           {left.data(), right.data(), rows.data(), columns.data(), got.data()},
                           workers);
    ASSERT_TRUE(is_close(got, want));
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Indexing);

}  // namespace
}  // namespace markstep::test
