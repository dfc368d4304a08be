set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
pkg_check_modules(XSHMFENCE REQUIRED IMPORTED_TARGET xshmfence)

add_library(rig STATIC support/handles.c support/rig.c)
target_include_directories(rig PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rig PUBLIC shmsync_shared)
add_dependencies(rig shmsyncd)

add_library(test_runner OBJECT support/main.c support/probe.c)
target_link_libraries(test_runner PUBLIC rig deps::cjson)
add_dependencies(test_runner shmsync)

function(fork_quietly target)
  if(TARGET ${target} AND SHMSYNC_SANITIZE MATCHES address)
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/quiet_fork.c)
  endif()
endfunction()
fork_quietly(python_core)

# Gives CTest a test for each TEST(name) in the sources.
function(add_tests program sources environment)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  foreach(source ${sources})
    file(STRINGS ${source} declarations REGEX "^TEST\\(")
    foreach(declaration ${declarations})
      string(REGEX REPLACE "^TEST\\(([a-z0-9_]+)\\).*" "\\1" name "${declaration}")
      add_test(NAME ${name} COMMAND ${program} ${name})
      set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
      if(name MATCHES "^step_")
        set_tests_properties(${name} PROPERTIES LABELS exhaustive TIMEOUT 0)
      elseif(source MATCHES "/crash/(leftovers|restart)\\.c$")
        # Another test's daemon, as it starts, would sweep up what these leave in /dev/shm.
        set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
      endif()
    endforeach()
  endforeach()
endfunction()

file(GLOB test_sources CONFIGURE_DEPENDS unit/*.c integration/*.c crash/*.c)
add_executable(shmsync-tests ${test_sources})
target_link_libraries(shmsync-tests PRIVATE test_runner shm)
add_tests(shmsync-tests "${test_sources}" "")

add_executable(wrapper integration/wrapper.cpp)
target_link_libraries(wrapper PRIVATE shmsync_static)
add_test(NAME cpp_wrapper_on_the_static_library COMMAND shmsync run -- $<TARGET_FILE:wrapper>)
set_tests_properties(cpp_wrapper_on_the_static_library PROPERTIES TIMEOUT 240)

# Here, since nothing else needs a C++ compiler. A Python test runs it.
add_executable(example-tensors ../examples/tensors.cpp)
set_target_properties(example-tensors PROPERTIES OUTPUT_NAME tensors
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
target_link_libraries(example-tensors PRIVATE shmsync_shared deps::cjson)

add_test(NAME library_exports_only_its_header
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/integration/exports.sh ${PROJECT_SOURCE_DIR}/include
    $<TARGET_FILE:shmsync_shared> $<TARGET_FILE:shmsync_static>)

foreach(name ${examples})
  add_test(NAME example_${name} COMMAND shmsync run -- $<TARGET_FILE:example-${name}>)
  set_tests_properties(example_${name} PROPERTIES TIMEOUT 240)
endforeach()

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c)
add_executable(shmsync-bench ${bench_sources})
target_link_libraries(shmsync-bench PRIVATE rig PkgConfig::XSHMFENCE)
target_compile_definitions(shmsync-bench PRIVATE
  CONTENDERS="${CMAKE_CURRENT_SOURCE_DIR}/bench/contenders.py")

add_subdirectory(model)
add_subdirectory(gpu)
add_subdirectory(soak)
add_subdirectory(model/sequence)
add_subdirectory(fuzz)
