# What `cmake --install` gives of the C library.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(DIRECTORY include/ TYPE INCLUDE)
set_target_properties(shmsync_shared PROPERTIES EXPORT_NAME shmsync)
set_target_properties(shmsync_static PROPERTIES EXPORT_NAME static)
install(TARGETS shmsync_shared shmsync_static EXPORT shmsync
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# For find_package. Every release keeps the interface of those before it.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shmsync)
install(EXPORT shmsync NAMESPACE shmsync:: FILE shmsync-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(shmsync-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/shmsync-config.cmake ${PROJECT_BINARY_DIR}/shmsync-config-version.cmake
  DESTINATION ${package_dir})

# For pkg-config. Its paths start from the file's own place, so the tree can be moved.
set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH PC_TO_INCLUDEDIR ${pc_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/shmsync.pc.in shmsync.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shmsync.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES client/libshmsync.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)

# The reference, made from the headers' comments. Each function's page leads to its section's.
find_program(DOXYGEN doxygen)
if(DOXYGEN)
  file(GLOB headers ${PROJECT_SOURCE_DIR}/include/*)
  add_custom_command(OUTPUT reference/man/man3/shmsync_attach.3
    COMMAND ${CMAKE_COMMAND} -E env OUTPUT=${PROJECT_BINARY_DIR}/reference ${DOXYGEN} docs/reference/Doxyfile
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${headers} docs/reference/Doxyfile docs/reference/comments.awk VERBATIM)
  add_custom_target(reference ALL DEPENDS reference/man/man3/shmsync_attach.3)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/reference/man/man3 TYPE MAN
    FILES_MATCHING PATTERN "shmsync[_-]*.3")
endif()
