# Defines the target `torch` from the installed wheel. `find_package(Torch)` would demand a CUDA
# toolkit wherever that wheel is a CUDA build.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "
import importlib.metadata, importlib.util
folder = importlib.util.find_spec('torch').submodule_search_locations[0]
print(folder, importlib.metadata.version('torch'), sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE torch_is_missing)
if(torch_is_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install it first: pip install torch")
endif()
list(GET torch_facts 0 TORCH_DIR)
list(GET torch_facts 1 TORCH_VERSION)
message(STATUS "Building for PyTorch ${TORCH_VERSION}")

add_library(torch INTERFACE IMPORTED)
target_include_directories(torch SYSTEM INTERFACE ${TORCH_DIR}/include)
target_link_libraries(torch INTERFACE ${TORCH_DIR}/lib/libtorch_cpu.so ${TORCH_DIR}/lib/libc10.so)

# Read at import, before the engine is loaded.
file(WRITE ${PROJECT_BINARY_DIR}/torch_version.txt ${TORCH_VERSION})
install(FILES ${PROJECT_BINARY_DIR}/torch_version.txt DESTINATION markstep)
