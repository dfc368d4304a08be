set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

foreach(name demo once lock barrier buffer event_loop broadcast credits)
  add_executable(example-${name} ${name}.c)
  set_target_properties(example-${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example-${name} PRIVATE shmsync_shared)
endforeach()
target_link_libraries(example-event_loop PRIVATE PkgConfig::LIBUV)
