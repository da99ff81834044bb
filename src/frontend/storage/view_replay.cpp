#include "frontend/storage/view_replay.h"

#include <torch/csrc/autograd/variable.h>

namespace markstep::frontend {
namespace {

using torch::autograd::ViewFunc;
using torch::autograd::ViewInfo;

class Restrided final : public ViewFunc {
 public:
  Restrided(std::shared_ptr<const ViewFunc> before, const at::Tensor& view, int64_t offset_change)
      : before_(std::move(before)),
        sizes_(view.sizes().vec()),
        strides_(view.strides().vec()),
        offset_change_(offset_change) {}

  at::Tensor operator()(const at::Tensor& base) const override {
    const at::Tensor view = (*before_)(base);
    return view.as_strided(sizes_, strides_, view.storage_offset() + offset_change_);
  }

  std::unique_ptr<ViewFunc> clone_and_set(
      std::optional<std::vector<c10::SymInt>> /*none*/,
      std::optional<std::vector<at::Tensor>> /*none*/) const override {
    return std::make_unique<Restrided>(*this);
  }

 private:
  std::shared_ptr<const ViewFunc> before_;
  std::vector<int64_t> sizes_, strides_;
  int64_t offset_change_;
};

}  // namespace

void replay_new_strides(const at::Tensor& view, int64_t offset_change) {
  const auto* meta = torch::autograd::impl::get_view_autograd_meta(view);
  if (meta == nullptr) return;
  const auto extend = [&](const ViewInfo& info) {
    auto& replay = const_cast<ViewInfo&>(info).view_fn_;
    if (replay) replay = std::make_unique<Restrided>(std::move(replay), view, offset_change);
  };
  if (meta->has_bw_view()) extend(meta->get_backward_view());
  if (meta->has_fw_view() && !meta->shared_view_info()) extend(meta->get_forward_view());
}

}  // namespace markstep::frontend
