#include "backends/cpu/jit/x86/writer.h"

#include <cstddef>
#include <ranges>

namespace markstep::jit::x86 {
namespace {

using enum IntegerInstruction;
using Immediate = ImmediateInstruction;

constexpr int kMostVectors = 4;
// The last registers are not allocated. Two are scratch, and two hold operands that are the same
// for all the vectors of a slot.
constexpr int kReservedRegisters = 4, kSharedRegisters = 2;
// The hardware is slow to pick up the short streams of a prologue or an epilogue.
constexpr int64_t kPrefetchBytes = 1024;

// The System V ABI has a function keep these, so they last across calls.
constexpr Gpr kStreams = kRbp, kFrame = kRbx, kRowsLeft = kR14, kColumns = kR13, kColumn = kR12;
constexpr std::array kKept = {kRbx, kRbp, kR12, kR13, kR14, kR15};
// With the pushes and the return address, it aligns the stack to 16 bytes.
constexpr int kStackPadding = 8;
// The registers of a function's arguments, which also serve for the addresses of a step's.
constexpr std::array kArguments = {kRdi, kRsi, kRdx, kRcx};

// The frame has the count of tail columns, then a call's buffers, and then the allocator's vectors.
constexpr int64_t kTailColumnsAt = 0, kBuffersAt = kAlignment;
constexpr int64_t kBuffersEnd = kBuffersAt + (kResultBuffer + 1) * kBufferBytes;

Operand cursor_field(uint64_t stream, size_t field) {
  return Operand::at(kStreams, static_cast<int64_t>(stream * sizeof(Cursor) + field));
}

}  // namespace

Writer::Writer(const Formula& formula, Width width, int registers)
    : code_(width),
      lanes_(bytes_of(width) / 4),
      scratch_(registers - 1),
      second_scratch_(registers - 2),
      formula_(formula),
      vector_bytes_(bytes_of(width)),
      vectors_start_(formula.calls.empty() ? kBuffersAt : kBuffersEnd),
      allocator_(formula, registers - kReservedRegisters, MulAddTarget::kAnyOperand) {}

MachineCode Writer::run() {
  for (const Gpr kept : kKept) code_.push(kept);
  code_.integer(Immediate::kSub, Operand::in(kRsp), kStackPadding);
  for (int at = 0; const Gpr parameter : {kStreams, kFrame, kRowsLeft, kColumns})
    code_.integer(kMov, parameter, Operand::in(kArguments[at++]));
  code_.integer(kMov, kTailColumns, Operand::in(kColumns));
  code_.integer(Immediate::kAnd, Operand::in(kTailColumns), lanes_ - 1);
  code_.integer(kMovOut, kTailColumns, Operand::at(kFrame, kTailColumnsAt));
  write_sweep({Level::kOnce});

  const int64_t row = code_.here();
  write_row();
  for (size_t stream = 0; stream < formula_.streams.size(); ++stream) {
    const Access access = formula_.streams[stream].access;
    if (access == Access::kScalar || access == Access::kPerColumn) continue;
    code_.integer(kMov, kRax, cursor_field(stream, offsetof(Cursor, row_step)));
    code_.integer(kAddOut, kRax, cursor_field(stream, offsetof(Cursor, data)));
  }
  code_.integer(Immediate::kSub, Operand::in(kRowsLeft), 1);
  code_.jump_back(Jump::kJne, row);

  code_.vzeroupper();
  code_.integer(Immediate::kAdd, Operand::in(kRsp), kStackPadding);
  for (const Gpr kept : kKept | std::views::reverse) code_.pop(kept);
  code_.ret();
  return {code_.finish(), vectors_start_ + allocator_.frame_vectors() * vector_bytes_};
}

// The widest sweep repeats. Each narrower one is half as wide, so it runs at most once.
void Writer::write_row() {
  write_sweep({Level::kEachRow});
  code_.mov(kColumn, 0);
  for (int vectors = kMostVectors; vectors > 0; vectors /= 2) {
    const auto compare_with_end = [&] {
      code_.integer(kLea, kRax, Operand::at(kColumn, vectors * lanes_));
      code_.integer(kCmp, kRax, Operand::in(kColumns));
    };
    compare_with_end();
    const int64_t skip = code_.jump_ahead(Jump::kJg), top = code_.here();
    write_sweep({Level::kEachElement, vectors});
    code_.integer(Immediate::kAdd, Operand::in(kColumn), vectors * lanes_);
    if (vectors == kMostVectors) {
      compare_with_end();
      code_.jump_back(Jump::kJle, top);
    }
    code_.land(skip);
  }
  code_.integer(Immediate::kCmp, Operand::in(kTailColumns), 0);
  const int64_t skip = code_.jump_ahead(Jump::kJe);
  write_sweep({Level::kEachElement, 1, true});
  code_.land(skip);
}

void Writer::write_sweep(Sweep sweep) {
  sweep_ = sweep;
  forget_masks();
  if (sweep.level == Level::kEachElement) write_prefetches();
  for (const Operation& operation : allocator_.allocate(sweep)) write_operation(operation);
}

void Writer::write_prefetches() {
  for (const Step& step : formula_.prefetched_transfers()) {
    const Slot memory = memory_of(step, kRax);
    for (int64_t at = 0; at < sweep_.vectors * memory.step; at += kAlignment)
      code_.prefetcht0(memory.first.plus(kPrefetchBytes + at));
  }
}

void Writer::write_operation(const Operation& operation) {
  if (operation.step == kNoStep) {
    const Slot from = operand_at(operation.arguments[0], kRax);
    const Slot to = operand_at(operation.result, kRax);
    for (int i = 0; i < sweep_.vectors; ++i)
      code_.vector(kVmovupsOut, from[i].base, kNoSource, to[i]);
    return;
  }
  const Step& step = formula_.steps[operation.step];
  if (step.opcode == Opcode::kCall) return write_call(step);

  std::array<Slot, 4> from;
  for (int at = 0, shared = 0; at < std::ssize(from) && step.arguments[at] != kNoStep; ++at) {
    from[at] = operand_at(operation.arguments[at], kArguments[at]);
    if (sweep_.vectors > 1 && operation.arguments[at].is_uniform() && shared < kSharedRegisters)
      from[at].first = Operand::in(in_register(from[at].first, second_scratch_ - ++shared));
  }
  const bool is_transfer = step.element_bytes != 0;
  const Slot memory = is_transfer ? memory_of(step, kRax) : Slot{};
  for (int i = 0; i < sweep_.vectors; ++i) {
    const int to = operation.result.index + i;
    if (!is_transfer) {
      compute(step, to, {from[0][i], from[1][i], from[2][i], from[3][i]});
    } else if (step.has_result()) {
      read(step, to, memory[i]);
    } else {
      write(step, from[0][i], memory[i]);
    }
  }
}

void Writer::write_call(const Step& step) {
  code_.mov(kArguments[0], reinterpret_cast<uintptr_t>(formula_.calls[step.detail]));
  code_.integer(kLea, kArguments[1], Operand::at(kFrame, kBuffersAt));
  if (sweep_.is_tail) {
    code_.integer(kMov, kArguments[2], Operand::in(kTailColumns));
  } else {
    code_.mov(kArguments[2], sweep_.level == Level::kEachElement ? sweep_.vectors * lanes_ : 1);
  }
  code_.mov(kRax, reinterpret_cast<uintptr_t>(&call_instruction));
  // Code that was built for SSE is slow while the upper halves of the vectors are in use.
  code_.vzeroupper();
  code_.call(kRax);
  forget_masks();
}

void Writer::read(const Step& step, int to, Operand memory) {
  if (step.level != Level::kEachElement) {
    constexpr std::array kBroadcasts = {kVpbroadcastb, kVpbroadcastw, kVbroadcastss, kVbroadcastsd,
                                        kVbroadcastf128};
    return code_.vector(kBroadcasts[std::countr_zero(step.element_bytes)], to, kNoSource, memory);
  }
  if (sweep_.is_tail && step.opcode == Opcode::kLoad) return load_tail(step, to, memory);
  code_.vector(load_for(step), to, kNoSource, memory);
}

void Writer::write(const Step& step, Operand from, Operand memory) {
  const int value = in_register(from, scratch_);
  if (sweep_.is_tail && step.opcode == Opcode::kStore) return store_tail(step, value, memory);
  if (step.element_bytes < 4) return store_narrow(step, value, memory);
  code_.vector(kVmovupsOut, value, kNoSource, memory);
}

Writer::Slot Writer::operand_at(Location location, Gpr base) {
  const auto [kind, index] = location;
  if (kind == Location::Kind::kRegisters) return {Operand::in(index), 1};
  if (kind == Location::Kind::kStream) return memory_of(formula_.steps[index], base);
  if (kind == Location::Kind::kConstant) {
    const uint64_t bits = formula_.steps[index].detail;
    return {constant([&](int lane) { return static_cast<uint32_t>(bits >> (lane % 2 * 32)); })};
  }
  return {Operand::at(kFrame, vectors_start_ + index * vector_bytes_),
          location.is_uniform() ? 0 : vector_bytes_};
}

Writer::Slot Writer::memory_of(const Step& transfer, Gpr base) {
  const int64_t part = transfer.part * vector_bytes_, step = transfer.element_bytes * lanes_;
  if (transfer.opcode == Opcode::kPass || transfer.opcode == Opcode::kReceive) {
    const auto buffer = static_cast<int64_t>(transfer.detail);
    return {Operand::at(kFrame, kBuffersAt + buffer * kBufferBytes + part), step};
  }
  code_.integer(kMov, base, cursor_field(transfer.detail, offsetof(Cursor, data)));
  if (transfer.level != Level::kEachElement) return {Operand::at(base)};
  constexpr unsigned kLargestScale = 8;
  const unsigned scale = std::min<unsigned>(transfer.element_bytes, kLargestScale);
  if (scale < transfer.element_bytes)
    code_.integer(kLea, base, Operand::at(base, 0, kColumn, scale));
  return {Operand::at(base, part, kColumn, scale), step};
}

int Writer::in_register(Operand operand, int spare) {
  if (operand.is_register()) return operand.base;
  move(spare, operand);
  return spare;
}

void Writer::move(int to, Operand from) {
  if (!from.is_register(to)) code_.vector(kVmovups, to, kNoSource, from);
}

void Writer::mask_of_tail(const Step& transfer, int mask) {
  const int lanes_each = part_count(transfer.element_bytes);
  const Operand columns =
      constant([&](int lane) { return (transfer.part * lanes_ + lane) / lanes_each; });
  code_.vector(kVbroadcastss, second_scratch_, kNoSource, Operand::at(kFrame, kTailColumnsAt));
  code_.vector(kVpcmpgtd, mask, second_scratch_, columns);
}

VectorInstruction Writer::load_for(const Step& step) {
  return step.element_bytes == 1 ? kVpmovzxbd : step.element_bytes == 2 ? kVpmovzxwd : kVmovups;
}

bool Writer::is_constant(int step, uint64_t bits) const {
  return formula_.steps[step].opcode == Opcode::kConstant && formula_.steps[step].detail == bits;
}

}  // namespace markstep::jit::x86
