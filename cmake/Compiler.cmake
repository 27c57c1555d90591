set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEBUG "-O1 -g")

# Everything that kerf's own code is compiled with. `cmake --compile-no-warning-as-error` lets a newer compiler by.
add_library(kerf_options INTERFACE)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
target_compile_options(kerf_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wnon-virtual-dtor;-Wno-missing-field-initializers>")
target_include_directories(kerf_options INTERFACE ${PROJECT_SOURCE_DIR})

if(KERF_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
if(KERF_FUZZ)
  target_compile_options(kerf_options INTERFACE -fsanitize=fuzzer-no-link -gline-tables-only)
endif()

# Most of a file's time goes on the libraries' headers. Files with flags of their own are still compiled alone.
function(kerf_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KERF_UNITY} UNITY_BUILD_BATCH_SIZE 10)
endfunction()

# kerf_folder(NAME SOURCES ... [USES our targets] [LIBRARIES others' targets]) makes the library kerf_NAME.
function(kerf_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LIBRARIES")
  add_library(kerf_${name} STATIC ${arg_SOURCES})
  kerf_batch(kerf_${name})
  list(TRANSFORM arg_USES PREPEND kerf_)
  target_link_libraries(kerf_${name} PUBLIC kerf_options ${arg_USES} PRIVATE ${arg_LIBRARIES})
endfunction()
