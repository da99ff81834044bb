#include "backends/cpu/kernels/conv/implicit_gemm.h"

namespace markstep::kernels {

ImplicitGemm::ImplicitGemm(const OrientedConvolution& conv)
    : RowGemm({.matrices = conv.written_images(),
               .matrix_rows = conv.written.pixels(),
               .row_unit = conv.written.width,
               .joins_matrices = true,
               .depth = conv.taps() * (conv.read.channels / conv.groups),
               .columns = conv.written.channels / conv.groups,
               .a_height = conv.read_images() * conv.read.pixels(),
               .a_width = conv.read.channels,
               .groups = conv.groups,
               .a_group_stride = conv.read.channels / conv.groups,
               .precision = conv.precision},
              conv.partitioner),
      conv_(conv),
      tap_length_(conv.read.channels / conv.groups),
      taps_(conv) {}

void ImplicitGemm::run_pixels(const ContractionOperands& operands, const Part& part,
                              const bool* is_wanted, Scratch& scratch) const {
  const Scratch::Frame frame(scratch);
  const auto [height, width, channels] = conv_.written;
  const int64_t most_rows = (part.last_line - part.first_line) * width;
  auto *a_rows = scratch.take<int64_t>(most_rows), *c_rows = scratch.take<int64_t>(most_rows);
  std::vector<RowGroup> groups;
  for (int64_t line = part.first_line, end = 0; line < part.last_line; line = end) {
    const int64_t whole_images = line % height == 0 ? (part.last_line - line) / height : 0;
    end = std::min(part.last_line, (line / height + std::max<int64_t>(whole_images, 1)) * height);
    for (const RowGroup& all : taps_.rows_between(line * width, end * width, scratch).groups) {
      RowGroup wanted{a_rows, c_rows, 0, all.segments};
      for (int64_t at = 0; at < all.count; ++at) {
        if (!is_wanted[all.c_rows[at] / channels - part.first_line * width]) continue;
        *a_rows++ = all.a_rows[at];
        *c_rows++ = all.c_rows[at];
        ++wanted.count;
      }
      if (wanted.count != 0) groups.push_back(wanted);
    }
  }
  run_part(operands.a.data, operands.b, operands.result, {groups, 0, 0}, part.first_channel,
           part.last_channel, scratch);
}

BlockRows ImplicitGemm::rows_between(int64_t first, int64_t last, Scratch& scratch) const {
  return taps_.rows_between(first, last, scratch);
}

void ImplicitGemm::pack(const float* filter, const Slice& slice, float* to) const {
  const Precision& precision = conv_.precision;
  const int64_t width = round_up(slice.columns, kLanes);
  for (int64_t row = slice.first_row, rows = 0; row < slice.last_row; row += rows) {
    const int64_t channel = row % tap_length_;
    rows = std::min(tap_length_ - channel, slice.last_row - row);
    const TypedMatrix tap =
        conv_.typed_weights({filter, precision.b_dtype}, slice.group, row / tap_length_);
    pack_words(tap.from(channel, slice.first_column), precision, rows, slice.columns,
               to + precision.words(row - slice.first_row) * width, width);
  }
}

}  // namespace markstep::kernels
