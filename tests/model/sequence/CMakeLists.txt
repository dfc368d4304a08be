add_executable(shmsync-sequence
  choose.c compare.c model.c model_channel.c model_handle.c model_queue.c model_use.c puppet.c
  puppet_messages.c sequence.c step.c)
target_link_libraries(shmsync-sequence PRIVATE test_runner)
add_tests(shmsync-sequence sequence.c "")
