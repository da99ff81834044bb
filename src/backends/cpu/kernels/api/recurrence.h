// The part of an LSTM or GRU layer that must go step by step. Rows are those of a packed sequence:
// all that are running at the first step, then at the second, and so on. Everything is dense.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/api/partitioner.h"

namespace markstep::kernels {

struct RecurrenceSpec {
  bool is_lstm, is_reversed;
  int64_t steps, batch, width;
  Partitioner partitioner = {};

  int64_t gates() const { return is_lstm ? 4 : 3; }
};

// Each is [batch, width]. A GRU has no cell, and neither reads nor writes one.
template <class Float>
struct States {
  Float *hidden, *cell;
};

// For each row: its four gates' activations, and the states that it started from.
template <class Float>
struct RecurrenceRecord {
  Float* gates;
  States<Float> before;
};

struct RecurrenceForward {
  const int64_t*
      running;           // At each step, how many sequences. It starts at `batch` and never rises.
  const float* weights;  // [gates * width, width]
  const float *inputs, *bias;  // Both are added to the gates.
  States<const float> first;
  float* outputs;
  States<float> last;
  RecurrenceRecord<float> record;
};

struct RecurrenceBackward {
  const int64_t* running;
  const float* weights;
  RecurrenceRecord<const float> record;
  const float* outputs_grad;
  States<const float> last_grad;
  float* inputs_grad;
  float* products_grad;  // Of the hidden state's products. An LSTM's is `inputs_grad`.
  States<float> first_grad;
};

}  // namespace markstep::kernels
