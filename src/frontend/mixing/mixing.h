// Lets one call take tensors of the host and of the device, as a script that was written for the
// CPU does once its parameters have moved.
//
// Each such call runs on one side, and its other operands are copied there first. The copies are
// ordinary `to` calls above autograd, so gradients find their way back to each operand's own side.
#pragma once

#include <string>
#include <vector>

namespace c10 {
class OperatorHandle;
struct IValue;
}  // namespace c10

namespace markstep::frontend {

// It lasts for the rest of the process. Until then, no call passes through this folder's code.
void enable_mixing();

// Runs the call and returns true, if mixing is on and one of its tensors is on the wrong side.
bool try_mixed_call(const c10::OperatorHandle& op, std::vector<c10::IValue>& stack);

// Brings the ops that libraries have defined since the last time under mixing and autocast.
void adopt_custom_ops();

// Where the autograd node that this thread is running must send each gradient that is wanted.
std::vector<std::string> gradient_devices();

}  // namespace markstep::frontend
