#include "runtime/donation.h"

#include <unordered_map>
#include <unordered_set>

namespace markstep {

std::vector<DonatedBlock> find_donated_blocks(const std::vector<BufferPtr>& inputs) {
  constexpr int64_t kLeastBlockBytes = int64_t{64} << 10;
  std::vector<DonatedBlock> blocks;
  std::unordered_map<const std::byte*, size_t> block_of_arena;
  std::unordered_set<const std::byte*> still_needed;
  for (int32_t index = 0; index < std::ssize(inputs); ++index) {
    const Buffer& input = *inputs[index];
    if (!input.is_from_read) continue;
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

}  // namespace markstep
