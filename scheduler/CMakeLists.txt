braze_layer(braze_scheduler
  build_fusion.cpp coordinates.cpp cpu_reduction.cpp expand.cpp expand_ops.cpp facts.cpp
  fusion.cpp gpu_reduction.cpp index_bits.cpp lanes.cpp members.cpp merge_rules.cpp nest.cpp
  passes.cpp placement.cpp pointwise.cpp program.cpp scalar_builder.cpp scatter.cpp schedule.cpp
  scheduler.cpp segmenter.cpp specialise.cpp target.cpp transpose.cpp vector_width.cpp)
target_link_libraries(braze_scheduler PUBLIC braze_ir)
