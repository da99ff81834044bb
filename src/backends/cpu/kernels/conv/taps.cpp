#include "backends/cpu/kernels/conv/taps.h"

#include <algorithm>

namespace markstep::kernels {

TapGroups::TapGroups(const OrientedConvolution& conv)
    : conv_(conv),
      read_(conv.read),
      written_(conv.written),
      rows_(classify(conv.rows, written_.height, read_.height)),
      columns_(classify(conv.columns, written_.width, read_.width)) {
  for (const Class& row : rows_) {
    for (const Class& column : columns_) add_segments(row, column);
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
      const int64_t source = conv_.source(window, position, tap).value_or(-1);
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

void TapGroups::add_segments(const Class& row, const Class& column) {
  const int64_t tap_length = read_.channels / conv_.groups;
  std::vector<Segment>& segments = segments_.emplace_back();
  for (size_t i = 0; i < row.taps.size(); ++i) {
    for (size_t j = 0; j < column.taps.size(); ++j) {
      const Segment next{(row.distances[i] * read_.width + column.distances[j]) * read_.channels,
                         (row.taps[i] * conv_.columns.size + column.taps[j]) * tap_length,
                         tap_length};
      Segment* last = !segments.empty() ? &segments.back() : nullptr;
      if (last != nullptr && last->a_offset + last->length == next.a_offset &&
          last->b_row + last->length == next.b_row) {
        last->length += next.length;
      } else {
        segments.push_back(next);
      }
    }
  }
}

BlockRows TapGroups::rows_between(int64_t first, int64_t last, Scratch& scratch) const {
  const int64_t first_image = first / written_.pixels();
  const int64_t last_image = ceil_div(last, written_.pixels());
  const int64_t first_line = first % written_.pixels() / written_.width;
  const int64_t last_line = (last - 1) % written_.pixels() / written_.width + 1;

  auto *a_rows = scratch.take<int64_t>(last - first), *c_rows = scratch.take<int64_t>(last - first);
  auto* groups = scratch.take<RowGroup>(std::ssize(segments_));
  size_t group_count = 0;
  int64_t first_read = read_.height, last_read = 0;
  const std::vector<Segment>* segments = segments_.data();
  for (const Class& row : rows_) {
    const auto index_of = [&](int64_t line) {
      return std::ranges::lower_bound(row.positions, line) - row.positions.begin();
    };
    const int64_t begin = index_of(first_line), end = index_of(last_line);
    if (begin < end && !row.taps.empty()) {
      first_read = std::min(first_read, row.origins[begin]);
      last_read = std::max(last_read, row.origins[end - 1] + row.distances.back() + 1);
    }
    for (const Class& column : columns_) {
      const int64_t width = std::ssize(column.positions);
      const int64_t count = (last_image - first_image) * (end - begin) * width;
      if (count != 0) groups[group_count++] = {a_rows, c_rows, count, *segments};
      ++segments;
      for (int64_t image = first_image; image < last_image; ++image) {
        for (int64_t line = begin; line < end; ++line, a_rows += width, c_rows += width) {
          const int64_t from = (image * read_.height + row.origins[line]) * read_.width;
          const int64_t to = (image * written_.height + row.positions[line]) * written_.width;
          for (int64_t i = 0; i < width; ++i) {
            a_rows[i] = (from + column.origins[i]) * read_.channels;
            c_rows[i] = (to + column.positions[i]) * written_.channels;
          }
        }
      }
    }
  }
  if (last_read == 0) return {{groups, group_count}, 0, 0};
  return {{groups, group_count},
          (first_image * read_.height + first_read) * read_.width,
          ((last_image - 1) * read_.height + last_read) * read_.width};
}

}  // namespace markstep::kernels
