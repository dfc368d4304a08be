# All but main(), so that the fuzzers can link it too.
add_library(daemon OBJECT
  access.c adopt.c beacon.c buffer.c config.c config_text.c connection.c control.c demand.c departure.c
  describe.c describe_object.c ending.c events.c expect.c gpu.c handle.c history.c home.c inquest.c join.c
  json.c json_read.c  lifetime.c listener.c log.c loop.c member.c methods.c object.c open.c output.c quota.c region.c replace.c request.c
  rpc.c service.c settings.c space.c status.c store.c sweep.c watch.c)
target_link_libraries(daemon PUBLIC shm deps::uv deps::cjson Threads::Threads rt)
if(SHMSYNC_SYSTEMD)
  target_compile_definitions(daemon PRIVATE HAVE_SYSTEMD)
  target_link_libraries(daemon PUBLIC PkgConfig::libsystemd)
endif()

add_executable(shmsyncd main.c)
target_link_libraries(shmsyncd PRIVATE daemon shm)
