add_executable(shmsync
  arguments.c child.c daemons.c doctor.c events.c explain_dot.c explain_json.c explain_words.c
  graph.c guard.c index.c json.c list.c logind.c main.c manage.c meet.c metrics.c page.c private.c
  process.c query.c report.c run.c screen.c script.c sentence.c solve.c status.c table.c top.c
  units.c warden.c why.c)
# It holds the library's objects, so that it runs wherever it is copied.
target_link_libraries(shmsync PRIVATE client shm deps::cjson Threads::Threads ${CMAKE_DL_LIBS})
