#pragma once

#include <string>

namespace markstep::pjrt {

// The options that a plugin's compiler takes from the environment, as text for the disk cache's
// key. Where they name a file of more options, it includes the file's contents.
std::string compiler_flags();

}  // namespace markstep::pjrt
