// Multiplies a few rows by a large B, as generating text does. Reading B takes nearly all the time,
// so B is read once, in place and in the order of its memory.
#include "backends/cpu/kernels/gemm/skinny_gemm.h"

#include <bit>

#include "backends/cpu/kernels/gemm/pack.h"
#include "backends/cpu/kernels/gemm/partial_sums.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kMostSkinnyRows = 8, kLeastElements = int64_t{32} << 10;
constexpr int kRowsAtOnce = 4;
// This many rows or columns of B are read side by side, and the prefetcher follows each as a
// stream.
constexpr int kColumnsAtOnce = kAccumulators / kRowsAtOnce, kDepthAtOnce = 4;

// For a column-major B, where each result is a dot product. The last tile repeats a column.
template <int kRows, DType kType>
void dot_columns(const MatmulSpec& spec, const float* a, const void* b, float* c, int64_t first,
                 int64_t last) {
  const int64_t a_stride = spec.a_strides[1];
  Elements lines[kColumnsAtOnce];
  unrolled<kColumnsAtOnce>([&](auto j) MS_INLINE {
    lines[j] = Elements(b, kType) + std::min(first + j, last - 1) * spec.b_strides[2];
  });
  const int64_t next = kColumnsAtOnce * spec.b_strides[2];
  Vec sums[kRows][kColumnsAtOnce] = {};
  for_each_vector(spec.depth, [&](int64_t at, int64_t lanes) MS_INLINE {
    unrolled<kColumnsAtOnce>([&](auto j) MS_INLINE {
      __builtin_prefetch(lines[j].data + (next + at) * lines[j].element_bytes());
      const Vec value = load_widened(lines[j], at, lanes);
      unrolled<kRows>([&](auto i)
                          MS_INLINE { sums[i][j] += value * load(a + i * a_stride + at, lanes); });
    });
  });
  unrolled<kRows>([&](auto i) MS_INLINE {
    unrolled<kColumnsAtOnce>([&](auto j) MS_INLINE {
      if (first + j < last) c[i * spec.columns + first + j] = lane_sum(sums[i][j]);
    });
  });
}

// For a row-major B. It adds `kDepth` rows of B, each times an element of A, to each row of the
// result.
template <int kRows, int kDepth, DType kType>
void add_lines(const MatmulSpec& spec, const float* a, const void* first, float* c,
               int64_t columns) {
  const Elements b(first, kType);
  const int64_t b_stride = spec.b_strides[1], c_stride = spec.columns;
  Vec factors[kRows][kDepth];
  unrolled<kRows>([&](auto i) MS_INLINE {
    unrolled<kDepth>([&](auto k)
                         MS_INLINE { factors[i][k] = splat(a[i * spec.a_strides[1] + k]); });
  });
  for_each_vector(columns, [&](int64_t at, int64_t lanes) MS_INLINE {
    Vec lines[kDepth];
    unrolled<kDepth>([&](auto k) MS_INLINE {
      __builtin_prefetch(b.data + ((k + kDepth) * b_stride + at) * b.element_bytes());
      lines[k] = load_widened(b, k * b_stride + at, lanes);
    });
    unrolled<kRows>([&](auto i) MS_INLINE {
      Vec sum = load(c + i * c_stride + at, lanes);
      unrolled<kDepth>([&](auto k) MS_INLINE { sum += factors[i][k] * lines[k]; });
      store(c + i * c_stride + at, sum, lanes);
    });
  });
}

template <DType kType>
constexpr std::integral_constant<DType, kType> kDType;

