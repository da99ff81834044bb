// Starts a plugin's client, and compiles for its devices.
#include <pjrt_compile_options.h>  // The build writes it.

#include <filesystem>
#include <fstream>

#include "backends/pjrt/c_api/array.h"
#include "backends/pjrt/c_api/executable.h"
#include "backends/pjrt/plugin/compiler_flags.h"

namespace markstep::pjrt {
namespace {

std::string attribute_text(const PJRT_NamedValue& attribute) {
  std::string name(attribute.name, attribute.name_size);
  switch (attribute.type) {
    case PJRT_NamedValue_kString:
      return text("{}={}", name, std::string_view(attribute.string_value, attribute.value_size));
    case PJRT_NamedValue_kInt64:
      return text("{}={}", name, attribute.int64_value);
    case PJRT_NamedValue_kInt64List:
      return text("{}={}", name,
                  joined(std::span(attribute.int64_array_value, attribute.value_size), "."));
    default:
      return name;
  }
}

// Code for the host uses all the instructions that the compiling machine has.
std::string host_features() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return line;
  }
  return {};
}

struct Client {
  explicit Client(const PluginFile& file) : library(file) {
    Arguments<PJRT_Plugin_Initialize_Args> initializing;
    library.call(library->PJRT_Plugin_Initialize, initializing, "initialize");
    create(file);
    Arguments<PJRT_Client_PlatformName_Args> name;
    Arguments<PJRT_Client_PlatformVersion_Args> version;
    Arguments<PJRT_Plugin_Attributes_Args> attributes;
    name.client = version.client = handle;
    library.call(library->PJRT_Client_PlatformName, name, "name its platform");
    library.call(library->PJRT_Client_PlatformVersion, version, "name its version");
    library.call(library->PJRT_Plugin_Attributes, attributes, "list its attributes");
    const std::string_view platform(name.platform_name, name.platform_name_size);
    is_on_host = platform == "cpu";
    std::error_code unknown_size;
    identity = text("{}\n{}\nAPI {}\n{} bytes\n{}\n{}", platform,
                    std::string_view(version.platform_version, version.platform_version_size),
                    library->pjrt_api_version.minor_version,
                    std::filesystem::file_size(file.path, unknown_size),
                    is_on_host ? host_features() : "", compiler_flags());
    for (const PJRT_NamedValue& each : std::span(attributes.attributes, attributes.num_attributes))
      identity += attribute_text(each) + '\n';
  }

  void create(const PluginFile& file) {
    // The CUDA plugin would take most of every GPU's memory, from PyTorch and from other replicas.
    // Other plugins may refuse the option.
    constexpr std::string_view kPreallocate = "preallocate";
    Arguments<PJRT_NamedValue> option;
    option.name = kPreallocate.data();
    option.name_size = kPreallocate.size();
    option.type = PJRT_NamedValue_kBool;
    option.bool_value = false;
    option.value_size = 1;
    Arguments<PJRT_Client_Create_Args> creating;
    creating.create_options = &option;
    creating.num_options = file.path.ends_with("xla_cuda_plugin.so") ? 1 : 0;
    try {
      library.call(library->PJRT_Client_Create, creating, "start");
    } catch (...) {
      fail(ErrorKind::kRuntime, text("{} ({}). Check that its hardware and driver are there. {}",
                                     message_of(std::current_exception()), file.path, file.remedy));
    }
    handle = creating.client;
  }

  Library library;
  PJRT_Client* handle = nullptr;
  bool is_on_host = false;
  std::string identity;
};

class PluginDevice final : public Accelerator {
 public:
  PluginDevice(const Client& client, PJRT_Device* device)
      : client_(client), library_(client.library), device_(device) {
    constexpr std::string_view kAction = "describe a device";
    Arguments<PJRT_Device_GetDescription_Args> describing;
    describing.device = device;
    library_.call(library_->PJRT_Device_GetDescription, describing, kAction);
    Arguments<PJRT_DeviceDescription_Id_Args> id;
    Arguments<PJRT_DeviceDescription_Kind_Args> kind;
    id.device_description = kind.device_description = describing.device_description;
    library_.call(library_->PJRT_DeviceDescription_Id, id, kAction);
    library_.call(library_->PJRT_DeviceDescription_Kind, kind, kAction);
    kind_.assign(kind.device_kind, kind.device_kind_size);
    MS_REQUIRE(id.id >= 0 && id.id < std::ssize(kDeviceOptions),
               "the PJRT plugin has a device with id {}, but markstep is built for ids 0 to {}",
               id.id, std::ssize(kDeviceOptions) - 1);
    options_ = kDeviceOptions[id.id];
    if (client.is_on_host) options_ += kCpuOptions;
  }

  std::string identity() const override { return client_.identity + kind_ + '\n' + options_; }

  ArrayPtr upload(const Type& type, const void* bytes) const override {
    return PluginArray::upload(library_, client_.handle, device_, type, bytes);
  }

  ExecutablePtr compile(const std::string& stablehlo) const override {
    constexpr std::string_view kFormat = "mlir";
    Arguments<PJRT_Program> program;
    program.code = const_cast<char*>(stablehlo.data());
    program.code_size = stablehlo.size();
    program.format = kFormat.data();
    program.format_size = kFormat.size();
    Arguments<PJRT_Client_Compile_Args> compiling;
    compiling.client = client_.handle;
    compiling.program = &program;
    compiling.compile_options = options_.data();
    compiling.compile_options_size = options_.size();
    library_.call(library_->PJRT_Client_Compile, compiling, "compile a program");
    return adopt_executable(library_, compiling.executable, client_.is_on_host);
  }

  ExecutablePtr deserialize(std::string_view bytes) const override {
    Arguments<PJRT_Executable_DeserializeAndLoad_Args> loading;
    loading.client = client_.handle;
    loading.serialized_executable = bytes.data();
    loading.serialized_executable_size = bytes.size();
    library_.call(library_->PJRT_Executable_DeserializeAndLoad, loading, "load a program");
    return adopt_executable(library_, loading.loaded_executable, client_.is_on_host);
  }

 private:
  const Client& client_;
  const Library& library_;
  PJRT_Device* device_;
  std::string kind_, options_;
};

}  // namespace

std::vector<std::unique_ptr<Accelerator>> open_plugin(const PluginFile& file) {
  // Never destroyed, since tensors may outlive every static object.
  const Client& client = *new Client(file);
  Arguments<PJRT_Client_AddressableDevices_Args> listing;
  listing.client = client.handle;
  client.library.call(client.library->PJRT_Client_AddressableDevices, listing, "list its devices");
  MS_REQUIRE(listing.num_addressable_devices != 0, "the PJRT plugin {} finds no device", file.path);
  std::vector<std::unique_ptr<Accelerator>> devices;
  for (PJRT_Device* each : std::span(listing.addressable_devices, listing.num_addressable_devices))
    devices.push_back(std::make_unique<PluginDevice>(client, each));
  return devices;
}

}  // namespace markstep::pjrt
