# Defines deps::uv and deps::cjson, from the system's libraries. Where pip builds on a machine that
# lacks one, it is fetched and linked statically, so that there is no second step to install.
find_package(PkgConfig QUIET)
include(FetchContent)

if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

# Makes the target and returns true, if the system has the library.
function(from_system name module package found)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${module} QUIET IMPORTED_TARGET GLOBAL ${module})
  endif()
  set(${found} ${${module}_FOUND} PARENT_SCOPE)
  if(${module}_FOUND)
    add_library(deps::${name} ALIAS PkgConfig::${module})
  elseif(SKBUILD)
    message(WARNING "${module} is not installed, so its source is fetched. Without a network, "
      "install pkg-config and ${package} first.")
  else()
    message(FATAL_ERROR "${module} is not installed; install pkg-config and ${package}")
  endif()
endfunction()

function(quietly_built target)
  target_compile_options(${target} PRIVATE -w)
  get_target_property(headers ${target} INTERFACE_INCLUDE_DIRECTORIES)
  set_target_properties(${target} PROPERTIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES "${headers}")
endfunction()

from_system(uv libuv libuv1-dev found)
if(NOT found)
  FetchContent_Declare(libuv
    URL http://deb.debian.org/debian/pool/main/libu/libuv1/libuv1_1.50.0.orig.tar.gz
    URL_HASH SHA256=ec9de6ecf2a780fd2afb3b007947d2cd57c3bb17f3b9e721a66774980d35cd4d
    SOURCE_SUBDIR added-below)
  FetchContent_MakeAvailable(libuv)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  add_subdirectory(${libuv_SOURCE_DIR} ${libuv_BINARY_DIR} EXCLUDE_FROM_ALL)
  quietly_built(uv_a)
  add_library(deps::uv ALIAS uv_a)
endif()

from_system(cjson libcjson libcjson-dev found)
if(NOT found)
  FetchContent_Declare(libcjson
    URL http://deb.debian.org/debian/pool/main/c/cjson/cjson_1.7.18.orig.tar.gz
      https://github.com/DaveGamble/cJSON/archive/refs/tags/v1.7.18.tar.gz
    URL_HASH SHA256=3aa806844a03442c00769b83e99970be70fbef03735ff898f4811dd03b9f5ee5
    SOURCE_SUBDIR added-below)
  FetchContent_MakeAvailable(libcjson)
  add_library(cjson STATIC ${libcjson_SOURCE_DIR}/cJSON.c)
  target_include_directories(cjson PUBLIC ${libcjson_SOURCE_DIR})
  target_link_libraries(cjson PUBLIC m)
  quietly_built(cjson)
  add_library(deps::cjson ALIAS cjson)
endif()

# A wheel's daemon is not a system service, and must run where libsystemd is missing.
if(PKG_CONFIG_FOUND AND NOT SKBUILD)
  pkg_check_modules(libsystemd QUIET IMPORTED_TARGET GLOBAL libsystemd)
endif()
include(CMakeDependentOption)
cmake_dependent_option(SHMSYNC_SYSTEMD "Support systemd's activation, notices and descriptor store"
  ON libsystemd_FOUND OFF)
