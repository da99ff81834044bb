#include "ir/ops/pooling.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

kernels::PoolSpec pool_spec(const Type& image, const Type& pooled, Window rows, Window columns) {
  return {image.shape[0], image_size(image), image_size(pooled), rows, columns};
}

struct Pooling : OnImages {
  static Kernel kernel(const MaxPool& op, const Site& site) {
    const auto spec = pool_spec(site.type(0), site.result(), op.rows, op.columns);
    return [spec, run = site.kernels.max_pool](Addresses at, ThreadPool& workers) {
      run(spec, as<float>(at[0]), as<float>(at[1]), as<int32_t>(at[2]), workers);
    };
  }

  static Kernel kernel(const MaxPoolGrad& op, const Site& site) {
    const auto spec = pool_spec(site.result(), site.type(0), op.rows, {});
    return [spec, run = site.kernels.max_pool_grad](Addresses at, ThreadPool& workers) {
      run(spec, as<float>(at[0]), as<int32_t>(at[1]), as<float>(at[2]), workers);
    };
  }
};

}  // namespace

const Family kPoolingFamily([](Implementations& all) {
  all.add<MaxPool, Pooling>();
  all.add<MaxPoolGrad, Pooling>();
});

}  // namespace markstep::cpu
