#include "backends/cpu/kernels/winograd/tiles.h"

#include "backends/cpu/kernels/winograd/rounding.h"

namespace markstep::kernels::winograd {
namespace {

// A transform reads and writes dozens of short runs at once, which is more than the hardware
// prefetches. So each asks for the next tile's pixels, and for the next line of each point.
constexpr int kIntoL2 = 2;

// Calls `body(pixels, index)` for each tile. `pixels[y][x]` is the first of the channels in the
// square that starts `top` and `left` before the tile, or `outside` where that leaves the image.
// `image_of(number)` gives the image for the tiles of each tiled one, or null if it is padding.
template <int kSide, class T, class Images, class Body>
MS_INLINE inline void for_each_square(const Tiling& tiling, Range tiles, Images image_of,
                                      ImageSize size, int64_t top, int64_t left, T* outside,
                                      Body body) {
  const int64_t across = tiling.across(), down = tiling.down();
  int64_t column = tiles.first % across, row = tiles.first / across % down;
  int64_t number = tiles.first / (across * down);
  T* image = image_of(number);
  for (int64_t index = 0; index < tiles.size(); ++index) {
    T* pixels[kSide][kSide];
    for (int y = 0; y < kSide; ++y) {
      const int64_t line = image == nullptr ? -1 : row * kTile - top + y;
      for (int x = 0; x < kSide; ++x) {
        const int64_t place = column * kTile - left + x;
        const bool is_inside = static_cast<uint64_t>(line) < static_cast<uint64_t>(size.height) &&
                               static_cast<uint64_t>(place) < static_cast<uint64_t>(size.width);
        pixels[y][x] = is_inside ? image + (line * size.width + place) * size.channels : outside;
      }
    }
    body(pixels, index);
    if (++column < across) continue;
    column = 0;
    if (++row < down) continue;
    row = 0;
    image = image_of(++number);
  }
}

template <class T>
auto tiled_images(const Tiling& tiling, T* first) {
  return [first, step = tiling.tiled.elements()](int64_t number) { return first + number * step; };
}

// Fills the columns of `points` from `column` on.
template <int kSide, class Along, class Images>
MS_INLINE inline void to_points(Along along, const Tiling& tiling, Images image_of, ImageSize size,
                                int64_t top, int64_t left, Range tiles, int64_t channels,
                                const Points& points, int64_t column) {
  static constexpr std::array<float, kMostChannels> kZeros = {};
  const int64_t stride = points.point_stride, next_tile = kTile * size.channels;
  for_each_square<kSide>(tiling, tiles, image_of, size, top, left, kZeros.data(),
                         [&](const auto& pixels, int64_t index) MS_INLINE {
                           for_each_vector(channels, [&](int64_t at, int64_t lanes) MS_INLINE {
                             float* to = points.data + index * points.row_stride + column + at;
                             const Vec largest = transform<kSide>(
                                 along,
                                 [&](int y, int x) MS_INLINE {
                                   if (x >= kSide - kTile)
                                     __builtin_prefetch(pixels[y][x] + at + next_tile, 0, kIntoL2);
                                   return load(pixels[y][x] + at, lanes);
                                 },
                                 [&](int /*y*/, int /*x*/, Vec value) MS_INLINE {
                                   store(to, value);
                                   __builtin_prefetch(to + kLineFloats, 1);
                                   to = opaque(to + stride);
                                 });
                             store(to, largest);
                           });
                         });
}

}  // namespace

Range Tiling::read_pixels(Range rows) const {
  const auto pixel = [&](int64_t row, int64_t lines) {
    const int64_t line = std::clamp<int64_t>(row % down() * kTile - top + lines, 0, read.height);
    return (row / down() * read.height + line) * read.width;
  };
  return {pixel(rows.first, 0), pixel(rows.last - 1, kPatch)};
}

void patches_to_points(const Tiling& tiling, const float* image, Range tiles, Range channels,
                       const Points& points) {
  tiling.for_each_plane(channels, [&](int64_t tap, Range own, int64_t column) {
    const auto image_of = [&](int64_t number) {
      const auto source = tiling.planes.source(number, tap);
      return source ? image + *source * tiling.read.elements() + own.first : nullptr;
    };
    to_points<kPatch>(kPatchToPoints, tiling, image_of, tiling.read, tiling.top, tiling.left, tiles,
                      own.size(), points, column);
  });
}

void tiles_to_points(const Tiling& tiling, const float* image, Range tiles, Range channels,
                     const Points& points) {
  to_points<kTile>(kTileToPoints, tiling, tiled_images(tiling, image + channels.first),
                   tiling.tiled, 0, 0, tiles, channels.size(), points, 0);
}

Doubtful* points_to_tiles(const Tiling& tiling, const Points& points, Range tiles, Range channels,
                          const OperandSizes& sizes, float* image, Doubtful* doubtful) {
  float discarded[kMostChannels];
  const int64_t stride = points.point_stride;
  for_each_square<kTile>(
      tiling, tiles, tiled_images(tiling, image + channels.first), tiling.tiled, 0, 0, discarded,
      [&](const auto& pixels, int64_t index) MS_INLINE {
        for_each_vector(channels.size(), [&](int64_t at, int64_t lanes) MS_INLINE {
          const float* from = points.data + index * points.row_stride + at;
          DoubtCheck screen;
          // The points are read in the order of memory, which transposes the tile.
          const Vec largest_sum = transform<kPatch>(
              kPointsToTile,
              [&](int /*x*/, int /*y*/)
                  MS_INLINE { return load(std::exchange(from, opaque(from + stride)), lanes); },
              [&](int x, int y, Vec value) MS_INLINE {
                screen.add(y, x % (kTile - 1) == 0 && y % (kTile - 1) == 0, value);
                store(pixels[y][x] + at, value, lanes);
                __builtin_prefetch(pixels[y][x] + at + kTile * tiling.tiled.channels, 1, kIntoL2);
              },
              kTileGainAtB);
          const Vec bound = error_bound(sizes.patch_maxima[index] * load(sizes.filter_norms + at),
                                        largest_sum, sizes.additions);
          if (!screen.finds_doubt(bound, lanes)) return;
          for (const auto& line : pixels) {
            for (const float* pixel : line) {
              if (pixel == discarded) continue;
              const uint32_t found = doubtful_lanes(load(pixel + at, lanes), bound, lanes);
              if (found != 0) *doubtful++ = {pixel + at - image, found};
            }
          }
        });
      });
  return doubtful;
}

}  // namespace markstep::kernels::winograd
