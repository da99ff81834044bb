#include "backends/cpu/kernels/conv/taps.h"

#include <algorithm>

namespace markstep::kernels {

TapGroups::TapGroups(const OrientedConvolution& conv)
    : conv_(conv),
      read_(conv.read),
      written_(conv.written),
      planes_(classify(conv.stack.window, conv.stack.written, conv.stack.read)),
      rows_(classify(conv.rows, written_.height, read_.height)),
      columns_(classify(conv.columns, written_.width, read_.width)) {
  for (const Class& plane : planes_) {
    for (const Class& row : rows_) {
      for (const Class& column : columns_) add_segments(plane, row, column);
    }
  }
}

std::vector<TapGroups::Class> TapGroups::classify(const Window& window, int64_t written,
                                                  int64_t read) const {
  std::vector<Class> classes;
  Sizes taps, distances;
  for (int64_t position = 0; position < written; ++position) {
    taps.clear();
    distances.clear();
    int64_t origin = 0;
    for (int64_t tap = 0; tap < window.size; ++tap) {
      const int64_t source = tap_source(window, conv_.is_forward, position, tap).value_or(-1);
      if (source < 0 || source >= read) continue;
      if (taps.empty()) origin = source;
      taps.push_back(tap);
      distances.push_back(source - origin);
    }
    auto found = std::ranges::find(classes, taps, &Class::taps);
    if (found == classes.end()) found = classes.insert(found, {taps, distances});
    found->positions.push_back(position);
    found->origins.push_back(origin);
  }
  return classes;
}

void TapGroups::add_segments(const Class& plane, const Class& row, const Class& column) {
  const int64_t tap_length = read_.channels / conv_.groups;
  std::vector<Segment>& segments = segments_.emplace_back();
  const auto add_line = [&](int64_t line_tap, int64_t line_distance) {
    for (size_t j = 0; j < column.taps.size(); ++j) {
      const Segment next{(line_distance * read_.width + column.distances[j]) * read_.channels,
                         (line_tap * conv_.columns.size + column.taps[j]) * tap_length, tap_length};
      Segment* last = !segments.empty() ? &segments.back() : nullptr;
      if (last != nullptr && last->a_offset + last->length == next.a_offset &&
          last->b_row + last->length == next.b_row) {
        last->length += next.length;
      } else {
        segments.push_back(next);
      }
    }
  };
  for (size_t k = 0; k < plane.taps.size(); ++k) {
    for (size_t i = 0; i < row.taps.size(); ++i) {
      add_line(plane.taps[k] * conv_.rows.size + row.taps[i],
               plane.distances[k] * read_.height + row.distances[i]);
    }
  }
}

std::span<const TapGroups::ImagePair> TapGroups::images_of(const Class& plane, int64_t first,
                                                           int64_t last, Scratch& scratch) const {
  const OrientedPlanes& stack = conv_.stack;
  auto* images = scratch.take<ImagePair>(last - first);
  size_t count = 0;
  for (int64_t sample = first / stack.written; sample * stack.written < last; ++sample) {
    const int64_t start = sample * stack.written;
    for (const auto* at = std::ranges::lower_bound(plane.positions, first - start);
         at != plane.positions.end() && start + *at < last; ++at) {
      images[count++] = {start + *at,
                         sample * stack.read + plane.origins[at - plane.positions.begin()]};
    }
  }
  return {images, count};
}

BlockRows TapGroups::rows_between(int64_t first, int64_t last, Scratch& scratch) const {
  const int64_t first_image = first / written_.pixels();
  const int64_t last_image = ceil_div(last, written_.pixels());
  const int64_t first_line = first % written_.pixels() / written_.width;
  const int64_t last_line = (last - 1) % written_.pixels() / written_.width + 1;

  auto *a_rows = scratch.take<int64_t>(last - first), *c_rows = scratch.take<int64_t>(last - first);
  auto* groups = scratch.take<RowGroup>(std::ssize(segments_));
  size_t group_count = 0;
  int64_t first_read = INT64_MAX, last_read = 0;  // In lines, counted through the batch.
  const std::vector<Segment>* segments = segments_.data();
  for (const Class& plane : planes_) {
    const std::span<const ImagePair> images = images_of(plane, first_image, last_image, scratch);
    for (const Class& row : rows_) {
      const auto index_of = [&](int64_t line) {
        return std::ranges::lower_bound(row.positions, line) - row.positions.begin();
      };
      const int64_t begin = index_of(first_line), end = index_of(last_line);
      if (begin < end && !images.empty() && !plane.taps.empty() && !row.taps.empty()) {
        first_read = std::min(first_read, images.front().read * read_.height + row.origins[begin]);
        last_read =
            std::max(last_read, (images.back().read + plane.distances.back()) * read_.height +
                                    row.origins[end - 1] + row.distances.back() + 1);
      }
      for (const Class& column : columns_) {
        const int64_t width = std::ssize(column.positions);
        const int64_t count = std::ssize(images) * (end - begin) * width;
        if (count != 0) groups[group_count++] = {a_rows, c_rows, count, *segments};
        ++segments;
        for (const ImagePair image : images) {
          for (int64_t line = begin; line < end; ++line, a_rows += width, c_rows += width) {
            const int64_t from = (image.read * read_.height + row.origins[line]) * read_.width;
            const int64_t to =
                (image.written * written_.height + row.positions[line]) * written_.width;
            for (int64_t i = 0; i < width; ++i) {
              a_rows[i] = (from + column.origins[i]) * read_.channels;
              c_rows[i] = (to + column.positions[i]) * written_.channels;
            }
          }
        }
      }
    }
  }
  if (last_read == 0) return {{groups, group_count}, 0, 0};
  return {{groups, group_count}, first_read * read_.width, last_read * read_.width};
}

}  // namespace markstep::kernels
