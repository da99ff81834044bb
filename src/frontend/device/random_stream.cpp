#include "frontend/device/random_stream.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/detail/XLAHooksInterface.h>

#include <cstring>

#include "frontend/device/host_following.h"
#include "runtime/devices.h"

namespace markstep::frontend {
namespace {

constexpr uint64_t kStateMask = ~uint64_t{0} >> 1;
// Between the seeds of neighbouring devices, as in markstep/_runtime/rng.py.
constexpr uint64_t kSeedStride = 0x9e3779b97f4a7c15;

thread_local std::weak_ptr<KeyLog> key_log;

class Stream final : public c10::GeneratorImpl {
 public:
  Stream(int device_index, uint64_t seed)
      : GeneratorImpl(c10::Device(c10::kXLA, static_cast<c10::DeviceIndex>(device_index)),
                      c10::DispatchKeySet(c10::DispatchKey::XLA)),
        seed_(seed),
        state_(seed & kStateMask) {}

  // Knuth's linear congruence has the full period, and puts near seeds far apart.
  uint64_t next_key() {
    uint64_t state = state_;
    while (!state_.compare_exchange_weak(
        state, (state * 6364136223846793005 + 1442695040888963407) & kStateMask)) {
    }
    return scramble(state + 1);
  }
  uint64_t state() const { return state_; }

  void set_current_seed(uint64_t seed) override {
    seed_ = seed;
    state_ = seed & kStateMask;
  }
  uint64_t current_seed() const override { return seed_; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return seed_;
  }
  // An offset names a place in the stream, and is 0 at the seed. It does not count the draws.
  void set_offset(uint64_t offset) override { state_ = (seed_ + offset) & kStateMask; }
  uint64_t get_offset() const override { return (state_ - seed_) & kStateMask; }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const Saved saved{seed_, state_};
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof saved}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &saved, sizeof saved);
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& given) override {
    // `torch.load` moves a saved state to its `map_location`, like any other tensor.
    const at::Tensor on_host =
        at::Tensor(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(
                       const_cast<c10::TensorImpl*>(&given)))  // NOLINT(*-const-cast)
            .cpu();
    const c10::TensorImpl& bytes = *on_host.unsafeGetTensorImpl();
    at::detail::check_rng_state(bytes);
    Saved saved{};
    MS_REQUIRE(bytes.numel() == sizeof saved, "the state of an xla generator has {} bytes, not {}",
               sizeof saved, bytes.numel());
    std::memcpy(&saved, bytes.data(), sizeof saved);
    seed_ = saved.seed;
    state_ = saved.state & kStateMask;
  }

 private:
  struct Saved {
    uint64_t seed, state;
  };

  Stream* clone_impl() const override {
    auto* copy = new Stream(device_.index(), seed_);
    copy->state_ = state();
    return copy;
  }

  std::atomic<uint64_t> seed_, state_;
};

// They start from the CPU's seed, so that a `torch.manual_seed` before the import counts.
const at::Generator& default_generator(int device_index) {
  static const auto* const kGenerators = [] {
    auto* generators = new std::vector<at::Generator>;
    for (int index = 0; index < kMostDevices; ++index) {
      const uint64_t seed = at::detail::getDefaultCPUGenerator().current_seed();
      generators->push_back(at::make_generator<Stream>(index, seed + index * kSeedStride));
    }
    return generators;
  }();
  require_device(device_index);
  return (*kGenerators)[device_index];
}

class Hooks final : public at::XLAHooksInterface {
 public:
  void init() const override {}
  bool hasXLA() const override { return true; }
  std::string showConfig() const override { return "  - The xla device is markstep's\n"; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return has_started(); }
  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(device_count());
  }
  c10::DeviceIndex getCurrentDevice() const override {
    return static_cast<c10::DeviceIndex>(default_device());
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index < 0 ? default_device() : index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    require_device(std::max<int>(index, 0));
    if (follows_host()) return at::detail::createCPUGenerator();
    return at::make_generator<Stream>(index < 0 ? default_device() : index,
                                      c10::default_rng_seed_val);
  }
};

uint64_t next_key_of(at::Generator generator) {
  if (generator.device().is_xla()) return generator.get<Stream>()->next_key();
  MS_REQUIRE(generator.device().is_cpu(),
             "Expected an 'xla' or 'cpu' device type for generator but found '{}'",
             generator.device().str());
  const std::lock_guard lock(generator.mutex());
  return generator.get<at::CPUGeneratorImpl>()->random64();
}

}  // namespace

uint64_t next_random_key(const c10::IValue& generator, int device_index) {
  at::Generator chosen = generator.isGenerator() ? generator.toGenerator() : at::Generator();
  const bool is_logged = !chosen.defined() || chosen.device().is_xla();
  if (!chosen.defined()) {
    chosen =
        follows_host() ? at::detail::getDefaultCPUGenerator() : default_generator(device_index);
  }
  const uint64_t key = next_key_of(std::move(chosen));
  if (const auto log = is_logged ? key_log.lock() : nullptr) log->push_back(key);
  return key;
}

std::shared_ptr<KeyLog> log_random_keys() {
  auto log = std::make_shared<KeyLog>();
  key_log = log;
  return log;
}

uint64_t random_state(int device_index) {
  return default_generator(device_index).get<Stream>()->state();
}

void set_random_state(int device_index, uint64_t state) {
  default_generator(device_index).get<Stream>()->set_current_seed(state);
}

void register_generators() {
  default_generator(0);
  // PyTorch asks for the hooks by this name.
  at::XLAHooksRegistry()->Register("torch_xla::detail::XLAHooks", [](auto... /*unused*/) {
    return std::unique_ptr<at::XLAHooksInterface>(std::make_unique<Hooks>());
  });
}

}  // namespace markstep::frontend
