# What `cmake --install` gives of the programs. A wheel has rules of its own, in client/python.
if(SKBUILD)
  return()
endif()

# `shmsync run` looks for the daemon beside itself, and any user may run one: so not sbin.
install(TARGETS shmsync shmsyncd)
install(FILES client/serve/__main__.py client/serve/page.html
  DESTINATION ${CMAKE_INSTALL_DATADIR}/shmsync/serve)

install(FILES ${PROJECT_BINARY_DIR}/shmsync.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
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
