#pragma once

namespace markstep {

// Whether the process has used over a third of the memory mappings that Linux allows it.
bool is_short_of_mappings();

}  // namespace markstep
