// Finds the memory that a job may reuse because nothing needs it after the job.
#pragma once

#include "ir/graph.h"
#include "runtime/buffer.h"
#include "support/buffer_reuse.h"

namespace markstep {

// The blocks of those inputs that a read computed, and that no storage holds. Such inputs are
// mostly the activations that a backward pass has released. Other inputs are left out, since a
// loader's thread drops a batch at no fixed moment, and the blocks are part of the cache key.
std::vector<DonatedBlock> find_donated_blocks(const std::vector<BufferPtr>& inputs,
                                              const std::vector<Extension>& extensions);

// The outputs that join a little onto an input which a job computed, and which no storage holds.
std::vector<Extension> find_extensions(const Graph& graph, const std::vector<BufferPtr>& inputs);

}  // namespace markstep
