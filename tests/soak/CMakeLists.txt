add_executable(shmsync-soak
  alone.c atomic.c barrier.c buffer.c channel.c churn.c crew.c footprint.c ledger.c lock.c main.c
  message.c once.c order.c queue_sender.c queue_worker.c semaphore.c watch.c worker.c
  ../support/probe.c)
target_link_libraries(shmsync-soak PRIVATE rig deps::cjson rt)

add_test(NAME short_soak COMMAND shmsync-soak --client-kills 500 --daemon-kills 15 --seed 1)
set_tests_properties(short_soak PROPERTIES TIMEOUT 600)
