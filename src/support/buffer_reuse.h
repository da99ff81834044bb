// What the runtime tells a back end about the lifetimes of one program's inputs and outputs.
#pragma once

#include <cstdint>
#include <vector>

namespace markstep {

// A block of memory that holds only inputs that nothing needs after the program. The program may
// use the whole block for its temporaries, and each input's part after that input's last reader.
struct DonatedBlock {
  struct Input {
    int32_t index;
    int64_t offset;  // In bytes.

    bool operator==(const Input&) const = default;
  };

  int64_t bytes;
  std::vector<Input> inputs = {};

  bool operator==(const DonatedBlock&) const = default;
};

// An output that is an input with a little more joined on, as a cache of keys is after each token.
// Nothing needs the input after the program, so the output may continue it in its own memory.
struct Extension {
  int32_t output, input;

  bool operator==(const Extension&) const = default;
};

struct BufferReuse {
  std::vector<DonatedBlock> donated_blocks = {};
  // The last this many outputs are only saved for the rest of the step, as activations are for the
  // backward pass. They may stay in the program's arena, which is later donated as one block.
  int32_t saved_outputs = 0;
  std::vector<Extension> extensions = {};

  bool operator==(const BufferReuse&) const = default;
};

}  // namespace markstep
