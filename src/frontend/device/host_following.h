// Whether the device stands in for the host. It then takes its random keys from the host's default
// generator, so that whatever seeds, saves or restores that covers both. Autocast gives its tensors
// exactly the dtypes that the host's would get, and casts the host's in the same call with them.
#pragma once

namespace markstep::frontend {

bool follows_host();

// For the rest of the process.
void follow_host();
// For the calling thread alone. Returns what was set before.
bool follow_host_on_thread(bool follows);

}  // namespace markstep::frontend
