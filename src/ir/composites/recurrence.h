// One direction of one layer of an LSTM or a GRU, in float32 or a 16-bit float. Its inputs have
// already been multiplied by their weights. The R rows are those of a packed sequence. A GRU takes
// any value for its cell, and its results for cells are empty.
//
// An LSTM's G = 4 gates are the input, forget, cell and output gates. A GRU's G = 3 are the reset,
// update and new gates, and its fourth activation is the hidden state's share of the new gate.
#pragma once

#include "ir/graph.h"

namespace markstep {

// (running: i64 [T], weights [G*W,W], inputs [R,G*W], bias [G*W], hidden [B,W], cell [B,W]) ->
// outputs [R,W], the last hidden and cell, and for the gradient: the activations [R,4*W], and the
// hidden and cell that each row started from.
struct Recurrence {
  static constexpr std::string_view kName = "recurrence";
  static constexpr Trait kTraits = kNoTraits;
  bool is_lstm, is_reversed;

  auto attrs() const { return std::tie(is_lstm, is_reversed); }
  Types infer(InputTypes in) const {
    const int64_t rows = in[2].shape[0], batch = in[4].shape[0], width = in[4].shape[1];
    const auto floats = [&](int64_t height, int64_t length) {
      return Type{in[1].dtype, {height, length}};
    };
    const int64_t cells = is_lstm ? width : 0;
    return {floats(rows, width),     floats(batch, width), floats(batch, cells),
            floats(rows, 4 * width), floats(rows, width),  floats(rows, cells)};
  }
};

// (running, weights, the last three results above, the gradients of the first three) -> the
// gradients of the inputs, of the first hidden and cell, and of a GRU's products with its weights.
struct RecurrenceGrads {
  static constexpr std::string_view kName = "recurrence_grads";
  static constexpr Trait kTraits = kNoTraits;
  bool is_lstm, is_reversed;

  auto attrs() const { return std::tie(is_lstm, is_reversed); }
  Types infer(InputTypes in) const {
    const DType dtype = in[1].dtype;
    const Type gates{dtype, {in[2].shape[0], in[1].shape[0]}}, state{dtype, in[6].shape},
        nothing{dtype, {0}};
    return {gates, state, is_lstm ? state : nothing, is_lstm ? nothing : gates};
  }
};

}  // namespace markstep
