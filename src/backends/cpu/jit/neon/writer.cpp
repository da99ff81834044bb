// The loops over rows and columns, calls, addresses, loads and stores.
#include "backends/cpu/jit/neon/writer.h"

#include <algorithm>
#include <cstddef>

namespace markstep::jit {
namespace neon {
namespace {

using enum Transfer;

constexpr int kLanes = kVectorBytes / 4, kMostVectors = 4;
// The hardware is slow to pick up the short streams of a prologue or an epilogue.
constexpr int64_t kPrefetchBytes = 1024;

// The procedure call standard has a function keep these, so they last across calls.
constexpr Gpr kStreams = x(19), kFrame = x(20), kRowsLeft = x(21), kColumns = x(22),
              kColumn = x(23), kTailColumns = x(24), kConstants = x(25);
constexpr Gpr kFramePointer = x(29), kReturnAddress = x(30);
// Profilers follow the frame pointer to the first two.
constexpr std::array kKept = {kFramePointer, kReturnAddress, kStreams,     kFrame,    kRowsLeft,
                              kColumns,      kColumn,        kTailColumns, kConstants};
// It also has a function keep the low halves of v8 to v15.
constexpr int kFirstKeptVector = 8, kKeptVectors = 8;
constexpr int64_t kStackBytes = round_up(8 * (std::ssize(kKept) + kKeptVectors), 16);

// This many streams keep their address in a register throughout a sweep. For any others, the next
// five registers serve the four arguments of a step, and its own load or store.
constexpr int kMostAddressedStreams = 10, kOwnTransfer = 4;

// The frame has a call's buffers, and then the allocator's vectors.
constexpr int64_t kBuffersEnd = (kResultBuffer + 1) * kBufferBytes;

Address cursor_field(uint64_t stream, size_t field) {
  return {kStreams, static_cast<int64_t>(stream * sizeof(Cursor) + field)};
}

Size size_of_bytes(unsigned bytes) { return static_cast<Size>(std::countr_zero(bytes)); }

}  // namespace

Writer::Writer(const Formula& formula)
    : formula_(formula),
      vectors_start_(formula.calls.empty() ? 0 : kBuffersEnd),
      allocator_(formula, kAllocatedRegisters, MulAddTarget::kAddend) {}

MachineCode Writer::run() {
  write_constants();
  code_.integer(kSubX, kSp, kSp, kStackBytes);
  transfer_kept_registers(kStore);
  code_.move(kFramePointer, kSp);
  code_.move(kConstants, kIntegerScratch);
  for (int at = 0; const Gpr parameter : {kStreams, kFrame, kRowsLeft, kColumns})
    code_.move(parameter, x(at++));
  code_.keep_low_bits(kTailColumns, kColumns, std::countr_zero(unsigned{kLanes}));
  write_sweep({Level::kOnce});

  const int64_t row = code_.here();
  write_row();
  for (size_t stream = 0; stream < formula_.streams.size(); ++stream) {
    const Access access = formula_.streams[stream].access;
    if (access == Access::kScalar || access == Access::kPerColumn) continue;
    code_.transfer(kLoad, kIntegerScratch, cursor_field(stream, offsetof(Cursor, data)));
    code_.transfer(kLoad, kSecondIntegerScratch, cursor_field(stream, offsetof(Cursor, row_step)));
    code_.integer(kAddX, kIntegerScratch, kIntegerScratch, kSecondIntegerScratch);
    code_.transfer(kStore, kIntegerScratch, cursor_field(stream, offsetof(Cursor, data)));
  }
  code_.integer(kSubsX, kRowsLeft, kRowsLeft, 1);
  code_.branch_back(Branch::kNe, row);

  transfer_kept_registers(kLoad);
  code_.integer(kAddX, kSp, kSp, kStackBytes);
  code_.ret();
  return {code_.finish(), vectors_start_ + allocator_.frame_vectors() * kVectorBytes};
}

// The constants come first, where `adr` reaches them however long the code is. It leaves their
// address in the integer scratch register.
void Writer::write_constants() {
  constexpr int64_t kAlignedStart = kVectorBytes / sizeof(uint32_t);
  code_.adr(kIntegerScratch, kAlignedStart);
  const int64_t skip = code_.branch_ahead();
  while (code_.here() < kAlignedStart) code_.ret();
  for (int64_t offset = 0; const Step& step : formula_.steps) {
    constant_offsets_.push_back(offset);
    if (step.opcode != Opcode::kConstant) continue;
    code_.constant(step.detail);
    offset += kVectorBytes;
  }
  code_.land(skip);
}

void Writer::transfer_kept_registers(Transfer way) {
  int64_t place = 0;
  for (const Gpr kept : kKept) code_.transfer(way, kept, {kSp, 8 * place++});
  for (int kept = kFirstKeptVector; kept < kFirstKeptVector + kKeptVectors; ++kept)
    code_.transfer(way, Size::k64, kept, {kSp, 8 * place++});
}

// The widest sweep repeats. Each narrower one is half as wide, so it runs at most once.
void Writer::write_row() {
  write_sweep({Level::kEachRow});
  code_.set(kColumn, 0);
  for (int vectors = kMostVectors; vectors > 0; vectors /= 2) {
    const auto compare_with_end = [&] {
      code_.integer(kAddX, kIntegerScratch, kColumn, vectors * kLanes);
      code_.cmp(kIntegerScratch, kColumns);
    };
    compare_with_end();
    const int64_t skip = code_.branch_ahead(Branch::kGt), top = code_.here();
    write_sweep({Level::kEachElement, vectors});
    code_.integer(kAddX, kColumn, kColumn, vectors * kLanes);
    if (vectors == kMostVectors) {
      compare_with_end();
      code_.branch_back(Branch::kLe, top);
    }
    code_.land(skip);
  }
  code_.cmp(kTailColumns, 0);
  const int64_t skip = code_.branch_ahead(Branch::kEq);
  write_sweep({Level::kEachElement, 1, true});
  code_.land(skip);
}

void Writer::write_sweep(Sweep sweep) {
  sweep_ = sweep;
  addressed_streams_.clear();
  if (sweep.vectors == kMostVectors) write_prefetches();
  for (const Operation& operation : allocator_.allocate(sweep)) write_operation(operation);
}

void Writer::write_prefetches() {
  for (const Step& step : formula_.prefetched_transfers()) {
    const Slot slot = memory_of(step, kOwnTransfer);
    for (int at = 0; at < sweep_.vectors * slot.step; at += kAlignment)
      code_.prefetch(slot.first.memory->plus(kPrefetchBytes + at));
  }
}

void Writer::write_operation(const Operation& operation) {
  if (operation.step == kNoStep) {
    const Slot from = operand_at(operation.arguments[0], 0), to = operand_at(operation.result, 0);
    for (int i = 0; i < sweep_.vectors; ++i)
      code_.transfer(kStore, Size::k128, from[i].vector, *to[i].memory);
    return;
  }
  const Step& step = formula_.steps[operation.step];
  if (step.opcode == Opcode::kCall) return write_call(step);

  std::array<Slot, 4> from;
  for (int at = 0; at < std::ssize(from) && step.arguments[at] != kNoStep; ++at) {
    from[at] = operand_at(operation.arguments[at], at);
    // One load then serves all the vectors of the slot.
    if (operation.arguments[at].is_uniform() && only_reads(step, at))
      from[at].first = {in_register(from[at].first)};
  }
  const bool is_transfer = step.element_bytes != 0;
  const Slot own = is_transfer ? memory_of(step, kOwnTransfer) : Slot{};
  for (int i = 0; i < sweep_.vectors; ++i) {
    const int to = operation.result.index + i;
    if (!is_transfer) {
      compute(step, to, {from[0][i], from[1][i], from[2][i], from[3][i]});
    } else if (step.has_result()) {
      read(step, to, *own[i].memory);
    } else {
      write(step, in_register(from[0][i]), *own[i].memory);
    }
  }
}

void Writer::write_call(const Step& step) {
  code_.set(x(0), reinterpret_cast<uintptr_t>(formula_.calls[step.detail]));
  code_.move(x(1), kFrame);
  if (sweep_.is_tail) {
    code_.move(x(2), kTailColumns);
  } else {
    code_.set(x(2), sweep_.level == Level::kEachElement ? sweep_.vectors * kLanes : 1);
  }
  code_.set(kIntegerScratch, reinterpret_cast<uintptr_t>(&call_instruction));
  code_.call(kIntegerScratch);
  addressed_streams_.clear();
}

void Writer::read(const Step& step, int to, Address memory) {
  const unsigned bytes = step.element_bytes;
  if (step.level != Level::kEachElement && bytes < kVectorBytes)
    return code_.ld1r(size_of_bytes(bytes), to, memory);
  if (sweep_.is_tail && step.opcode == Opcode::kLoad) {
    code_.zero(to);
    return transfer_tail(kLoad, step, to, memory);
  }
  code_.transfer(kLoad, size_of_bytes(std::min(bytes, 4U) * kLanes), to, memory);
  // Each narrow element is doubled until it fills a lane.
  for (unsigned filled = bytes; filled < 4; filled *= 2)
    code_.vector(Permute::kZip1, size_of_bytes(filled), to, to, to);
}

void Writer::write(const Step& step, int from, Address memory) {
  if (sweep_.is_tail && step.opcode == Opcode::kStore)
    return transfer_tail(kStore, step, from, memory);
  // Each lane loses its high half until a narrow element is left.
  const unsigned bytes = step.element_bytes;
  for (unsigned left = 2; left >= bytes; left /= 2, from = kScratch)
    code_.vector(Permute::kUzp1, size_of_bytes(left), kScratch, from, from);
  code_.transfer(kStore, size_of_bytes(std::min(bytes, 4U) * kLanes), from, memory);
}

// The elements move one at a time, for as long as the row has them. It has at least one.
void Writer::transfer_tail(Transfer way, const Step& step, int vector, Address memory) {
  const int bytes = step.element_bytes, in_part = kLanes / part_count(bytes);
  const Size size = size_of_bytes(bytes);
  std::vector<int64_t> exits;
  for (int at = 0, column = step.part * in_part; at < in_part && column < kLanes - 1;
       ++at, ++column) {
    if (column > 0) {
      code_.cmp(kTailColumns, column);
      exits.push_back(code_.short_branch_ahead(Branch::kLe));
    }
    if (at == 0) {
      code_.transfer(way, size, vector, memory);
    } else {
      // A narrow element is the low end of its lane.
      code_.transfer(way, Element{vector, size, at * std::max(4 / bytes, 1)},
                     memory.plus(at * bytes));
    }
  }
  for (const int64_t exit : exits) code_.land(exit);
}

Writer::Slot Writer::operand_at(Location location, int argument) {
  const auto [kind, index] = location;
  if (kind == Location::Kind::kRegisters) return {{index}, 1};
  if (kind == Location::Kind::kStream) return memory_of(formula_.steps[index], argument);
  const Address address = kind == Location::Kind::kConstant
                              ? Address{kConstants, constant_offsets_[index]}
                              : Address{kFrame, vectors_start_ + index * kVectorBytes};
  return {{kFirstForArguments + argument, address}, location.is_uniform() ? 0 : kVectorBytes};
}

Writer::Slot Writer::memory_of(const Step& transfer, int argument) {
  const bool is_buffer = transfer.opcode == Opcode::kPass || transfer.opcode == Opcode::kReceive;
  const Address start =
      is_buffer ? Address{kFrame, static_cast<int64_t>(transfer.detail) * kBufferBytes}
                : Address{address_in_stream(transfer, x(kMostAddressedStreams + argument))};
  return {{kFirstForArguments + argument, start.plus(transfer.part * kVectorBytes)},
          transfer.element_bytes * kLanes};
}

Gpr Writer::address_in_stream(const Step& transfer, Gpr spare) {
  const auto found = std::ranges::find(addressed_streams_, transfer.detail);
  const auto place = static_cast<int>(found - addressed_streams_.begin());
  if (found != addressed_streams_.end()) return x(place);
  const bool has_room = place < kMostAddressedStreams;
  if (has_room) addressed_streams_.push_back(transfer.detail);
  const Gpr base = has_room ? x(place) : spare;
  code_.transfer(kLoad, base, cursor_field(transfer.detail, offsetof(Cursor, data)));
  if (transfer.level == Level::kEachElement)
    code_.integer(kAddX, base, base, kColumn, std::countr_zero(transfer.element_bytes));
  return base;
}

int Writer::in_register(const Operand& operand) {
  move(operand.vector, operand);
  return operand.vector;
}

void Writer::move(int to, const Operand& from) {
  if (!from.memory) return code_.move(to, from.vector);
  code_.transfer(kLoad, Size::k128, to, *from.memory);
}

}  // namespace neon

const Emitter kNeon{Int64Support::kFull,
                    [](const Formula& formula) { return neon::Writer(formula).run(); }};

}  // namespace markstep::jit
