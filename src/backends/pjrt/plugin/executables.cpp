#include "backends/pjrt/plugin/executables.h"

#include <c10/util/Exception.h>

#include <cstdio>

#include "backends/pjrt/plugin/disk_cache.h"
#include "support/environment.h"
#include "support/metrics.h"

namespace markstep::pjrt {

ExecutablePtr Executables::get(const std::string& stablehlo) {
  const std::string key = digest_of(accelerator_.identity() + stablehlo);
  if (ExecutablePtr found = in_use_[key].lock()) return found;
  if (environment::kDumpStableHlo.enabled()) std::fputs(stablehlo.c_str(), stderr);
  std::erase_if(in_use_, [](const auto& entry) { return entry.second.expired(); });
  ExecutablePtr made = load_or_compile(key, stablehlo);
  in_use_[key] = made;
  return made;
}

ExecutablePtr Executables::load_or_compile(const std::string& key,
                                           const std::string& stablehlo) const {
  const auto compile = [&] {
    const Timed timed(metric("PluginCompileTime", Unit::kNanoseconds));
    return accelerator_.compile(stablehlo);
  };
  const std::string folder = environment::kDiskCache.value();
  if (folder.empty()) return compile();
  const bool is_read_only = environment::kDiskCacheReadOnly.enabled();
  const DiskCache cache(folder);
  if (const auto entry = cache.load(key)) {
    try {
      ExecutablePtr loaded = accelerator_.deserialize(*entry);
      counter("PersistentCacheHit").add();
      return loaded;
    } catch (const c10::Error&) {
      counter("PersistentCacheDeserializeFailure").add();
    }
  }
  counter("PersistentCacheMiss").add();
  ExecutablePtr compiled = compile();
  try {
    if (!is_read_only) cache.store(key, compiled->serialize());
  } catch (const c10::Error& error) {
    // The program itself is sound, so the run goes on.
    TORCH_WARN_ONCE("compiled programs are not being kept: ", error.what_without_backtrace());
  }
  return compiled;
}

}  // namespace markstep::pjrt
