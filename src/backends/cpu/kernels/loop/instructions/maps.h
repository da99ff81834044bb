// Turns a function of vectors into an instruction that maps it over a tile.
#pragma once

#include <ATen/cpu/vec/vec.h>

#include <utility>

#include "backends/cpu/kernels/loop/registers.h"
#include "backends/cpu/kernels/math.h"
#include "backends/cpu/scalar/elements.h"

namespace markstep::kernels {

// A partial vector takes much code, so all instructions share these two.
template <class T>
[[gnu::noinline]] at::vec::Vectorized<T> load_partly(const T* from, int64_t count) {
  return at::vec::Vectorized<T>::loadu(from, count);
}
template <class T>
[[gnu::noinline]] void store_partly(at::vec::Vectorized<T> vector, T* to, int64_t count) {
  vector.store(to, count);
}

template <auto kBody, class T, class... Cursors>
void map_vectors(T* to, int64_t count, Cursors... from) {
  using Vector = at::vec::Vectorized<T>;
  constexpr int64_t kWidth = Vector::size();
  static_assert(kStride % kWidth == 0);
  for (; count >= kStride; count -= kStride, to += kStride, ((from.data += from.advance), ...)) {
#pragma GCC unroll 2
    for (int64_t at = 0; at < kStride; at += kWidth) {
      kBody(Vector::loadu(from.data + at)...).store(to + at);
    }
  }
  int64_t at = 0;
#pragma GCC unroll 1
  for (; at + kWidth <= count; at += kWidth) kBody(Vector::loadu(from.data + at)...).store(to + at);
  if (at < count)
    store_partly<T>(kBody(load_partly(from.data + at, count - at)...), to + at, count - at);
}

// `kBody` takes PyTorch's vectors of `T`, so that results round as eager's do.
template <class T, auto kBody, int kArity = 1>
void on_vectors(std::byte* result, const Register* registers, const int* arguments, int64_t count) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    map_vectors<kBody>(reinterpret_cast<T*>(result), count,
                       scalar::Cursor<T>(registers[arguments[kIndex]])...);
  }(std::make_integer_sequence<int, kArity>());
}

// `kBody` is one of our own functions of float32.
template <math::Lanes (*kBody)(math::Lanes)>
void on_lanes(std::byte* result, const Register* registers, const int* arguments, int64_t count) {
  auto* to = reinterpret_cast<float*>(result);
  scalar::Cursor<float> from(registers[arguments[0]]);
  for (; count >= kStride; count -= kStride, to += kStride, from.data += from.advance) {
#pragma GCC unroll 2
    for (int64_t at = 0; at < kStride; at += kLanes)
      store(to + at, kBody(load(from.data + at)).value);
  }
#pragma GCC unroll 1
  for (int64_t at = 0; at < count; at += kLanes) {
    store(to + at, kBody(load(from.data + at, count - at)).value, count - at);
  }
}

}  // namespace markstep::kernels
