cmake_minimum_required(VERSION 3.25)
project(mnist LANGUAGES CXX)

find_package(markstep REQUIRED)
add_executable(mnist mnist.cpp)
target_link_libraries(mnist PRIVATE markstep::markstep)
