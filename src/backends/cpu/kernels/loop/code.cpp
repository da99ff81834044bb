#include "backends/cpu/kernels/loop/code.h"

#include <algorithm>

namespace markstep::kernels {
namespace {

using ValueKind = LoopSpec::Value::Kind;

// Gives, for each value, the last value that reads it. A value that nothing reads gets itself.
std::vector<int> last_readers(const LoopSpec& spec) {
  std::vector<int> last(spec.values.size());
  for (int index = 0; index < std::ssize(last); ++index) {
    last[index] = index;
    if (spec.values[index].kind == ValueKind::kLoad) continue;
    for (const int argument : spec.values[index].arguments) last[argument] = index;
  }
  return last;
}

}  // namespace

Code::Code(const LoopSpec& spec) : value_count(static_cast<int>(spec.values.size())) {
  std::vector<int> last_reader = last_readers(spec);
  // Results are read after all values.
  for (const LoopSpec::Result& result : spec.results) last_reader[result.value] = value_count;
  std::vector<int> destination(value_count, -1);
  for (const LoopSpec::Result& result : spec.results) {
    if (result.kind != LoopSpec::Result::Kind::kStore) continue;
    stores.push_back({result.value, result.operand, scatter_for(spec.values[result.value].dtype)});
    // Writing at once would spoil a load that is still to be read.
    if (result.overwrites < 0 || last_reader[result.overwrites] <= result.value) {
      destination[result.value] = result.operand;
    }
  }

  std::vector<int> tile_of(value_count), free_tiles;
  for (int index = 0; index < value_count; ++index) {
    const LoopSpec::Value& value = spec.values[index];
    element_bytes = std::max(element_bytes, held_bytes(value.dtype));
    if (value.kind == ValueKind::kLoad) {
      // It keeps its tile, so that what does not change from tile to tile is gathered once.
      loads.push_back({index, value.arguments[0], tile_count++, gather_for(value.dtype)});
      continue;
    }
    const auto free_arguments = [&](bool same_width) {
      for (const int argument : value.arguments) {
        const LoopSpec::Value& read = spec.values[argument];
        if (read.kind == ValueKind::kLoad || last_reader[argument] != index) continue;
        if ((held_bytes(read.dtype) == held_bytes(value.dtype)) != same_width) continue;
        free_tiles.push_back(tile_of[argument]);
        last_reader[argument] = -1;
      }
    };
    free_arguments(true);
    if (free_tiles.empty()) free_tiles.push_back(tile_count++);
    tile_of[index] = free_tiles.back();
    free_tiles.pop_back();
    free_arguments(false);

    Operation operation{
        instruction_for(spec, value), index, tile_of[index], {}, destination[index]};
    std::ranges::copy(value.arguments, operation.arguments.begin());
    operations.push_back(operation);
  }
}

}  // namespace markstep::kernels
