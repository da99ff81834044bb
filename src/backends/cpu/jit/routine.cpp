#include "backends/cpu/jit/routine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <unordered_map>

#include "support/fork.h"

namespace markstep::jit {
namespace {

// Replaces `key` with bytes that are the same only for the same routine.
void write_key(const Source& source, const Emitter& emitter, std::string& key) {
  const auto put = [&](auto field) {
    key.append(reinterpret_cast<const char*>(&field), sizeof field);  // NOLINT(*-sizeof-expression)
  };
  const kernels::LoopSpec& spec = source.spec;
  key.clear();
  put(&emitter);
  put(source.instruction_for);
  put(std::array{source.accesses.size(), spec.values.size()});
  key.append(reinterpret_cast<const char*>(source.accesses.data()), source.accesses.size());
  for (const auto& [kind, dtype, arguments, function] : spec.values) {
    std::array fields{
        static_cast<int>(kind) << 16 | static_cast<int>(dtype) << 8 | static_cast<int>(function),
        -1, -1, -1};
    std::copy(arguments.begin(), arguments.end(), fields.begin() + 1);
    put(fields);
  }
  for (const auto& [kind, value, operand, overwrites] : spec.results)
    put(std::array{static_cast<int>(kind), value, operand, overwrites});
}

std::shared_ptr<const Routine> compile(const Source& source, const Emitter& emitter) {
  Formula formula = translate(source, emitter.int64_support);
  const MachineCode code = emitter.emit(formula);
  const int64_t size = round_up(std::ssize(code.bytes), sysconf(_SC_PAGESIZE));
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::shared_ptr<void> pages(start, [size](void* mapped) { munmap(mapped, size); });
  std::memcpy(start, code.bytes.data(), code.bytes.size());
  if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0) return nullptr;
  // Some processors do not keep their instruction cache coherent by themselves.
  __builtin___clear_cache(static_cast<char*>(start), static_cast<char*>(start) + size);
  return std::make_shared<const Routine>(
      Routine{std::move(pages), size, code.frame_bytes, reinterpret_cast<Entry>(start),
              formula.steps.empty(), std::move(formula.streams), std::move(formula.reduced)});
}

class RoutineCache {
 public:
  std::shared_ptr<const Routine> find_or_compile(const Source& source, const Emitter& emitter) {
    const std::lock_guard lock(mutex_);
    write_key(source, emitter, key_);
    if (const auto found = known_.find(key_); found != known_.end()) return found->second;
    std::shared_ptr<const Routine> routine = compile(source, emitter);
    if (routine == nullptr) return nullptr;
    added_bytes_ += routine->mapped_bytes;
    if (added_bytes_ > kMostIdleCodeBytes) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.use_count() == 1; });
      added_bytes_ = routine->mapped_bytes;
    }
    return known_[key_] = std::move(routine);
  }

 private:
  LeafMutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Routine>> known_;
  std::string key_;          // It keeps its memory, so that a hit allocates nothing.
  int64_t added_bytes_ = 0;  // Since idle routines were last dropped.
};

}  // namespace

std::shared_ptr<const Routine> routine_for(const Source& source, const Emitter& emitter) {
  static auto* const kCache = new RoutineCache;
  return kCache->find_or_compile(source, emitter);
}

void call_instruction(kernels::Instruction instruction, std::byte* buffers, int64_t count) {
  constexpr int kArguments[] = {0, 1, 2};
  const kernels::Register registers[] = {{buffers, kernels::kStride},
                                         {buffers + kBufferBytes, kernels::kStride},
                                         {buffers + 2 * kBufferBytes, kernels::kStride}};
  instruction(buffers + kResultBuffer * kBufferBytes, registers, kArguments, count);
}

}  // namespace markstep::jit
