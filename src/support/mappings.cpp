#include "support/mappings.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iterator>

namespace markstep {

bool is_short_of_mappings() {
  int64_t most = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> most;
  std::ifstream lines("/proc/self/maps");
  return most != 0 && 3 * std::count(std::istreambuf_iterator<char>(lines), {}, '\n') > most;
}

}  // namespace markstep
