// Which taps of a convolution's window each pixel uses.
//
// Pixels that use the same taps form a group: the interior, each edge and corner, and each phase of
// a strided gradient. Within a group every tap is a fixed distance from the pixel's first, so a
// kernel reads the image in place, needs no padding, and multiplies no zeros.
#pragma once

#include <vector>

#include "backends/cpu/kernels/conv/oriented_convolution.h"
#include "backends/cpu/kernels/gemm/row_gemm.h"

namespace markstep::kernels {

class TapGroups {
 public:
  // Rows are the pixels of the written image.
  explicit TapGroups(const OrientedConvolution& conv);

  // The range must be some whole images, or some whole lines of one image.
  BlockRows rows_between(int64_t first, int64_t last, Scratch& scratch) const;

 private:
  // The positions along one axis that use the same taps.
  struct Class {
    Sizes taps, distances;
    // The positions in rising order, and for each the position that its first tap reads.
    Sizes positions = {}, origins = {};
  };

  // A written image, and the image that its first tap reads.
  struct ImagePair {
    int64_t written, read;
  };

  std::vector<Class> classify(const Window& window, int64_t written, int64_t read) const;
  void add_segments(const Class& plane, const Class& row, const Class& column);
  // Those of the written images [first, last) whose planes are of this class.
  std::span<const ImagePair> images_of(const Class& plane, int64_t first, int64_t last,
                                       Scratch& scratch) const;

  OrientedConvolution conv_;
  ImageSize read_, written_;
  std::vector<Class> planes_, rows_, columns_;
  std::vector<std::vector<Segment>> segments_;  // For each triple of classes.
};

}  // namespace markstep::kernels
