// Compiled programs, a file for each.
//
// A file holds a line with the format's version, a line with the digest of its key and its
// contents, then the contents. It is written under another name and then renamed, so processes that
// share the folder see all of an entry or none.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace markstep::pjrt {

// In hexadecimal.
std::string digest_of(const std::string& bytes);

class DiskCache {
 public:
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // `key` is a digest. Nothing if the entry is missing, damaged or of another version.
  std::optional<std::string> load(const std::string& key) const;
  // Raises if the folder cannot be written.
  void store(const std::string& key, const std::string& contents) const;

 private:
  std::filesystem::path path_of(const std::string& key) const { return folder_ / (key + ".pjrt"); }

  std::filesystem::path folder_;
};

}  // namespace markstep::pjrt
