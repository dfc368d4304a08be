add_executable(shmsyncd
  adopt.c buffer.c connection.c control.c demand.c ending.c expect.c gpu.c handle.c home.c json.c listener.c
  log.c loop.c main.c member.c object.c open.c region.c request.c rpc.c space.c status.c store.c
  watch.c)
target_link_libraries(shmsyncd PRIVATE shm deps::uv deps::cjson Threads::Threads rt)
