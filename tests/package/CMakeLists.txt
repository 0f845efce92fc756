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

set(page ${PROJECT_SOURCE_DIR}/docs/embedding.md)
add_custom_command(OUTPUT embedding_page.cpp DEPENDS ${page} extract_code.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DPAGE=${page} -DOUTPUT=embedding_page.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/extract_code.cmake)
add_executable(embedding_page embedding_page.cpp)
target_link_libraries(embedding_page PRIVATE braze)
add_dependencies(embedding_page braze_sim)
add_test(NAME package.embedding_page COMMAND embedding_page)
set_tests_properties(package.embedding_page PROPERTIES FIXTURES_REQUIRED empty_caches
  ENVIRONMENT BRAZE_CACHE_DIR=${BRAZE_TEST_CACHE_DIR}/embedding_page
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${BRAZE_SIM_DIR})
