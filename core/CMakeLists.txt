kerf_folder(core EXCEPT ^cuda/ LIBRARIES Iconv::Iconv simdjson::simdjson xxhash::xxhash)
target_link_libraries(kerf_core PUBLIC fmt::fmt utf8cpp::utf8cpp)
set_source_files_properties(random.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno")
if(KERF_SANITIZE_THREADS)
  # The loader picks among its clones before the sanitizer has started.
  set_property(SOURCE random.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=thread)
endif()

include(CheckLibraryExists)
check_library_exists(${xxhash_LIBRARY} XXH3_64bits_dispatch "" KERF_XXHASH_DISPATCHES)
if(KERF_XXHASH_DISPATCHES)
  target_compile_definitions(kerf_core PRIVATE KERF_XXHASH_DISPATCHES)
endif()
