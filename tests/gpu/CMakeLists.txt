find_package(CUDAToolkit 12.8 QUIET)
find_path(CUDA_STUBS libcuda.so HINTS ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES stubs NO_DEFAULT_PATH)
if(NOT CUDAToolkit_FOUND OR NOT CUDA_STUBS)
  add_test(NAME gpu_tests COMMAND sh -c "echo 'these need the CUDA toolkit, 12.8 or later'; exit 77")
  set_tests_properties(gpu_tests PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()
set(architectures 80 90 100)
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE})

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_include_directories(cuda_headers INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# Named by flags, so that no run path leads to the stub: the programs take whichever driver is there.
add_library(cuda_driver INTERFACE)
target_link_libraries(cuda_driver INTERFACE cuda_headers -L${CUDA_STUBS} -lcuda)

set(test_driver_dir ${CMAKE_CURRENT_BINARY_DIR}/driver)
add_library(test_driver SHARED driver/core.c driver/kernels.cpp driver/memory.c driver/stream.c)
target_link_libraries(test_driver PRIVATE cuda_headers Threads::Threads)
target_link_options(test_driver PRIVATE LINKER:-Bsymbolic)
set_target_properties(test_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LINKER_LANGUAGE C
  C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${test_driver_dir})

set(code -gencode=arch=compute_75,code=compute_75)
foreach(architecture ${architectures})
  list(APPEND code -gencode=arch=compute_${architecture},code=sm_${architecture})
  add_test(NAME gpu_ptx_for_sm_${architecture}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ptx.sh ${nvcc} ${architecture})
endforeach()
set(fatbin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin}
  COMMAND ${nvcc} -I${PROJECT_SOURCE_DIR}/include ${code} -fatbin -o ${fatbin}
    ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu
  DEPENDS kernels.cu kernels.h ${PROJECT_SOURCE_DIR}/include/shmsync_device_sem.h
    ${PROJECT_SOURCE_DIR}/include/shmsync_device.cuh)

if(TARGET CUDA::nvrtc)
  add_executable(gpu-nvrtc nvrtc.c)
  target_link_libraries(gpu-nvrtc PRIVATE cuda_headers ${CUDA_nvrtc_LIBRARY}) # and no driver
  add_test(NAME gpu_device_header_compiles_under_nvrtc
    COMMAND gpu-nvrtc -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR})
else()
  add_test(NAME gpu_device_header_compiles_under_nvrtc COMMAND sh -c "echo 'no NVRTC'; exit 77")
  set_tests_properties(gpu_device_header_compiles_under_nvrtc PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_library(gpu_rig STATIC gpu.c ${fatbin})
target_link_libraries(gpu_rig PUBLIC rig cuda_driver ${CMAKE_DL_LIBS})

set(scenarios callers.c device.c memory.c streams.c)
add_executable(shmsync-gpu-tests ${scenarios})
target_link_libraries(shmsync-gpu-tests PRIVATE test_runner gpu_rig)
fork_quietly(shmsync-gpu-tests)
add_tests(shmsync-gpu-tests "${scenarios}" LD_LIBRARY_PATH=${test_driver_dir})

add_executable(shmsync-gpu-bench bench.c ../bench/main.c)
target_link_libraries(shmsync-gpu-bench PRIVATE gpu_rig)

add_executable(gpu-probe probe.c)
target_link_libraries(gpu-probe PRIVATE shmsync_shared)

add_library(gpu-abi OBJECT EXCLUDE_FROM_ALL abi.cpp)
target_link_libraries(gpu-abi PRIVATE cuda_headers)
add_test(NAME gpu_declarations_agree_with_the_real_header
  COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target gpu-abi)

add_executable(example-gpu_ping_pong ${PROJECT_SOURCE_DIR}/examples/gpu_ping_pong.c)
set_target_properties(example-gpu_ping_pong PROPERTIES OUTPUT_NAME gpu_ping_pong
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
target_link_libraries(example-gpu_ping_pong PRIVATE shmsync_shared cuda_driver)
add_test(NAME example_gpu_ping_pong COMMAND shmsync run -- $<TARGET_FILE:example-gpu_ping_pong>)

# Only that it runs to its end: times on the test driver mean nothing, and are thrown away.
add_test(NAME gpu_benchmark_runs COMMAND sh -c "$<TARGET_FILE:shmsync-gpu-bench> >/dev/null")
set_tests_properties(example_gpu_ping_pong gpu_benchmark_runs PROPERTIES TIMEOUT 240
  ENVIRONMENT LD_LIBRARY_PATH=${test_driver_dir})

add_test(NAME gpu_calls_fail_clearly_with_the_toolkits_stub
  COMMAND shmsync-tests gpu_calls_fail_clearly_without_a_driver)
set_tests_properties(gpu_calls_fail_clearly_with_the_toolkits_stub PROPERTIES
  ENVIRONMENT STUB_DRIVER=${CUDA_STUBS}/libcuda.so)

add_custom_target(gpu-programs)
add_dependencies(gpu-programs shmsync-gpu-tests shmsync-gpu-bench gpu-probe example-gpu_ping_pong
  test_driver)
