cmake_minimum_required(VERSION 3.22)
project(braze VERSION 0.1.0 DESCRIPTION "A JIT kernel-fusion compiler" LANGUAGES C CXX)

option(BRAZE_CPU "Build the CPU backend, which needs LLVM" ON)
option(BRAZE_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(ir)
add_subdirectory(scheduler)
add_subdirectory(codegen)
