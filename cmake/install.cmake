# Nothing that is installed has been compiled, so the package suits any compiler and architecture.

include(CMakePackageConfigHelpers)

set(sennit_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/sennit)
set(sennit_source_dir ${CMAKE_INSTALL_DATADIR}/sennit)

configure_package_config_file(cmake/sennit-config.cmake.in sennit-config.cmake
  INSTALL_DESTINATION ${sennit_package_dir} PATH_VARS sennit_source_dir)
write_basic_package_version_file(sennit-config-version.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

file(RELATIVE_PATH sennit_include_from_pkg_config
     ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sennit.pc.in sennit.pc @ONLY)

install(DIRECTORY include/sennit DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY src/ DESTINATION ${sennit_source_dir})
install(FILES LICENSE DESTINATION ${sennit_source_dir})
install(TARGETS sennit EXPORT sennit-targets)
install(EXPORT sennit-targets NAMESPACE sennit:: DESTINATION ${sennit_package_dir})
install(FILES cmake/sennit-extras.cmake ${PROJECT_BINARY_DIR}/sennit-config.cmake
              ${PROJECT_BINARY_DIR}/sennit-config-version.cmake
        DESTINATION ${sennit_package_dir})
install(FILES ${PROJECT_BINARY_DIR}/sennit.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
