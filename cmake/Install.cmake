# What `cmake --install` and `cpack` lay out. Nothing holds the prefix, so an installed tree may be moved.
set(programs kerf)
install(TARGETS kerf DESTINATION bin)
if(KERF_HAS_CUDA)
  list(APPEND programs kerf_cuda)
  install(TARGETS kerf_cuda DESTINATION lib/kerf) # where core/plugin.cpp looks
endif()
if(KERF_HAS_ARROW)
  list(APPEND programs kerf_arrow)
  install(TARGETS kerf_arrow DESTINATION lib/kerf)
endif()
add_custom_target(kerf_programs DEPENDS ${programs})
# They go on finding an MPI or a toolkit outside the system's folders. The built files have the same search path, since
# CMake would otherwise pad theirs with empty entries, which stand for the working directory.
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
if(KERF_CONDA)
  # deploy/install.sh puts a copy of the environment there.
  set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/conda/lib)
  set_target_properties(kerf PROPERTIES INSTALL_RPATH $ORIGIN/../lib/kerf/conda/lib)
  foreach(program ${programs})
    set_property(TARGET ${program} APPEND PROPERTY INSTALL_RPATH ${KERF_CONDA}/lib)
  endforeach()
  # With the build's folder on the PATH, mpirun is then the one that fits.
  if(EXISTS ${KERF_CONDA}/bin/mpirun)
    file(CREATE_LINK ${KERF_CONDA}/bin/mpirun ${PROJECT_BINARY_DIR}/mpirun SYMBOLIC)
  endif()
endif()
if(KERF_ARROW_FILES)
  set_target_properties(kerf_arrow PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH OFF)
  install(FILES ${KERF_ARROW_FILES} DESTINATION lib/kerf)
  file(GLOB licences ${KERF_ARROW_WHEEL}/*.dist-info/licenses/*.txt)
  install(FILES ${licences} DESTINATION share/kerf/licences/arrow)
endif()

# As in the source tree, so that the docs' paths and the schemas' imports hold.
install(FILES README.md CHANGELOG.md DESTINATION share/kerf)
install(DIRECTORY docs DESTINATION share/kerf)
install(DIRECTORY proto DESTINATION share/kerf FILES_MATCHING PATTERN *.proto)
install(DIRECTORY deploy/examples DESTINATION share/kerf/deploy FILES_MATCHING PATTERN *.yaml)
install(PROGRAMS deploy/restart.sh deploy/slurm.sh DESTINATION share/kerf/deploy)
install(FILES deploy/completion.bash DESTINATION share/bash-completion/completions RENAME kerf)

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE) # whatever the umask
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "kerf" CACHE STRING "The Debian package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "trainer of transformers across many CPUs or GPUs")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "One binary, launched with mpirun. Its docs and examples are in /usr/share/kerf.")
if(KERF_HAS_CUDA)
  string(APPEND CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "\nOn GPUs it also needs NVIDIA's libraries for CUDA ${CUDAToolkit_VERSION_MAJOR}, which are not dependencies.")
endif()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-jinja2) # for chat templates
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin) # it brings the ssh client that mpirun insists on
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, slurm-client")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/PackageDependencies.cmake)
include(CPack)
