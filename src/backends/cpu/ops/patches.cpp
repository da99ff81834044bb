#include "ir/composites/patches.h"

#include "backends/cpu/emit/aten_kernel.h"

namespace markstep::cpu {
namespace {

struct MovingPatches {
  static std::vector<AtenArgument> arguments(const Windows& windows) {
    return {input_tensor(0),
            windows.each(&Window::size),
            windows.each(&Window::dilation),
            windows.each(&Window::padding),
            windows.each(&Window::stride),
            result_tensor()};
  }

  static Kernel kernel(const Im2col& op, const Site& site) {
    return aten_kernel(site, "im2col.out", arguments(op.windows));
  }

  static Kernel kernel(const Col2im& op, const Site& site) {
    std::vector<AtenArgument> all = arguments(op.windows);
    all.insert(all.begin() + 1, spatial_sizes(op.image_shape));
    return aten_kernel(site, "col2im.out", all);
  }
};

}  // namespace

const Family kPatchesFamily([](Implementations& all) {
  all.add<Im2col, MovingPatches>();
  all.add<Col2im, MovingPatches>();
});

}  // namespace markstep::cpu
