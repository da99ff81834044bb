#include "backends/pjrt/plugin/disk_cache.h"

#include <c10/util/hash.h>

#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "support/error.h"

namespace markstep::pjrt {
namespace {

constexpr std::string_view kFormatLine = "markstep compiled program, format 1";

}  // namespace

std::string digest_of(const std::string& bytes) { return c10::sha1(bytes).str(); }

std::optional<std::string> DiskCache::load(const std::string& key) const {
  std::ifstream file(path_of(key), std::ios::binary);
  std::string format, digest;
  if (!std::getline(file, format) || format != kFormatLine || !std::getline(file, digest))
    return std::nullopt;
  std::ostringstream rest;
  rest << file.rdbuf();
  std::string contents = std::move(rest).str();
  if (digest != digest_of(key + contents)) return std::nullopt;
  return contents;
}

void DiskCache::store(const std::string& key, const std::string& contents) const {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  MS_REQUIRE(!error, "cannot make {}: {}", folder_.string(), error.message());
  // The name is random, since processes on hosts that share a folder may have the same process id.
  std::random_device random;
  const std::filesystem::path draft = folder_ / text("{}.{:x}{:x}.tmp", key, random(), random());
  std::ofstream file(draft, std::ios::binary);
  file << kFormatLine << '\n' << digest_of(key + contents) << '\n' << contents;
  file.close();
  if (file) {
    std::filesystem::rename(draft, path_of(key), error);
  } else {
    error.assign(errno != 0 ? errno : EIO, std::generic_category());
  }
  std::error_code already_gone;
  std::filesystem::remove(draft, already_gone);
  MS_REQUIRE(!error, "cannot write to {}: {}", folder_.string(), error.message());
}

}  // namespace markstep::pjrt
