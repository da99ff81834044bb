// Lets a program forbid, on one thread, the reads that would cut its step in two.
#pragma once

namespace c10 {
struct Storage;
}

namespace markstep::frontend {

// Returns the old setting.
bool allow_execution(bool allowed);
bool is_execution_allowed();
void require_execution_allowed();
// Reading what is already submitted runs nothing new.
void require_readable(const c10::Storage& storage);

}  // namespace markstep::frontend
