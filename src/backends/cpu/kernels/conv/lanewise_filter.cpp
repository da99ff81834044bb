#include "backends/cpu/kernels/conv/lanewise_filter.h"

#include <atomic>

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

// Calls `move` with each weight's packed place and its place in the filter. Before that, `start`
// gets the packed range that a task is about to move.
template <class Start, class Move>
bool move_weights(const OrientedConvolution& conv, const float* packed, ThreadPool& workers,
                  Start start, Move move) {
  const int64_t channels = conv.input.channels, group_width = channels / conv.groups;
  const int64_t per_vector = conv.taps() * group_width * kLanes;
  const int64_t out_stride = conv.filter_strides[0], in_stride = conv.filter_strides[1];
  std::atomic<bool> has_non_finite = false;
  const auto move_vectors = [&](int64_t first, int64_t last) {
    start(first * per_vector, last * per_vector);
    const int64_t end = std::min(last * kLanes, channels);
    for (int64_t tap = 0; tap < conv.taps(); ++tap) {
      const int64_t offset = conv.filter_offset(tap);
      for (int64_t turn = 0; turn < group_width; ++turn) {
        for (int64_t read = first * kLanes; read < end; ++read) {
          const int64_t out = conv.is_forward ? read ^ turn : read;
          const int64_t in = (out ^ turn) & (group_width - 1);
          move(read / kLanes * per_vector + (tap * group_width + turn) * kLanes + read % kLanes,
               offset + out * out_stride + in * in_stride);
        }
      }
    }
    FiniteCheck check;
    for (int64_t at = first * per_vector; at < last * per_vector; at += kLanes)
      check.add(load(packed + at));
    if (!check.passed()) has_non_finite = true;
  };
  // The weights move one by one, which takes several times as long as a copy.
  for_each_range(workers, ceil_div(channels, kLanes), 4 * per_vector, move_vectors);
  return !has_non_finite;
}

}  // namespace

bool pack_lanewise(const OrientedConvolution& conv, const float* filter, float* packed,
                   ThreadPool& workers) {
  return move_weights(
      conv, packed, workers,
      [=](int64_t first, int64_t last) { std::fill(packed + first, packed + last, 0.0F); },
      [=](int64_t to, int64_t from) { packed[to] = filter[from]; });
}

bool unpack_lanewise(const OrientedConvolution& conv, const float* packed, float* filter,
                     ThreadPool& workers) {
  return move_weights(
      conv, packed, workers, [](int64_t /*first*/, int64_t /*last*/) {},
      [=](int64_t from, int64_t to) { filter[to] = packed[from]; });
}

}  // namespace markstep::kernels
