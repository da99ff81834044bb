#pragma once

#include <span>
#include <string>

namespace markstep::pjrt {

// Returns XLA's CompileOptionsProto, which PJRT_Client_Compile takes in serialized form. It asks
// for one replica and one partition on this device, with these of XLA's boolean flags turned off.
std::string serialize_compile_options(int device_id, std::span<const std::string> disabled_flags);

}  // namespace markstep::pjrt
