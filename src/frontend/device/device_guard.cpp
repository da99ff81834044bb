#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "frontend/registration.h"
#include "runtime/devices.h"

namespace markstep::frontend {
namespace {

int device_count_or_one() noexcept {
  try {
    return device_count();
  } catch (const std::exception&) {
    return 1;  // The device's first use reports the bad setting.
  }
}

// Work is ordered by its data, so there is one stream and events have nothing to do.
class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kXLA; }
  c10::Device getDevice() const override {
    return {c10::kXLA, static_cast<c10::DeviceIndex>(default_device())};
  }
  void setDevice(c10::Device chosen) const override {
    if (chosen.has_index()) set_default_device(chosen.index());
  }
  c10::Device exchangeDevice(c10::Device chosen) const override {
    const c10::Device before = getDevice();
    setDevice(chosen);
    return before;
  }
  void uncheckedSetDevice(c10::Device chosen) const noexcept override {
    if (chosen.index() < device_count_or_one()) setDevice(chosen);
  }
  // At its first backward pass, autograd starts a thread for each device that it counts here, and
  // from then on refuses backward in forked children. So we count none until the program has used
  // one.
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(has_started() ? device_count_or_one() : 0);
  }

  c10::Stream getStream(c10::Device owner) const override {
    return c10::Stream(c10::Stream::DEFAULT, owner);
  }
  c10::Stream getDefaultStream(c10::Device owner) const override { return getStream(owner); }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return getStream(stream.device());
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronizeDevice(stream.device_index());
  }
  void synchronizeDevice(const c10::DeviceIndex index) const override {
    Device& chosen = device(index < 0 ? default_device() : index);
    chosen.submit();
    chosen.wait();
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/, const c10::DeviceIndex /*index*/,
              const c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
};

}  // namespace

void register_device_guard() {
  const c10::impl::DeviceGuardImplRegistrar registrar(c10::kXLA, new DeviceGuard);
}

}  // namespace markstep::frontend
