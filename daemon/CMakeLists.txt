# All but main(), so that the fuzzers can link it too.
file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX /main.c$)
add_library(daemon OBJECT ${sources})
target_link_libraries(daemon PUBLIC shm deps::uv deps::cjson Threads::Threads rt)
if(SHMSYNC_SYSTEMD)
  target_compile_definitions(daemon PRIVATE HAVE_SYSTEMD)
  target_link_libraries(daemon PUBLIC PkgConfig::libsystemd)
endif()

add_executable(shmsyncd start/main.c)
target_link_libraries(shmsyncd PRIVATE daemon shm)
