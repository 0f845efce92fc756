braze_layer(braze_ir dtype.cpp number.cpp op.cpp tensor.cpp expr.cpp expr_bounds.cpp expr_divide.cpp expr_evaluate.cpp)
target_link_libraries(braze_ir PUBLIC fmt::fmt)
