#include "runtime/donation.h"

#include <unordered_map>
#include <unordered_set>

#include "ir/ops/movement.h"
#include "ir/ops/sources.h"

namespace markstep {

std::vector<DonatedBlock> find_donated_blocks(const std::vector<BufferPtr>& inputs,
                                              const std::vector<Extension>& extensions) {
  constexpr int64_t kLeastBlockBytes = int64_t{64} << 10;
  std::vector<DonatedBlock> blocks;
  std::unordered_map<const std::byte*, size_t> block_of_arena;
  std::unordered_set<const std::byte*> still_needed;
  for (int32_t index = 0; index < std::ssize(inputs); ++index) {
    const Buffer& input = *inputs[index];
    if (!input.is_from_read || std::ranges::count(extensions, index, &Extension::input) != 0)
      continue;
    if (input.arena) {
      const auto [entry, is_new] = block_of_arena.try_emplace(input.arena.get(), blocks.size());
      if (is_new) blocks.push_back({input.arena_bytes});
      blocks[entry->second].inputs.push_back({index, input.memory.get() - input.arena.get()});
      if (input.storages != 0) still_needed.insert(input.arena.get());
    } else if (input.storages == 0 && input.type.bytes() >= kLeastBlockBytes) {
      blocks.push_back({input.type.bytes(), {{index, 0}}});
    }
  }
  std::erase_if(blocks, [&](const DonatedBlock& block) {
    return still_needed.contains(inputs[block.inputs[0].index]->arena.get());
  });
  return blocks;
}

std::vector<Extension> find_extensions(const Graph& graph, const std::vector<BufferPtr>& inputs) {
  // Copying less than this takes a few microseconds.
  constexpr int64_t kLeastBytes = int64_t{64} << 10;
  std::vector<Extension> found;
  for (int32_t output = 0; output < std::ssize(graph.outputs()); ++output) {
    const ValueId whole = graph.outputs()[output].value;
    if (graph.op_of(whole).as<Concat>() == nullptr) continue;
    const auto* input = graph.op_of(graph.inputs(graph.producer(whole))[0]).as<Input>();
    if (input == nullptr) continue;
    const Buffer& old = *inputs[input->index];
    const int64_t bytes = input->type.bytes();
    if (old.storages == 0 && old.job != 0 && bytes >= kLeastBytes &&
        graph.type(whole).bytes() <= bytes + bytes / 8 && !(old.is_from_read && old.arena) &&
        std::ranges::count(found, input->index, &Extension::input) == 0) {
      found.push_back({output, input->index});
    }
  }
  return found;
}

}  // namespace markstep
