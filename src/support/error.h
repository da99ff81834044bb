#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "support/format.h"

namespace markstep {

// Each becomes the Python exception that eager PyTorch raises for that kind of fault.
enum class ErrorKind : uint8_t { kRuntime, kIndex, kValue, kNotImplemented, kOutOfMemory };

[[noreturn]] void fail(ErrorKind kind, const std::string& message);
// Throws the exception being handled again, with a note at the end of its message.
[[noreturn]] void rethrow_with(const std::string& note);
// The exception's message, without a C++ backtrace.
std::string message_of(const std::exception_ptr& error);
[[noreturn]] void fail_invariant(const char* file, int line, const std::string& message);

}  // namespace markstep

// Raises for a mistake in the user's program.
#define MS_REQUIRE(condition, ...)                                                      \
  do {                                                                                  \
    if (!(condition)) [[unlikely]] {                                                    \
      ::markstep::fail(::markstep::ErrorKind::kRuntime, ::markstep::text(__VA_ARGS__)); \
    }                                                                                   \
  } while (false)

// Raises for a fault in markstep itself.
#define MS_INVARIANT(condition, ...)                                                 \
  do {                                                                               \
    if (!(condition)) [[unlikely]] {                                                 \
      ::markstep::fail_invariant(__FILE__, __LINE__, ::markstep::text(__VA_ARGS__)); \
    }                                                                                \
  } while (false)
