// C++ leaves the cast of a float to an integer type that cannot hold it undefined, so eager's
// result is the CPU's. On x86 a negative number wraps around in an unsigned type. Arm saturates,
// except for uint8.
#pragma once

namespace markstep::kernels {

#ifdef __aarch64__
inline constexpr bool kFloatToIntegerSaturates = true;
#else
inline constexpr bool kFloatToIntegerSaturates = false;
#endif

}  // namespace markstep::kernels
