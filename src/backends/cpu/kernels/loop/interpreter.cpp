#include "backends/cpu/kernels/loop/interpreter.h"

#include <algorithm>

#include "backends/cpu/kernels/loop/reducer.h"
#include "backends/cpu/kernels/loop/tiling.h"

namespace markstep::kernels {
namespace {

using Addressing = Space::Addressing;
constexpr int64_t kTileElements = 512;
// From this width on, a tile of one row costs less than gathering several.
constexpr int64_t kWideRow = 128;
// Tiles this narrow use up a transposed operand's cache lines before those leave L1.
constexpr int64_t kTransposedColumns = 32;

}  // namespace

// The state of one `run`.
class Interpreter::Pass {
 public:
  Pass(const Interpreter& loop, const Totals* totals, const int64_t* offsets, int64_t tile_elements,
       Scratch& scratch)
      : space_(loop.space_),
        code_(loop.code_),
        totals_(totals),
        offsets_(offsets),
        // The extra line keeps tiles from competing for the same cache sets.
        tile_bytes_(round_up(tile_elements, kStride) * code_.element_bytes + kAlignment),
        tiles_(scratch.take<std::byte>(tile_bytes_ * code_.tile_count)),
        registers_(scratch.take<Register>(code_.value_count)),
        gathered_(scratch.take<Gathered>(std::ssize(code_.loads))),
        reducers_(Reducer::for_each_reduction(space_, totals, tile_elements, scratch)) {
    std::fill_n(gathered_, code_.loads.size(), Gathered{});
  }

  void run_tile(Addresses operands, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const int64_t count = rows * columns;
    const auto offset = [&](int index) {
      const Addressing& operand = space_.operands[index];
      return offsets_[index] + row * operand.row_stride + column * operand.column_stride;
    };
    const auto address = [&](int index) {
      return operands[index] + offset(index) * space_.operands[index].bytes;
    };
    const auto is_flat = [&](const Addressing& operand) {
      return operand.column_stride == 1 && (rows == 1 || operand.row_stride == columns);
    };
    const auto patch = [&](int index) -> Patch {
      const Addressing& operand = space_.operands[index];
      if (is_flat(operand)) return {address(index), 1, count, 0, 1};
      return {address(index), rows, columns, operand.row_stride, operand.column_stride};
    };

    Gathered* gathered = gathered_;
    for (const Code::Load& load : code_.loads) {
      const Addressing& operand = space_.operands[load.operand];
      Gathered& last = *gathered++;
      std::byte* data = address(load.operand);
      if (operand.is_held_as_stored && is_flat(operand)) {
        registers_[load.value] = {data, kStride};
        continue;
      }
      const bool is_uniform = operand.column_stride == 0 && (rows == 1 || operand.row_stride == 0);
      registers_[load.value] = {tile(load.tile), is_uniform ? 0 : kStride};
      const Gathered wanted = is_uniform ? Gathered{data, 0, 0} : Gathered{data, rows, columns};
      if (last == wanted) continue;
      last = wanted;
      load.gather(is_uniform ? Patch{data, 1, kStride, 0, 0} : patch(load.operand),
                  tile(load.tile));
    }
    for (const Code::Operation& operation : code_.operations) {
      const bool is_direct = operation.operand >= 0 &&
                             space_.operands[operation.operand].is_held_as_stored &&
                             is_flat(space_.operands[operation.operand]);
      std::byte* result = is_direct ? address(operation.operand) : tile(operation.tile);
      operation.instruction(result, registers_, operation.arguments.data(), count);
      registers_[operation.value] = {result, kStride};
    }
    for (size_t index = 0; index < space_.reductions.size(); ++index) {
      const LoopSpec::Result& reduction = space_.reductions[index];
      reducers_[index].add(spread(reduction.value, count), rows, columns,
                           totals_[index].sums + offset(reduction.operand));
    }
    for (const Code::Store& store : code_.stores) {
      std::byte* held = registers_[store.value].data;
      if (held != address(store.operand)) store.scatter(patch(store.operand), held);
    }
  }

  void end_band() {
    for (size_t index = 0; index < space_.reductions.size(); ++index) reducers_[index].flush();
  }

 private:
  // What a load's tile holds now.
  struct Gathered {
    const std::byte* data = nullptr;
    int64_t rows = 0, columns = 0;
    bool operator==(const Gathered&) const = default;
  };

  std::byte* tile(int index) const { return tiles_ + index * tile_bytes_; }

  const float* spread(int value, int64_t count) const {
    auto* held = reinterpret_cast<float*>(registers_[value].data);
    if (registers_[value].advance == 0) std::fill_n(held, count, float{*held});
    return held;
  }

  const Space& space_;
  const Code& code_;
  const Totals* totals_;
  const int64_t* offsets_;
  int64_t tile_bytes_;
  std::byte* tiles_;
  Register* registers_;
  Gathered* gathered_;
  Reducer* reducers_;
};

Interpreter::Interpreter(const LoopSpec& spec, const Space& space) : space_(space), code_(spec) {
  for (const Code::Load& load : code_.loads) {
    const Addressing& operand = space_.operands[load.operand];
    has_transposed_ |= operand.column_stride > 1 && operand.row_stride == 1;
    rows_join_ &=
        operand.row_stride == 0 || operand.row_stride == space_.columns * operand.column_stride;
  }
}

void Interpreter::run(Addresses operands, const Totals* totals, const Rectangle& area,
                      Scratch& scratch) const {
  const int64_t width = area.last_column - area.first_column;
  const int64_t widest = has_transposed_ ? kTransposedColumns : kTileElements;
  const int64_t tile_columns = width <= widest ? width : even_part(width, widest, kStride);
  int64_t tile_rows = kTileElements / tile_columns;
  if (tile_columns >= kWideRow && !(rows_join_ && tile_columns == space_.columns)) tile_rows = 1;
  tile_rows = rows_of_whole_vectors(tile_rows, tile_columns);
  tile_rows = std::min({tile_rows, space_.slab_rows, area.last_row - area.first_row});
  const int64_t band_rows = tile_rows * (space_.sums_down_columns ? kBandTiles : 1);

  const Scratch::Frame frame(scratch);
  auto* offsets = scratch.take<int64_t>(std::ssize(space_.operands));
  Pass pass(*this, totals, offsets, tile_rows * tile_columns, scratch);
  for_each_tile(space_, area, {tile_rows, tile_columns, band_rows}, operands, offsets, pass);
}

}  // namespace markstep::kernels
