// A stream of random numbers is one integer. Each random op takes a key from it as it is recorded,
// and its numbers depend on that key alone.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace c10 {
struct IValue;
}

namespace markstep::frontend {

// From an op's generator argument; None means the device's own stream.
uint64_t next_random_key(const c10::IValue& generator, int device_index);

// Gets each key that this thread draws from a device, for as long as it is held.
using KeyLog = std::vector<uint64_t>;
std::shared_ptr<KeyLog> log_random_keys();

// In [0, 2^63). Seeding is setting the state.
uint64_t random_state(int device_index);
void set_random_state(int device_index, uint64_t state);

// Makes `torch.Generator("xla")` work.
void register_generators();

}  // namespace markstep::frontend
