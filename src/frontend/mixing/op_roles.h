// What mixing must know of an op. Nearly all of it follows from the op's schema and tags.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

namespace markstep::frontend {

enum class Role : uint8_t {
  kLeftAlone,  // It is no tensor, the result is a view of it, or only its shape counts.
  kRead,
  kWritten,
  kStatistic,  // A norm's running statistic, which it updates even if its schema does not say so.
  kOnHost,     // The op reads it on the host, wherever it runs.
};

enum class OpKind : uint8_t {
  kPlain,
  kHostOnly,  // The device has no such tensors as it makes, or no kernel for it.
  kLookup,    // It picks elements of its first argument.
  kProduct,   // A matrix product.
  kTypeAs,
  kSet,
};

struct OpRoles {
  explicit OpRoles(const c10::OperatorHandle& op);

  // Whether any call of the op could have a tensor on the wrong side.
  bool can_mix() const { return has_several_operands || needs_host; }

  std::vector<Role> roles;  // One for each argument.
  OpKind kind = OpKind::kPlain;
  bool has_several_operands = false;
  // Whether something must be on the host, even if every tensor is on the device.
  bool needs_host = false;
  // Whether the device takes a host tensor with no axes as a number.
  bool takes_numbers = false;
  // The places of some arguments, or -1.
  int left_factor = -1;    // Of a product. The right one follows it.
  int sparse_flag = -1;    // It asks for a sparse gradient.
  int training_flag = -1;  // It asks for the statistics to be updated.
};

}  // namespace markstep::frontend
