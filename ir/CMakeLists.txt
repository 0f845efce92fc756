braze_layer(braze_ir expr.cpp expr_bounds.cpp expr_divide.cpp expr_evaluate.cpp)
target_link_libraries(braze_ir PUBLIC fmt::fmt)
