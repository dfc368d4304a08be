find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/shmsync)
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map)

add_library(python_core MODULE
  core/atomic.c core/barrier.c core/buffer.c core/call.c core/dlpack.c core/exit.c core/gpu.c
  core/greenlet.c core/handle.c core/hold.c core/lock.c core/memory.c core/module.c core/object.c
  core/once.c core/poller.c core/rlock.c core/semaphore.c core/space.c core/tenure.c core/values.c)
target_compile_definitions(python_core PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(python_core PRIVATE -fno-plt)
target_link_libraries(python_core PRIVATE client shm Python::Module Threads::Threads ${CMAKE_DL_LIBS})
# The library's calls stay inside the module, so a libshmsync in the same process cannot take them.
target_link_options(python_core PRIVATE
  LINKER:--version-script=${version_script} LINKER:-z,nodelete LINKER:-z,now)
set_target_properties(python_core PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package} LINK_DEPENDS ${version_script})
add_dependencies(python_core shmsync shmsyncd)

if(NOT SKBUILD)
  file(GLOB modules CONFIGURE_DEPENDS shmsync/*.py)
  file(MAKE_DIRECTORY ${package}/bin)
  foreach(module ${modules})
    get_filename_component(name ${module} NAME)
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
  foreach(program shmsync shmsyncd)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/${program} ${package}/bin/${program} SYMBOLIC)
  endforeach()
  return()
endif()

set_target_properties(shmsync shmsyncd PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS python_core DESTINATION shmsync)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION shmsync)
install(PROGRAMS $<TARGET_FILE:shmsync> $<TARGET_FILE:shmsyncd> DESTINATION shmsync/bin)

# The wheel carries the two libraries that its programs need, and their licences.
function(carry module library soname)
  if(NOT ${module}_FOUND)
    FetchContent_GetProperties(${module} SOURCE_DIR source)
    install(FILES ${source}/LICENSE DESTINATION shmsync/bin RENAME ${module}.LICENSE)
    return()
  endif()
  find_library(${module}_file ${library} HINTS ${${module}_LIBRARY_DIRS} ${${module}_LIBDIR} REQUIRED)
  get_filename_component(file ${${module}_file} REALPATH)
  if(file MATCHES "\\.so")
    install(FILES ${file} DESTINATION shmsync/bin RENAME ${soname})
  endif()
  file(GLOB licences /usr/share/doc/${module}1*/copyright /usr/share/licenses/*${library}/LICENSE)
  if(licences)
    list(GET licences 0 licence)
    install(FILES ${licence} DESTINATION shmsync/bin RENAME ${module}.LICENSE)
  endif()
endfunction()
carry(libuv uv libuv.so.1)
carry(libcjson cjson libcjson.so.1)
