# kerf_embed(TARGET NAME FILE) compiles a file's bytes into a target, whose sources then get them from
# `std::string_view kerf::embedded::NAME()`, in <embedded/NAME.h>. FILE may be made by the build. Call it in the folder
# that defines the target.
function(kerf_embed target name file)
  cmake_path(ABSOLUTE_PATH file)
  set(stem ${PROJECT_BINARY_DIR}/generated/embedded/${name})
  # Written now, so that the linters find it in a tree that is not built.
  file(CONFIGURE OUTPUT ${stem}.h CONTENT
    "#pragma once\n#include <string_view>\nnamespace kerf::embedded {\nstd::string_view ${name}();\n}\n")
  add_custom_command(
    OUTPUT ${stem}.cpp
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DINPUT=${file} -DOUTPUT=${stem}.cpp -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${file} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${stem}.cpp)
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
  set_source_files_properties(${stem}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  file(WRITE ${OUTPUT} "#include \"${NAME}.h\"
static const unsigned char kBytes[] = {${bytes}0};
std::string_view kerf::embedded::${NAME}() { return {reinterpret_cast<const char*>(kBytes), sizeof kBytes - 1}; }
")
endif()
