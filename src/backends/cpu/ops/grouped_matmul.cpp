// The groups' sizes are known only at run time, so each group's matmul is planned then.
#include "ir/composites/grouped_matmul.h"

#include "backends/cpu/bfloat16.h"
#include "backends/cpu/emit/library_contractions.h"
#include "backends/cpu/emit/strided_copy.h"

namespace markstep::cpu {
namespace {

class GroupedKernel {
 public:
  explicit GroupedKernel(const Site& site)
      : own_matmul_(site.kernels.matmul),
        dtype_(site.result().dtype),
        groups_rows_(GroupedMatmul::groups_rows(site.type(1).shape)),
        group_count_(site.type(2).numel()) {
    const Dims &a = site.strides(0), &b = site.strides(1);
    whole_ = {1,
              site.type(0).shape[0],
              site.result().shape.back(),
              site.type(0).shape[1],
              {0, a[0], a[1]},
              {groups_rows_ ? b[0] : 0, b.end()[-2], b.back()},
              site.partitioner(),
              precision_of(is_multiplied_by_us(dtype_) ? dtype_ : DType::kF32, site.plan.target),
              true};
  }

  void operator()(kernels::Addresses at, ThreadPool& workers) const {
    const int64_t bytes = size_of(dtype_), row_bytes = whole_.columns * bytes;
    const int64_t length = groups_rows_ ? whole_.rows : whole_.depth;
    const auto &a = whole_.a_strides, &b = whole_.b_strides;
    int64_t start = 0;
    for (int64_t group = 0; group < group_count_; ++group) {
      const int64_t end = std::clamp<int64_t>(as<int32_t>(at[2])[group], start, length);
      kernels::MatmulSpec part = whole_;
      if (groups_rows_) {
        part.rows = end - start;
        multiply(part, at[0] + start * a[1] * bytes, at[1] + group * b[0] * bytes,
                 at[3] + start * row_bytes, workers);
      } else {
        part.depth = end - start;
        multiply(part, at[0] + start * a[2] * bytes, at[1] + start * b[1] * bytes,
                 at[3] + group * whole_.rows * row_bytes, workers);
      }
      start = end;
    }
    if (groups_rows_)
      fill_bytes(at[3] + start * row_bytes, nullptr, (length - start) * row_bytes, workers);
  }

 private:
  void multiply(const kernels::MatmulSpec& spec, std::byte* a, std::byte* b, std::byte* result,
                ThreadPool& workers) const {
    if (spec.rows == 0 || spec.depth == 0) {
      fill_bytes(result, nullptr, spec.rows * spec.columns * size_of(dtype_), workers);
    } else if (!is_multiplied_by_us(dtype_) || library_is_faster(spec)) {
      library_matmul(spec, dtype_, a, b, result, workers);
    } else {
      own_matmul_(spec)->run({{as<float>(a)}, as<float>(b), as<float>(result)}, workers);
    }
  }

  decltype(kernels::Kernels::matmul) own_matmul_;
  DType dtype_;
  bool groups_rows_;
  int64_t group_count_;
  kernels::MatmulSpec whole_{};  // As if there were one group.
};

struct MultiplyingGroups {
  static Layout arrange(const GroupedMatmul& /*op*/, LayoutRequest& node) {
    node.require(2, {});
    return {};
  }

  static int64_t multiplications(const GroupedMatmul& /*op*/, const Site& site) {
    return site.type(0).numel() * site.result().shape.back();
  }

  static Kernel kernel(const GroupedMatmul& /*op*/, const Site& site) {
    return GroupedKernel(site);
  }
};

}  // namespace

const Family kGroupedMatmulFamily([](Implementations& all) {
  all.add<GroupedMatmul, MultiplyingGroups>();
});

}  // namespace markstep::cpu
