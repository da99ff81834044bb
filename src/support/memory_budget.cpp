#include "support/memory_budget.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>

#include "support/container.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/memory_cache.h"

namespace markstep {
namespace {

// For the kernels' scratch memory, the compiled programs and Python's objects.
constexpr int64_t kProcessMargin = int64_t{64} << 20, kBudgetPerMargin = 16;

// What Linux can give without killing a process. It maps more than that when it is asked to.
int64_t available_in_system() {
  std::ifstream lines("/proc/meminfo");
  int64_t total = 0, kibibytes = 0;
  for (std::string name, rest; lines >> name >> kibibytes && std::getline(lines, rest);) {
    if (name == "MemAvailable:" || name == "SwapFree:") total += kibibytes << 10;
  }
  return total == 0 ? kUnlimited : total;
}

// Up to `wanted`. The limits answer only yes or no, so this is a binary search.
int64_t room_in_process(int64_t wanted) {
  int64_t fitting = 0, refused = std::min(wanted, available_in_system());
  if (has_free_memory(refused)) return refused;
  while (refused - fitting > kProcessMargin / 4) {
    const int64_t middle = (fitting + refused) / 2;
    (has_free_memory(middle) ? fitting : refused) = middle;
  }
  return fitting;
}

}  // namespace

std::optional<int64_t> memory_budget() {
  const std::string given = environment::kMemoryBudget.value();
  if (given.empty()) return std::nullopt;
  constexpr std::array<std::pair<std::string_view, double>, 7> kUnits{{{"", 1},
                                                                       {"MB", 1e6},
                                                                       {"GB", 1e9},
                                                                       {"TB", 1e12},
                                                                       {"MiB", 0x1p20},
                                                                       {"GiB", 0x1p30},
                                                                       {"TiB", 0x1p40}}};
  double number = 0;
  const char* last = given.data() + given.size();
  const auto [end, error] = std::from_chars(given.data(), last, number);
  const std::string_view name(std::find_if(end, last, [](char each) { return each != ' '; }), last);
  const auto* unit =
      std::ranges::find_if(kUnits, [&](const auto& each) { return each.first == name; });
  const double bytes = error == std::errc() && unit != kUnits.end() ? number * unit->second : 0;
  if (bytes >= 0x1p20 && bytes <= 0x1p60) return static_cast<int64_t>(bytes);
  fail(ErrorKind::kValue,
       text("{} must be at least 1MiB, in bytes or in MB, GB, TB, MiB, GiB or TiB, not '{}'",
            environment::kMemoryBudget.name, given));
}

int64_t room_for_step(int64_t wanted, int64_t held) {
  if (const auto budget = memory_budget())
    wanted = std::min(wanted, *budget - *budget / kBudgetPerMargin - held);
  // A step reuses what the allocator has kept, and the arena of the step before it.
  const int64_t reused = memory_use().cached + lent_block_bytes();
  if (wanted <= std::max(reused, kProcessMargin)) return wanted;
  return reused + room_in_process(wanted - reused + kProcessMargin) - kProcessMargin;
}

}  // namespace markstep
