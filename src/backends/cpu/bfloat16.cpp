#include "backends/cpu/bfloat16.h"

#include "backends/cpu/emit/library_tiles.h"
#include "backends/cpu/instruction_set.h"
#include "support/environment.h"

namespace markstep::cpu {
namespace {

using enum Target::Bfloat16;

// On Intel's CPUs, `vdpbf16ps` multiplies no more than float32 does in the same time.
bool are_pairs_faster() {
#ifdef __x86_64__
  return has_bfloat16_instructions() && __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

Target::Bfloat16 named_bfloat16(const std::string& name, bool has_avx512_kernels) {
  if (name == "widened") return kWidened;
  if (name != "pairs" && name != "tiles") {
    fail(ErrorKind::kValue, text("{} must be one of widened, pairs, tiles, not '{}'",
                                 environment::kBfloat16.name, name));
  }
  // The kernels for other instruction sets emulate pairs.
  if (!has_bfloat16_instructions() && (has_avx512_kernels || name == "tiles")) {
    fail(ErrorKind::kValue,
         text("{} is '{}', but this CPU has no AVX512-BF16", environment::kBfloat16.name, name));
  }
  return name == "pairs" ? kPairs : kTiles;
}

}  // namespace

bool has_bfloat16_instructions() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

Target::Bfloat16 host_bfloat16() {
  static const Target::Bfloat16 kChosen = [] {
    const bool has_avx512_kernels = std::string_view(chosen_kernels().instruction_set) == "avx512";
    if (const std::string name = environment::kBfloat16.value(); !name.empty())
      return named_bfloat16(name, has_avx512_kernels);
    if (!has_avx512_kernels || !has_bfloat16_instructions()) return kWidened;
    return library_can_use_amx() ? kTiles : are_pairs_faster() ? kPairs : kWidened;
  }();
  return kChosen;
}

kernels::Precision precision_of(DType dtype, const Target& target) {
  return {.dtype = dtype,
          .multiplies_pairs = dtype == DType::kBF16 && target.features.bfloat16 != kWidened,
          .multiply_tiles = library_has_tiles(dtype, target) ? multiply_library_tiles : nullptr};
}

}  // namespace markstep::cpu
