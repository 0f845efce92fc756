# NAME.cpp becomes the program NAME_benchmark.
function(braze_benchmark name)
  add_executable(${name}_benchmark ${name}.cpp)
  target_link_libraries(${name}_benchmark PRIVATE ${ARGN})
endfunction()

braze_benchmark(overhead braze braze_cuda_headers benchmark::benchmark ${CMAKE_DL_LIBS})
braze_benchmark(suite braze_measure CLI11::CLI11 nlohmann_json::nlohmann_json)
braze_benchmark(scaling braze_codegen benchmark::benchmark)
