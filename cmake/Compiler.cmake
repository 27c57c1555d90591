set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEBUG "-O1 -g1")

# Everything that kerf's own code is compiled with.
add_library(kerf_options INTERFACE)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${KERF_WERROR})
target_compile_options(kerf_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wnon-virtual-dtor;-Wno-missing-field-initializers>")
target_include_directories(kerf_options INTERFACE ${PROJECT_SOURCE_DIR})

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

if(KERF_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
if(KERF_SANITIZE_THREADS)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=thread>")
  add_link_options(-fsanitize=thread)
endif()
if(KERF_FUZZ)
  target_compile_options(kerf_options INTERFACE -fsanitize=fuzzer-no-link -gline-tables-only)
endif()

# kerf_sources(OUT) lists the C++ sources in and under the current folder.
function(kerf_sources out)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# Most of a file's time goes on the libraries' headers, so each folder's files are compiled as one. Files with flags of
# their own are still compiled alone.
function(kerf_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KERF_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "^/")
  foreach(source ${sources})
    get_filename_component(folder ${source} DIRECTORY)
    string(MAKE_C_IDENTIFIER "all/${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# kerf_folder(NAME [EXCEPT regex] [USES our targets] [LIBRARIES others' targets]) makes the library kerf_NAME of the
# current folder's sources.
function(kerf_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "USES;LIBRARIES")
  kerf_sources(sources)
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  add_library(kerf_${name} STATIC ${sources})
  kerf_batch(kerf_${name})
  list(TRANSFORM arg_USES PREPEND kerf_)
  target_link_libraries(kerf_${name} PUBLIC kerf_options ${arg_USES} PRIVATE ${arg_LIBRARIES})
endfunction()
