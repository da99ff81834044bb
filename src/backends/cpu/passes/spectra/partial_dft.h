// Part of a Fourier transform in single precision, as a real matmul along each axis.
#pragma once

#include "backends/cpu/passes/spectra/box.h"
#include "ir/ops/fft.h"

namespace markstep::cpu::spectra {

class PartialDft {
 public:
  // The input is zero outside `nonzero`, and only the results in `needed` are read.
  PartialDft(const Fft& op, const Type& input, const Box& nonzero, const Box& needed);

  // The elements that it reads, and those that it computes.
  const Box& read() const { return read_; }
  const Box& written() const { return written_; }

  bool beats_fft() const;
  // Both x and the result hold just the elements of their boxes.
  Value emit(Value x) const;

 private:
  struct ComplexParts {
    Value real, imaginary;  // A real number has no second part.
  };

  // The transform's matrix along an axis, as [written, read].
  ComplexParts matrix(Graph& graph, int64_t axis) const;
  double scale_along(int64_t axis) const;
  // One stage, on a value that has `axis` at `place`.
  ComplexParts multiplied(ComplexParts z, int64_t axis, int64_t place) const;
  ComplexParts transformed(ComplexParts z, int64_t axis, int64_t place) const;

  Fft op_;
  Dims signal_;  // The shape, with the halved axis at its full length.
  Box read_, written_;
  Dims memory_order_, stages_;  // The stages are the transformed axes, in their turn.
};

}  // namespace markstep::cpu::spectra
