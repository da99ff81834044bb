#pragma once

namespace markstep::frontend {

// Makes PyTorch's `xla` device work, once for the process. It starts no device and no thread.
void install();

}  // namespace markstep::frontend
