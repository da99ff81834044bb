#include "backends/pjrt/c_api/library.h"

#include <dlfcn.h>
#include <unistd.h>

namespace markstep::pjrt {
namespace {

// From here on a plugin has every function that we call, and reads StableHLO as we write it.
constexpr int kLeastMinorVersion = 54;

}  // namespace

Library::Library(const PluginFile& file) : process_(getpid()) {
  void* handle = dlopen(file.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  MS_REQUIRE(handle != nullptr, "cannot load the PJRT plugin {}: {}. {}", file.path, dlerror(),
             file.remedy);
  if (void* entry = dlsym(handle, "GetPjrtApi"))
    api_ = reinterpret_cast<const PJRT_Api* (*)()>(entry)();
  MS_REQUIRE(api_ != nullptr, "{} is not a PJRT plugin: it offers no API through GetPjrtApi. {}",
             file.path, file.remedy);
  const PJRT_Api_Version& version = api_->pjrt_api_version;
  MS_REQUIRE(version.major_version == PJRT_API_MAJOR && version.minor_version >= kLeastMinorVersion,
             "the PJRT plugin {} is too {}: its API is version {}.{}, and markstep needs {}.{} or "
             "a later {}.x. {}",
             file.path, version.major_version > PJRT_API_MAJOR ? "new" : "old",
             version.major_version, version.minor_version, PJRT_API_MAJOR, kLeastMinorVersion,
             PJRT_API_MAJOR, file.remedy);
}

bool Library::is_own_process() const noexcept { return getpid() == process_; }

void Library::require_own_process() const {
  MS_REQUIRE(is_own_process(),
             "a forked child cannot use the PJRT plugin that its parent started, whose threads are "
             "gone. Start the process with the 'spawn' method, or give it CPU tensors.");
}

void Library::await(PJRT_Event* event, std::string_view action) const {
  if (event == nullptr) return;
  Arguments<PJRT_Event_Await_Args> waiting;
  Arguments<PJRT_Event_Destroy_Args> freeing;
  waiting.event = freeing.event = event;
  PJRT_Error* error = api_->PJRT_Event_Await(&waiting);
  attempt(api_->PJRT_Event_Destroy, freeing);
  check(error, action);
}

void Library::check(PJRT_Error* error, std::string_view action) const {
  if (error == nullptr) return;
  Arguments<PJRT_Error_Message_Args> message;
  Arguments<PJRT_Error_GetCode_Args> code;
  message.error = code.error = error;
  api_->PJRT_Error_Message(&message);
  attempt(api_->PJRT_Error_GetCode, code);
  const std::string reason(message.message, message.message_size);
  discard(error);
  fail(code.code == PJRT_Error_Code_RESOURCE_EXHAUSTED ? ErrorKind::kOutOfMemory
       : code.code == PJRT_Error_Code_UNIMPLEMENTED    ? ErrorKind::kNotImplemented
                                                       : ErrorKind::kRuntime,
       text("the PJRT plugin could not {}: {}", action, reason));
}

bool Library::discard(PJRT_Error* error) const noexcept {
  if (error == nullptr) return false;
  Arguments<PJRT_Error_Destroy_Args> freeing;
  freeing.error = error;
  api_->PJRT_Error_Destroy(&freeing);
  return true;
}

}  // namespace markstep::pjrt
