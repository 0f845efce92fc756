# Without BRAZE_FUZZ the sources are only listed, so that lint knows how to compile them.
function(braze_fuzzer name)
  if(BRAZE_FUZZ)
    add_executable(${name} ${name}.cpp)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
  endif()
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

braze_fuzzer(npy_fuzzer braze_readers)
braze_fuzzer(safetensors_fuzzer braze_readers)
braze_fuzzer(text_fuzzer braze_ir)
