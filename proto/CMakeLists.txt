set(generated)
set(schemas config cluster manifest plan prepared report sentencepiece tensorboard)
list(TRANSFORM schemas APPEND .proto OUTPUT_VARIABLE schema_files)
foreach(schema ${schemas})
  set(stem ${PROJECT_BINARY_DIR}/generated/proto/${schema}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}/generated
            ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.proto
    DEPENDS ${schema_files})
  list(APPEND generated ${stem}.cc)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

# Generated code is a target of its own, to keep our warnings off it.
add_library(kerf_schemas STATIC ${generated})
target_include_directories(kerf_schemas SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(kerf_schemas PUBLIC protobuf::libprotobuf)

kerf_folder(proto USES schemas LIBRARIES fmt::fmt nlohmann_json::nlohmann_json)

set(commented ${PROJECT_BINARY_DIR}/generated/config_schema.pb)
add_custom_command(
  OUTPUT ${commented}
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --include_source_info --descriptor_set_out=${commented}
          ${CMAKE_CURRENT_SOURCE_DIR}/config.proto
  DEPENDS config.proto)
kerf_embed(kerf_proto config_schema ${commented})
