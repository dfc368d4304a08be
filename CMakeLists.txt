cmake_minimum_required(VERSION 3.18)

file(STRINGS include/shmsync.h version REGEX "^#define SHMSYNC_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(shmsync VERSION ${version} LANGUAGES C)

option(SHMSYNC_TESTS "Build the tests and the benchmarks" OFF)
option(SHMSYNC_PYTHON "Assemble the Python package in python/, as pip does for a wheel" OFF)
option(SHMSYNC_WERROR "Treat warnings as errors" OFF)
set(SHMSYNC_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla
  "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(SHMSYNC_WERROR)
  add_compile_options(-Werror)
endif()
if(SHMSYNC_SANITIZE)
  add_compile_options(-fsanitize=${SHMSYNC_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer -UNDEBUG)
  add_link_options(-fsanitize=${SHMSYNC_SANITIZE})
endif()

include(cmake/dependencies.cmake)

add_subdirectory(shm)
add_subdirectory(daemon)
add_subdirectory(client)
if(SKBUILD OR SHMSYNC_PYTHON)
  add_subdirectory(client/python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
endif()

if(SHMSYNC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
