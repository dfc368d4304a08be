# Any compiler builds the objects, so that they stay linted. Only linking needs libFuzzer.
add_library(fuzz_support OBJECT fuzz.c host.c json.c peer.c scene.c script.c)
target_link_libraries(fuzz_support PUBLIC daemon shm)
add_custom_target(fuzzers)

foreach(name adoption config control decoder requests)
  add_library(fuzz_${name} OBJECT target_${name}.c)
  target_link_libraries(fuzz_${name} PUBLIC fuzz_support)
  if(SHMSYNC_FUZZ)
    add_executable(fuzz-${name})
    target_link_libraries(fuzz-${name} PRIVATE fuzz_${name} fuzz_support daemon shm)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz-${name})
  endif()
endforeach()

if(SHMSYNC_FUZZ)
  target_link_options(fuzz-config PRIVATE LINKER:--wrap=getpwnam,--wrap=getgrnam)
endif()
