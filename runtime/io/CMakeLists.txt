# The readers need nothing else of the runtime, so the fuzzers link them alone.
add_library(braze_readers OBJECT npy_read.cpp safetensors.cpp source.cpp)
target_link_libraries(braze_readers PUBLIC braze_ir PRIVATE nlohmann_json::nlohmann_json)

add_library(braze_io OBJECT npy_write.cpp random_input.cpp summary.cpp traffic.cpp)
target_link_libraries(braze_io PRIVATE braze_ir)
