// Max pooling of channels-last images and volumes, a vector of channels at a time.
#include <atomic>
#include <bit>
#include <limits>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

// The positions under a window that lie in the image.
struct Reach {
  int64_t first, last, step;

  Reach(const Window& window, int64_t stop, int64_t length)
      : first(window.position(stop, 0)),
        last(std::min(first + window.span(), length)),
        step(window.dilation) {
    if (first < 0) first += round_up(-first, step);
  }
};

// Calls `body(image, pooled, corner, visit)` for the pixels of some lines of the pooled images. The
// first two are offsets. `visit` calls its argument with each pixel under the window, from
// `corner`.
template <class Body>
MS_INLINE inline void for_each_window(const PoolSpec& spec, int64_t first_line, int64_t last_line,
                                      Body body) {
  const ImageSize image = spec.image, pooled = spec.pooled;
  const Window across = spec.columns;
  for (int64_t line = first_line; line < last_line; ++line) {
    const Reach rows(spec.rows, line % pooled.height, image.height);
    const int64_t plane = line / pooled.height;
    const Reach planes(spec.planes.window, plane % spec.planes.result, spec.planes.input);
    const int64_t sample = plane / spec.planes.result * spec.planes.input * image.elements();
    for (int64_t stop = 0; stop < pooled.width; ++stop) {
      const Reach columns(across, stop, image.width);
      const auto visit = [&](auto at_pixel) MS_INLINE {
        for (int64_t z = planes.first; z < planes.last; z += planes.step) {
          for (int64_t y = rows.first; y < rows.last; y += rows.step) {
            const int64_t start = (z * image.height + y) * image.width;
            for (int64_t x = columns.first; x < columns.last; x += columns.step)
              at_pixel(start + x);
          }
        }
      };
      body(sample, (line * pooled.width + stop) * pooled.channels,
           (planes.first * image.height + rows.first) * image.width + columns.first, visit);
    }
  }
}

template <class Body>
void for_each_line(const PoolSpec& spec, ThreadPool& workers, Body body) {
  const int64_t work = spec.pooled.width * spec.pooled.channels * spec.planes.window.size *
                       spec.rows.size * spec.columns.size;
  for_each_range(workers, spec.batch * spec.planes.result * spec.pooled.height, work,
                 [&](int64_t first, int64_t last) { for_each_window(spec, first, last, body); });
}

void max_pool(const PoolSpec& spec, const float* image, float* pooled, int32_t* indices,
              ThreadPool& workers) {
  const int64_t channels = spec.image.channels;
  for_each_line(spec, workers, [=](int64_t from, int64_t to, int64_t corner, auto visit) MS_INLINE {
    const auto pool = [&](int64_t at, int64_t lanes) MS_INLINE {
      Vec best = splat(-std::numeric_limits<float>::infinity());
      IntVec index = IntVec{} + static_cast<int32_t>(corner);
      visit([&](int64_t pixel) MS_INLINE {
        const Vec value = load(image + from + pixel * channels + at, lanes);
        const IntVec wins = (value > best) | (value != value);  // NOLINT(*-redundant-expression)
        best = wins ? value : best;
        index = wins ? IntVec{} + static_cast<int32_t>(pixel) : index;
      });
      store(pooled + to + at, best, lanes);
      store(reinterpret_cast<float*>(indices + to + at), std::bit_cast<Vec>(index), lanes);
    };
    if (channels < kLanes) return pool(0, channels);
    // The last vector overlaps the one before, which is cheaper than a partial one.
    for (int64_t at = 0; at < channels; at += kLanes) pool(std::min(at, channels - kLanes), kLanes);
  });
}

// Zeroes some lines of one image, and adds to them the gradients of the pooled lines in `from`.
// Returns how many gradients had their index in those lines.
int64_t scatter_to_lines(const PoolSpec& spec, int64_t sample, std::pair<int64_t, int64_t> lines,
                         std::pair<int64_t, int64_t> from, const float* pooled,
                         const int32_t* indices, float* image) {
  const int64_t channels = spec.image.channels, line = spec.pooled.width * channels;
  const auto first = static_cast<uint32_t>(lines.first * spec.image.width);
  const auto count = static_cast<uint32_t>(lines.second * spec.image.width) - first;
  float* to = image + sample * spec.image.elements() + first * channels;
  std::fill_n(to, count * channels, 0.0F);
  const int64_t start = sample * spec.pooled.elements();
  int64_t placed = 0;
  for (int64_t at = start + from.first * line; at < start + from.second * line; at += channels) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint32_t index = static_cast<uint32_t>(indices[at + channel]) - first;
      if (index >= count) continue;
      to[index * channels + channel] += pooled[at + channel];
      ++placed;
    }
  }
  return placed;
}

// A task takes a band of an image, and looks at the windows that reach it.
void max_pool_grad(const PoolSpec& spec, const float* pooled, const int32_t* indices, float* image,
                   ThreadPool& workers) {
  const auto scatter = [&](int64_t bands) {
    const Sizes lines = even_edges(spec.image.height, bands, spec.rows.stride);
    bands = std::ssize(lines) - 1;
    std::atomic<int64_t> placed = 0;
    for_each_range(
        workers, spec.batch * bands, spec.image.elements() / bands,
        [&](int64_t first, int64_t last) {
          for (int64_t task = first; task < last; ++task) {
            const int64_t top = lines[task % bands], bottom = lines[task % bands + 1];
            const auto stops_before = [&](int64_t line) {
              const int64_t stops =
                  ceil_div(std::max<int64_t>(line + spec.rows.padding, 0), spec.rows.stride);
              return std::min(stops, spec.pooled.height);
            };
            const std::pair from = bands == 1 ? std::pair(int64_t{0}, spec.pooled.height)
                                              : std::pair(stops_before(top - spec.rows.span() + 1),
                                                          stops_before(bottom));
            placed +=
                scatter_to_lines(spec, task / bands, {top, bottom}, from, pooled, indices, image);
          }
        });
    return bands == 1 || placed == spec.batch * spec.pooled.elements();
  };
  const Partitioner partitioner{workers.count()};
  const Work work = Work::elements(spec.batch * spec.image.elements());
  // Neighbouring bands read the same windows, so there are only half as many as usual.
  const int64_t tasks = std::max(partitioner.tasks(work) / 2, partitioner.busy_threads(work));
  // A caller may pass indices that lie outside their windows. Only a pass over whole images finds
  // those.
  if (!scatter(ceil_div(tasks, spec.batch))) scatter(1);
}

}  // namespace

void add_pooling(Kernels& table) {
  table.max_pool = max_pool;
  table.max_pool_grad = max_pool_grad;
}

}  // namespace markstep::kernels
