add_executable(shmsync
  arguments.c child.c
  json.c list.c main.c page.c private.c
  query.c report.c run.c status.c table.c
  units.c)
# It holds the library's objects, so that it runs wherever it is copied.
target_link_libraries(shmsync PRIVATE client shm deps::cjson Threads::Threads ${CMAKE_DL_LIBS})
