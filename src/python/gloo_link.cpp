#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "collectives/link.h"
#include "python/parts.h"
#include "runtime/host_tensor.h"

namespace markstep {
namespace {

using collectives::Link;

class GlooRequest final : public Link::Request {
 public:
  explicit GlooRequest(c10::intrusive_ptr<c10d::Work> work) : work_(std::move(work)) {}
  void wait(std::chrono::milliseconds timeout) override { work_->wait(timeout); }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
};

class GlooLink final : public Link {
 public:
  GlooLink(c10d::Backend& gloo, c10d::Store& store)
      : gloo_(c10::intrusive_ptr<c10d::Backend>::reclaim_copy(&gloo)),
        store_(c10::intrusive_ptr<c10d::Store>::reclaim_copy(&store)) {}

  int rank() const override { return gloo_->getRank(); }
  int size() const override { return gloo_->getSize(); }

  RequestPtr send(std::span<std::byte> bytes, int peer, int tag) override {
    std::vector tensors{over(bytes)};
    return std::make_unique<GlooRequest>(gloo_->send(tensors, peer, tag));
  }
  RequestPtr receive(std::span<std::byte> bytes, int peer, int tag) override {
    std::vector tensors{over(bytes)};
    return std::make_unique<GlooRequest>(gloo_->recv(tensors, peer, tag));
  }

  std::string post(const std::string& key, const std::string& notice) override {
    return store_->compareSet(key, "", notice);
  }
  std::optional<std::string> notice(const std::string& key) override {
    if (!store_->check({key})) return std::nullopt;
    return store_->get_to_str(key);
  }

 private:
  static at::Tensor over(std::span<std::byte> bytes) {
    return borrowed_tensor(bytes.data(), DType::kU8, {std::ssize(bytes)}, {1});
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace

std::shared_ptr<Link> make_link(const py::handle& gloo, const py::handle& store) {
  return std::make_shared<GlooLink>(gloo.cast<c10d::Backend&>(), store.cast<c10d::Store&>());
}

}  // namespace markstep
