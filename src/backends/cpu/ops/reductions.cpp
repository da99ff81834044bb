// The reductions that no fused loop runs. Most call ATen, which reads an input of any strides.
#include "ir/ops/reductions.h"

#include <cmath>

#include "backends/cpu/emit/aten_kernel.h"
#include "backends/cpu/emit/small_extremes.h"
#include "ir/composites/statistics.h"

namespace markstep::cpu {
namespace {

// A reduction's arguments. To ATen an empty list of axes means all of them, so each tensor gets
// one more axis, of size 1, which is always reduced.
struct ReductionArguments {
  const Site& site;
  const Dims& own_axes;

  AtenTensor input() const {
    return extended(input_tensor(0), site.type(0).shape, site.strides(0));
  }
  AtenTensor result(size_t index = 0) const {
    const Type& type = site.result(index);
    return extended(result_tensor(index), type.shape, type.strides());
  }
  Dims axes() const {
    Dims all = own_axes;
    all.push_back(site.type(0).rank());
    return all;
  }

  static AtenTensor extended(AtenTensor tensor, Dims shape, Dims strides) {
    shape.push_back(1);
    strides.push_back(1);
    tensor.view = {shape, strides};
    return tensor;
  }
};

// Float32 sums and moments are loop nodes, so 16-bit floats fuse once they are widened.
struct Summing {
  static Support support(const auto& /*op*/, InputTypes inputs, const Target& /*target*/) {
    return widened_if_16_bit(inputs);
  }

  static Kernel kernel(const Sum& op, const Site& site) {
    const ReductionArguments all{site, op.axes};
    return aten_kernel(site, "sum.IntList_out",
                       {all.input(), all.axes(), true, site.result().dtype, all.result()});
  }

  static Kernel kernel(const Moments& op, const Site& site) {
    const ReductionArguments all{site, op.axes};
    return aten_kernel(site, "var_mean.correction", {all.input(), all.axes(), int64_t{0}, true},
                       {all.result(1), all.result(0)});
  }
};

struct Reducing {
  // ATen multiplies along one axis at a time.
  static Support support(const Reduce& op, InputTypes /*inputs*/, const Target& /*target*/) {
    return op.kind == Reduce::Kind::kProduct && op.axes.size() != 1 ? Support::kDecomposed
                                                                    : Support::kNative;
  }

  static Kernel kernel(const Reduce& op, const Site& site) {
    const DType dtype = site.result().dtype;
    if (op.kind == Reduce::Kind::kProduct) {
      return aten_kernel(site, "prod.int_out",
                         {input_tensor(0), op.axes[0], true, dtype, result_tensor()});
    }
    const bool is_max = op.kind == Reduce::Kind::kMax;
    if (Kernel small = small_extremes_kernel(site, op.axes, is_max, false)) return small;
    const std::string_view name = dtype == DType::kBool ? (is_max ? "any.dims_out" : "all.dims_out")
                                                        : (is_max ? "amax.out" : "amin.out");
    const ReductionArguments all{site, op.axes};
    return aten_kernel(site, name, {all.input(), all.axes(), true, all.result()});
  }

  static Kernel kernel(const ArgReduce& op, const Site& site) {
    if (Kernel small = small_extremes_kernel(site, {op.axis}, op.is_max, true)) return small;
    const AtenTensor x = input_tensor(0), extreme = result_tensor(0), index = result_tensor(1);
    // `max` shares out whole rows among threads, whereas `argmax` can split a single row.
    if (site.result().numel() == 1 && site.result().dtype != DType::kBool) {
      return in_sequence(
          {aten_kernel(site, op.is_max ? "argmax.out" : "argmin.out", {x, op.axis, true, index}),
           aten_kernel(site, "gather.out", {x, op.axis, index, false, extreme})});
    }
    return aten_kernel(site, op.is_max ? "max.dim_max" : "min.dim_min",
                       {x, op.axis, true, extreme, index});
  }
};

struct Measuring {
  // Where its formula ends in a float32 sum, a norm is one fused loop.
  static Support support(const VectorNorm& op, InputTypes inputs, const Target& /*target*/) {
    const bool fuses = opmath_dtype(inputs[0].dtype) == DType::kF32 && std::isfinite(op.order);
    return fuses ? Support::kDecomposed : Support::kNative;
  }

  static Kernel kernel(const VectorNorm& op, const Site& site) {
    const ReductionArguments all{site, op.axes};
    return aten_kernel(site, "linalg_vector_norm.out",
                       {all.input(), op.order, all.axes(), true, std::nullopt, all.result()});
  }

  static Kernel kernel(const StandardDeviation& op, const Site& site) {
    const ReductionArguments all{site, op.axes};
    return aten_kernel(site, "std.correction_out",
                       {all.input(), all.axes(), op.correction, true, all.result()});
  }
};

}  // namespace

const Family kReductionsFamily([](Implementations& all) {
  all.add<Sum, Summing>();
  all.add<Moments, Summing>();
  all.add<Reduce, Reducing>();
  all.add<ArgReduce, Reducing>();
  all.add<VectorNorm, Measuring>();
  all.add<StandardDeviation, Measuring>();
});

}  // namespace markstep::cpu
