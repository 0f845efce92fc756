if(BRAZE_CPU)
  braze_test(compatibility_tests SOURCES stored_files_test.cpp LIBRARIES braze)
endif()
