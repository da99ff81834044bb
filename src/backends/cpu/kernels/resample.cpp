// Any separable linear map between images: sums over windows, interpolation, and their gradients.
// A line of the result blends whole lines of the image, then pixels of that blend.
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

// Adds up weighted runs of `length` floats. The run of source i starts at i * `length`.
MS_INLINE inline void blend(const std::vector<Term>& terms, const float* from, int64_t length,
                            float* to) {
  if (terms.empty()) std::fill_n(to, length, 0.0F);
  for (const Term& term : terms) {
    const float* run = from + term.source * length;
    const Vec weight = splat(term.weight);
    const bool is_first = &term == terms.data();
    for_each_vector(length, [&](int64_t at, int64_t lanes) MS_INLINE {
      const Vec value = load(run + at, lanes);
      store(to + at, is_first ? weight * value : weight * value + load(to + at, lanes), lanes);
    });
  }
}

void resample(const ResampleSpec& spec, const float* image, float* result, ThreadPool& workers) {
  const int64_t channels = spec.image.channels, read = spec.image.width * channels;
  const int64_t height = std::ssize(spec.rows), written = std::ssize(spec.columns) * channels;
  const int64_t lines = spec.batch * height;
  const int64_t line_elements = spec.image.elements() / height + written;
  for_each_range(workers, lines, line_elements, [&](int64_t first, int64_t last, Scratch& scratch) {
    auto* blended = scratch.take<float>(read);
    for (int64_t line = first; line < last; ++line) {
      blend(spec.rows[line % height], image + line / height * spec.image.elements(), read, blended);
      float* to = result + line * written;
      for (const std::vector<Term>& terms : spec.columns) {
        blend(terms, blended, channels, std::exchange(to, to + channels));
      }
    }
  });
}

}  // namespace

void add_resample(Kernels& table) { table.resample = resample; }

}  // namespace markstep::kernels
