cmake_minimum_required(VERSION 3.25)
project(kerf VERSION 0.2.0 LANGUAGES C CXX)

option(KERF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KERF_FUZZ "With clang and KERF_SANITIZE: build for libFuzzer, as tests/fuzz/run.sh does" OFF)
option(KERF_UNITY "Compile files in batches: faster from cold, slower after an edit" OFF)
option(BUILD_TESTING "Build the tests" ON)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/SentencePiece.cmake)
include(cmake/Cuda.cmake)
include(cmake/Embed.cmake)
include(cmake/Commit.cmake)

foreach(folder core proto parallel model data checkpoint coordinator worker cli bench)
  add_subdirectory(${folder})
endforeach()
include(cmake/Install.cmake)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
