add_library(kerf_arrow MODULE json_values.cpp plugin.cpp)
target_link_libraries(kerf_arrow PRIVATE kerf_options rapidjson::rapidjson kerf_arrow_libraries)
kerf_batch(kerf_arrow)
set_target_properties(kerf_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
