#include "ir/ops/barrier.h"

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {

const Family kBarrierFamily([](Lowerings& all) {
  all.add(+[](const Barrier& /*op*/, const Site& site) {
    return site.builder.op_with_regions("optimization_barrier", site.in, types_of(site.in), {});
  });
});

}  // namespace markstep::pjrt
