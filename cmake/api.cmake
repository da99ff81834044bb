# The public C++ API, with the files that `find_package(markstep)` reads.
add_library(markstep_api SHARED src/api/api.cpp)
target_include_directories(markstep_api PUBLIC include)
target_link_libraries(markstep_api PRIVATE markstep_frontend)
install(TARGETS markstep_api LIBRARY DESTINATION markstep)
install(DIRECTORY include DESTINATION markstep)
install(FILES cmake/markstep-config.cmake DESTINATION markstep/cmake)
