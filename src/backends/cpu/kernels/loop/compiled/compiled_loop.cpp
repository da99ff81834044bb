#include "backends/cpu/kernels/loop/compiled/compiled_loop.h"

#include "backends/cpu/kernels/loop/reducer.h"

namespace markstep::kernels::compiled {
namespace {

// What is reduced passes through a tile in L1.
constexpr int64_t kTileElements = 1536, kMostTileColumns = 768;
// Floats sum about this many rows, and doubles the rest.
constexpr int64_t kBandRows = 128;
// In a narrower row, the interpreter's share would be too great.
constexpr int64_t kLeastRaggedWidth = 64;

int64_t whole_columns(int64_t width) {
  const int64_t rest = width % kVectorFloats;
  return rest == 0 || width >= kLeastRaggedWidth ? width - rest : 0;
}

}  // namespace

std::unique_ptr<CompiledLoop> CompiledLoop::make(const LoopSpec& spec, const Space& space) {
  if (!spec.allows_machine_code || whole_columns(space.columns) == 0) return nullptr;
  std::optional<Translation> translation = translate(spec);
  Routine routine = translation ? routine_for(translation->formula) : Routine{};
  if (routine.entry == nullptr) return nullptr;
  return std::unique_ptr<CompiledLoop>(new CompiledLoop(space, *translation, std::move(routine)));
}

Rectangle CompiledLoop::run(Addresses operands, const Totals* totals, const Rectangle& area,
                            Scratch& scratch) const {
  const int64_t width = whole_columns(area.last_column - area.first_column);
  if (width == 0) return area;
  const int64_t end = area.first_column + width, count = std::ssize(operands_);
  const bool reduces = !reduced_.empty();
  const int64_t tile_columns = reduces ? even_part(width, kMostTileColumns, kVectorFloats) : width;
  const int64_t tile_rows =
      reduces ? std::min(kTileElements / tile_columns, kBandRows) : space_.slab_rows;
  const int64_t band_rows = space_.sums_down_columns ? round_up(kBandRows, tile_rows) : tile_rows;

  const Scratch::Frame frame(scratch);
  auto **starts = scratch.take<std::byte*>(count), **streams = scratch.take<std::byte*>(count);
  auto *steps = scratch.take<int64_t>(count),
       *offsets = scratch.take<int64_t>(std::ssize(space_.operands));
  for (int64_t stream = 0; stream < count; ++stream) {
    if (operands_[stream] == Translation::kTile) {
      steps[stream] = tile_columns * int64_t{sizeof(float)};
      starts[stream] = scratch.take<std::byte>(tile_rows * steps[stream]);
    } else {
      const Space::Addressing& operand = space_.operands[operands_[stream]];
      steps[stream] = operand.row_stride * operand.bytes;
    }
  }
  Reducer* reducers = Reducer::for_each_reduction(space_, totals, tile_columns, scratch);

  const auto run_tile = [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const auto offset = [&](int index) {
      const Space::Addressing& operand = space_.operands[index];
      return offsets[index] + row * operand.row_stride + column * operand.column_stride;
    };
    for (int64_t stream = 0; stream < count; ++stream) {
      const int index = operands_[stream];
      if (index != Translation::kTile)
        starts[stream] = operands[index] + offset(index) * space_.operands[index].bytes;
      streams[stream] = starts[stream];
    }
    routine_.entry(streams, steps, rows, columns);
    for (size_t index = 0; index < reduced_.size(); ++index) {
      const int stream = reduced_[index];
      reducers[index].add_rows(reinterpret_cast<const float*>(starts[stream]),
                               steps[stream] / int64_t{sizeof(float)}, rows, columns,
                               totals[index].sums + offset(space_.reductions[index].operand));
    }
  };
  space_.for_each_slab(area, offsets, [&](int64_t first, int64_t last) {
    for (int64_t band = first; band < last; band += band_rows) {
      const int64_t band_end = std::min(band + band_rows, last);
      for (int64_t column = area.first_column; column < end; column += tile_columns) {
        for (int64_t row = band; row < band_end; row += tile_rows) {
          run_tile(row, column, std::min(tile_rows, band_end - row),
                   std::min(tile_columns, end - column));
        }
        for (size_t index = 0; index < reduced_.size(); ++index) reducers[index].flush();
      }
    }
  });
  return {area.first_row, area.last_row, end, area.last_column};
}

}  // namespace markstep::kernels::compiled
