braze_layer(braze_scheduler target.cpp)
target_link_libraries(braze_scheduler PUBLIC braze_ir)
