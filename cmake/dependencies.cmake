# Finds the libraries that the project builds on.
find_package(fmt REQUIRED)

if(BRAZE_CPU)
  find_package(LLVM REQUIRED CONFIG HINTS /usr/lib/llvm-19)
  add_library(braze_llvm INTERFACE)
  target_include_directories(braze_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
  target_link_libraries(braze_llvm INTERFACE LLVM)
endif()
