// Any separable linear map between images: sums over windows, interpolation, pads and their
// gradients. A line of the result blends whole lines of the image, then pixels of that blend.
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

// A task computes a block of whole lines, counted through the batch.
class Resampler final : public Contraction {
 public:
  explicit Resampler(ResampleSpec spec) : spec_(std::move(spec)), height_(std::ssize(spec_.rows)) {
    const Partitioner& partitioner = spec_.partitioner;
    const int64_t lines = spec_.batch * height_;
    const int64_t floats = spec_.batch * spec_.image.elements() + lines * written_floats();
    // A block and the lines that it reads stay in L2.
    const int64_t blocks = std::max(partitioner.tasks(Work::elements(floats)),
                                    partitioner.balanced(floats / (partitioner.l2_floats() / 4)));
    lines_ = even_edges(lines, blocks);
  }

  Blocks blocks() const override {
    Blocks all{lines_, {0, spec_.image.channels}};
    for (int64_t& edge : all.rows) edge *= std::ssize(spec_.columns);
    return all;
  }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    workers.run(std::ssize(lines_) - 1, [&](int64_t block, Scratch& scratch) {
      run_lines(operands, lines_[block], lines_[block + 1], scratch);
      if (operands.epilogue) operands.epilogue(block, scratch);
    });
  }

 private:
  int64_t written_floats() const { return std::ssize(spec_.columns) * spec_.image.channels; }

  const float* fetch_sources(const Rows& image, int64_t first, int64_t last,
                             Scratch& scratch) const {
    const auto [height, width, channels] = spec_.image;
    int64_t least = INT64_MAX, most = -1;
    for (int64_t line = first; line < last && image.prologue; ++line) {
      for (const Term& term : spec_.rows[line % height_]) {
        least = std::min(least, line / height_ * height + term.source);
        most = std::max(most, line / height_ * height + term.source);
      }
    }
    return most < 0 ? image.data
                    : image.fetch(least * width, (most + 1) * width, channels, scratch);
  }

  void run_lines(const ContractionOperands& operands, int64_t first, int64_t last,
                 Scratch& scratch) const {
    const Scratch::Frame frame(scratch);
    const int64_t channels = spec_.image.channels, read = spec_.image.width * channels;
    const float* images = fetch_sources(operands.a, first, last, scratch);
    auto* blended = scratch.take<float>(read);
    for (int64_t line = first; line < last; ++line) {
      const std::vector<Term>& sources = spec_.rows[line % height_];
      const float* image = images + line / height_ * spec_.image.elements();
      const bool is_copy = sources.size() == 1 && sources[0].weight == 1;
      if (!is_copy) blend(sources, image, read, blended);
      const float* from = is_copy ? image + sources[0].source * read : blended;
      float* to = operands.result + line * written_floats();
      for (const std::vector<Term>& terms : spec_.columns)
        blend(terms, from, channels, std::exchange(to, to + channels));
    }
  }

  ResampleSpec spec_;
  int64_t height_;  // Of the result.
  Sizes lines_;
};

std::unique_ptr<Contraction> make_resampler(ResampleSpec spec) {
  return std::make_unique<Resampler>(std::move(spec));
}

}  // namespace

void add_resample(Kernels& table) { table.resample = make_resampler; }

}  // namespace markstep::kernels
