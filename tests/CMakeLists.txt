set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
enable_language(CXX)
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
pkg_check_modules(XSHMFENCE REQUIRED IMPORTED_TARGET xshmfence)

add_library(rig STATIC support/handles.c support/rig.c)
target_include_directories(rig PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(rig PUBLIC BUILD_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(rig PUBLIC shmsync_shared)
add_dependencies(rig shmsyncd)

file(GLOB test_sources CONFIGURE_DEPENDS unit/*.c integration/*.c crash/*.c)
add_executable(shmsync-tests support/main.c support/probe.c ${test_sources})
target_link_libraries(shmsync-tests PRIVATE rig shm PkgConfig::CHECK PkgConfig::CJSON)
add_dependencies(shmsync-tests shmsync)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${test_sources})
foreach(source ${test_sources})
  file(STRINGS ${source} declarations REGEX "^TEST\\(")
  foreach(declaration ${declarations})
    string(REGEX REPLACE "^TEST\\(([a-z0-9_]+)\\).*" "\\1" name "${declaration}")
    add_test(NAME ${name} COMMAND shmsync-tests ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endforeach()

add_executable(static-cpp integration/static.cpp)
target_link_libraries(static-cpp PRIVATE shmsync_static)
add_test(NAME library_links_statically_into_cpp COMMAND shmsync run -- $<TARGET_FILE:static-cpp>)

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
