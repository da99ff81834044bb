#include "backends/cpu/kernels/conv/implicit_gemm.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kBlockPixels = 192;

int64_t block_pixels(const OrientedConvolution& conv) {
  const int64_t depth = conv.taps() * conv.read.channels / conv.groups;
  const int64_t for_a_task = kLeastTaskMultiplies / (depth * conv.written.channels);
  const int64_t panels = ceil_div(conv.written.channels, panel_width(conv.written.channels));
  const int64_t for_all_threads = conv.batch * conv.written.pixels() * panels / (4 * conv.threads);
  return std::min(std::clamp(for_a_task, kBlockPixels, 8 * kBlockPixels),
                  std::max({for_all_threads, for_a_task, int64_t{1}}));
}

}  // namespace

ImplicitGemm::ImplicitGemm(const ConvolutionSpec& spec)
    : conv_(spec),
      tap_length_(conv_.read.channels / spec.groups),
      taps_(conv_, block_pixels(conv_)) {
  plan({spec.taps() * tap_length_, conv_.written.channels / spec.groups, conv_.read.channels,
        spec.groups, tap_length_},
       taps_.row_edges(), spec.threads);
}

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

BlockRows ImplicitGemm::rows_of(int64_t row_block, Scratch& scratch) const {
  const int64_t* edge = &taps_.row_edges()[row_block];
  return taps_.rows_between(edge[0], edge[1], scratch);
}

void ImplicitGemm::pack(const float* filter, int64_t /*row_block*/, int64_t group,
                        int64_t first_column, int64_t columns, float* panel) const {
  const int64_t width = round_up(columns, kLanes);
  for (int64_t tap = 0; tap < conv_.taps(); ++tap, panel += tap_length_ * width) {
    pack_rows(conv_.weights(filter, group, tap).from(0, first_column), tap_length_, columns, panel,
              width);
  }
}

}  // namespace markstep::kernels
