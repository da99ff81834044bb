// Shows the executor's work in the `torch.profiler` capture of the thread that submitted it.
#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>
#include <string>

namespace markstep {

class TorchProfile;

// Null unless this thread is being profiled.
std::shared_ptr<const TorchProfile> current_torch_profile();

void run_in_profile(const TorchProfile& profile, const std::string& name,
                    c10::function_ref<void()> work);

}  // namespace markstep
