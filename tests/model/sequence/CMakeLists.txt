add_executable(shmsync-sequence
  choose.c compare.c model.c model_handle.c model_use.c puppet.c sequence.c step.c)
target_link_libraries(shmsync-sequence PRIVATE test_runner)
add_tests(shmsync-sequence sequence.c "")
