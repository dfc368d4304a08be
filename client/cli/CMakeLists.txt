add_executable(shmsync
  arguments.c child.c
  guard.c json.c list.c main.c manage.c meet.c page.c private.c
  query.c report.c run.c script.c status.c table.c
  units.c warden.c)
# It holds the library's objects, so that it runs wherever it is copied.
target_link_libraries(shmsync PRIVATE client shm deps::cjson Threads::Threads ${CMAKE_DL_LIBS})
