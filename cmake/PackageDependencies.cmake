# cpack runs this on the staged files. It adds the packages of the binary's libraries to the dependencies. CPack's own
# call of dpkg-shlibdeps would take in the CUDA plug-in, and so NVIDIA's libraries, which only a GPU host needs.
# A system's Arrow is left out likewise.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

find_program(shlibdeps dpkg-shlibdeps)
if(NOT shlibdeps)
  message(FATAL_ERROR "There is no dpkg-shlibdeps. deploy/setup.sh --package installs it.")
endif()
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/debian/control "") # it runs only in a source package
execute_process(
  COMMAND ${shlibdeps} -O --warnings=0 ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/bin/kerf
  WORKING_DIRECTORY ${CPACK_TOPLEVEL_DIRECTORY}
  OUTPUT_VARIABLE libraries OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "" libraries "${libraries}")
string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", ${libraries}")
