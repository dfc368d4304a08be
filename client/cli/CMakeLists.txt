include(help.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.c base/*.c query/*.c report/*.c why/*.c trace/*.c
  etcd/*.c bridge/*.c wrap/*.c commands/*.c)
add_executable(shmsync ${sources} ${CMAKE_CURRENT_BINARY_DIR}/help.c)
# It holds the library's objects, so that it runs wherever it is copied.
target_link_libraries(shmsync PRIVATE client shm deps::cjson Threads::Threads ${CMAKE_DL_LIBS}
  resolv) # for base64

include(GNUInstallDirs)
file(RELATIVE_PATH server ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/shmsync/serve)
target_compile_definitions(shmsync PRIVATE SERVER_FROM_BINDIR="${server}")
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/client/serve ${PROJECT_BINARY_DIR}/serve SYMBOLIC)
