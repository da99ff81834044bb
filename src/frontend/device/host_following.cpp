#include "frontend/device/host_following.h"

#include <atomic>
#include <utility>

namespace markstep::frontend {
namespace {

std::atomic<bool> process_follows_host = false;
thread_local bool thread_follows_host = false;

}  // namespace

bool follows_host() { return process_follows_host || thread_follows_host; }

void follow_host() { process_follows_host = true; }

bool follow_host_on_thread(bool follows) { return std::exchange(thread_follows_host, follows); }

}  // namespace markstep::frontend
