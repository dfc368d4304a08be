# What `cmake --install` gives. A wheel has rules of its own, in client/python.
if(SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# `shmsync run` looks for the daemon beside itself, and any user may run one: so not sbin.
install(TARGETS shmsync shmsyncd)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES client/serve/__main__.py client/serve/page.html
  DESTINATION ${CMAKE_INSTALL_DATADIR}/shmsync/serve)

set_target_properties(shmsync_shared PROPERTIES EXPORT_NAME shmsync)
set_target_properties(shmsync_static PROPERTIES EXPORT_NAME static)
install(TARGETS shmsync_shared shmsync_static EXPORT shmsync
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# For find_package. Before 1.0, a minor release may change the interface.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shmsync)
install(EXPORT shmsync NAMESPACE shmsync:: FILE shmsync-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(shmsync-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/shmsync-config.cmake ${PROJECT_BINARY_DIR}/shmsync-config-version.cmake
  DESTINATION ${package_dir})

# For pkg-config. Its paths start from the file's own place, so the tree can be moved.
set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH PC_TO_INCLUDEDIR ${pc_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/shmsync.pc.in shmsync.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shmsync.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES ${PROJECT_BINARY_DIR}/shmsync.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES client/libshmsync.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
install(FILES config/shmsyncd.json.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES daemon/shmsyncd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES client/cli/shmsync.bash RENAME shmsync
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# README.md and docs/ are left out: they link into the source tree, and the links would be dead.
install(FILES config/inference.service config/shmsyncd.json
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

# A daemon without libsystemd could not take the units' sockets, or say that it is ready.
set(WITH_UNITS ${SHMSYNC_SYSTEMD})
configure_file(cmake/install-service.cmake.in install-service.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/install-service.cmake)

if(WITH_UNITS)
  include(${CMAKE_CURRENT_LIST_DIR}/deb.cmake)
endif()