class SkinnyGemm final : public Contraction {
 public:
  explicit SkinnyGemm(const MatmulSpec& spec)
      : spec_(spec), a_stride_(spec.a_strides[1]), has_rows_as_lines_(spec.b_strides[2] == 1) {
    if (!spec.precision.is_float32()) spec_.a_strides[1] = spec.depth;  // That of its widened copy.
    const Partitioner& partitioner = spec.partitioner;
    const Work work = kStreaming * (spec.depth * spec.columns);
    const int64_t tasks = partitioner.tasks(work);
    if (!has_rows_as_lines_) {
      columns_ = even_edges(spec.columns, tasks, kColumnsAtOnce * kLineFloats);
      return;
    }
    // The depth is split first, so that a task reads whole rows of B. Its sums stay in L1.
    const auto most_sums =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(partitioner.l1_floats() / 2)));
    columns_ = even_edges(spec.columns, ceil_div(spec.rows * spec.columns, most_sums), kLineFloats);
    const int64_t column_blocks = std::ssize(columns_) - 1;
    Quickest<int64_t> parts(partitioner, work);
    partitioner.for_each_count(
        1, ceil_div(spec.depth, kDepthAtOnce), column_blocks, work, [&](int64_t count) {
          const Work total = work + Work::elements((count - 1) * spec.rows * spec.columns);
          const int64_t all = count * column_blocks;
          parts.consider(count, {all, total, total * (1.0 / static_cast<double>(all))});
        });
    depths_ = even_edges(spec.depth, parts.cut(), kDepthAtOnce);
  }

  Blocks blocks() const override { return {{0, spec_.rows}, columns_}; }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    const float* a = floats_of_a(operands.a, workers.scratch());
    const Elements result(operands.result, spec_.precision.result_dtype);
    const Elements bias(operands.bias, spec_.precision.dtype);
    float* sums = result.dtype == DType::kF32
                      ? operands.result
                      : workers.scratch().take<float>(spec_.rows * spec_.columns);
    if (has_rows_as_lines_) by_rows(a, operands.b, sums, workers);
    workers.run(std::ssize(columns_) - 1, [&](int64_t block, Scratch& scratch) {
      const int64_t first = columns_[block], last = columns_[block + 1];
      if (!has_rows_as_lines_) by_columns(a, operands.b, sums, first, last);
      for (int64_t row = 0; row < spec_.rows && sums != operands.result; ++row) {
        const int64_t at = row * spec_.columns + first;
        convert(sums + at, last - first, result + at, bias + first);
      }
      if (operands.epilogue) operands.epilogue(block, scratch);
    });
  }

 private:
  const float* floats_of_a(const Rows& a, Scratch& scratch) const {
    const DType dtype = spec_.precision.dtype;
    const float* data = a.fetch(0, spec_.rows, spec_.depth * size_of(dtype) / 4, scratch);
    if (dtype == DType::kF32) return data;
    auto* copy = scratch.take<float>(spec_.rows * spec_.depth);
    for (int64_t row = 0; row < spec_.rows; ++row)
      convert(Elements(data, dtype) + row * a_stride_, spec_.depth, copy + row * spec_.depth);
    return copy;
  }

  // Calls `body(count, dtype, first)`, with the count and B's dtype as constants.
  template <class Body>
  void for_each_group_of_rows(Body body) const {
    for (int64_t row = 0; row < spec_.rows; row += kRowsAtOnce) {
      with_constant<kRowsAtOnce>(std::min<int64_t>(kRowsAtOnce, spec_.rows - row), [&](auto rows) {
        switch (spec_.precision.b_dtype) {
          case DType::kBF16:
            return body(rows, kDType<DType::kBF16>, row);
          case DType::kF16:
            return body(rows, kDType<DType::kF16>, row);
          default:
            return body(rows, kDType<DType::kF32>, row);
        }
      });
    }
  }

  void by_columns(const float* a, const float* b, float* c, int64_t first, int64_t last) const {
    for (; first < last; first += kColumnsAtOnce) {
      for_each_group_of_rows([&](auto rows, auto dtype, int64_t row) {
        dot_columns<rows(), dtype()>(spec_, a + row * spec_.a_strides[1], b,
                                     c + row * spec_.columns, first, last);
      });
    }
  }

  void by_rows(const float* a, const float* b, float* result, ThreadPool& workers) const {
    const int64_t stride = spec_.b_strides[1], parts = std::ssize(depths_) - 1;
    const PartialSums sums(result, spec_.rows * spec_.columns, parts, workers.scratch());
    workers.run(parts * (std::ssize(columns_) - 1), [&](int64_t task, Scratch& /*scratch*/) {
      const int64_t first = columns_[task / parts], columns = columns_[task / parts + 1] - first,
                    end = depths_[task % parts + 1];
      float* c = sums.part(task % parts) + first;
      for (int64_t row = 0; row < spec_.rows; ++row)
        std::fill_n(c + row * spec_.columns, columns, 0.0F);
      for (int64_t at = depths_[task % parts], count = 0; at < end; at += count) {
        count = at + kDepthAtOnce <= end ? kDepthAtOnce : 1;
        for_each_group_of_rows([&](auto rows, auto dtype, int64_t row) {
          const auto add =
              count == 1 ? add_lines<rows(), 1, dtype()> : add_lines<rows(), kDepthAtOnce, dtype()>;
          add(spec_, a + row * spec_.a_strides[1] + at,
              (Elements(b, dtype) + (at * stride + first)).data, c + row * spec_.columns, columns);
        });
      }
    });
    sums.add_up(workers);
  }

  MatmulSpec spec_;
  int64_t a_stride_;
  bool has_rows_as_lines_;
  Sizes columns_, depths_;
};

}  // namespace

std::unique_ptr<Contraction> make_skinny_gemm_if_faster(const MatmulSpec& spec) {
  const bool has_lines = spec.b_strides[1] == 1 || spec.b_strides[2] == 1;
  if (spec.batch != 1 || spec.rows > kMostSkinnyRows || !spec.can_fuse() || !has_lines ||
      spec.thin.depth != 0 || spec.precision.b_dtype != spec.precision.dtype ||
      spec.columns < kLanes || spec.depth * spec.columns < kLeastElements) {
    return nullptr;
  }
  return std::make_unique<SkinnyGemm>(spec);
}

}  // namespace markstep::kernels
