#include "backends/pjrt/plugin/compiler_flags.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/environment.h"
#include "support/error.h"

namespace markstep::pjrt {
namespace {

std::string flag_file_contents(const std::string& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable)) return {};
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return std::move(contents).str();
}

}  // namespace

std::string compiler_flags() {
  constexpr std::string_view kFlagFile = "--flagfile=";
  std::string all;
  for (const EnvironmentVariable& variable : {environment::kXlaFlags, environment::kTpuFlags}) {
    const std::string flags = variable.value();
    // XLA takes a value that is no list of flags for the name of a file.
    all += text("{}={}\n{}\n", variable.name, flags, flag_file_contents(flags));
    std::istringstream words(flags);
    for (std::string word; words >> word;) {
      if (word.starts_with(kFlagFile)) all += flag_file_contents(word.substr(kFlagFile.size()));
    }
  }
  return all;
}

}  // namespace markstep::pjrt
