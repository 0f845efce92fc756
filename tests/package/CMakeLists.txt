set(check ${CMAKE_CURRENT_SOURCE_DIR}/check.sh)

# It builds the whole library again, so it runs only with `ctest -C slow`.
add_test(NAME package.fetched CONFIGURATIONS slow
         COMMAND ${check} fetched ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
                 -DBRAZE_CUDA_INCLUDE_DIR=${BRAZE_CUDA_INCLUDE_DIR}
                 -DBRAZE_NVRTC_HINT=${BRAZE_NVRTC_HINT})
if(NOT BRAZE_CPU)
  return()
endif()

# A sanitized library does not link into a plain program.
if(NOT BRAZE_SANITIZE)
  add_test(NAME package.installed
           COMMAND ${check} installed ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
endif()
