// How PyTorch's dtypes are held on a plugin's devices.
#pragma once

#include <string_view>

#include "support/dtype.h"

namespace markstep::pjrt {

inline constexpr DType kU16{27}, kU32{28}, kU64{29}, kComplex64{9}, kComplex128{10};

// Dtypes that StableHLO lacks are only ever moved, so unsigned integers stand in for them. Booleans
// are bytes, because a storage that is seen as booleans may hold any other data as well.
DType held_as(DType dtype);

// As StableHLO writes it. Here `kBool` is a predicate.
std::string_view element_name(DType dtype);

bool is_float(DType dtype);

}  // namespace markstep::pjrt
