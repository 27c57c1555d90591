kerf_folder(parallel
  EXCEPT ^nccl/  # the CUDA plug-in has those
  USES core proto
  LIBRARIES MPI::MPI_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(mpi/collective.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)  # vectorises the additions
if(KERF_SANITIZE_THREADS)
  target_compile_options(kerf_parallel PRIVATE -Wno-tsan)  # the window's fences are between processes
endif()
