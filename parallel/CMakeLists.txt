kerf_folder(parallel
  SOURCES buffers.cpp hang_report.cpp nccl_terms.cpp pulse.cpp schedule.cpp simulator.cpp transfers.cpp
    mpi/collective.cpp mpi/hang_up.cpp mpi/hotline.cpp mpi/mpi_transport.cpp mpi/mpirun.cpp mpi/mpirun_hold.cpp
    mpi/ring.cpp mpi/watchdog.cpp mpi/window.cpp mpi/world.cpp
  USES core proto
  LIBRARIES MPI::MPI_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(mpi/collective.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)  # vectorises the additions
