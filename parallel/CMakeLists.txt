kerf_folder(parallel
  EXCEPT ^nccl/  # the CUDA plug-in has those
  USES core proto
  LIBRARIES MPI::MPI_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(mpi/collective.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)  # vectorises the additions
