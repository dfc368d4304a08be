file(GLOB sources CONFIGURE_DEPENDS *.c base/*.c link/*.c core/*.c kinds/*.c session/*.c cuda/*.c)
add_library(client OBJECT ${sources})
target_link_libraries(client PRIVATE shm)
# A fast path is a few cycles long, and loses one for each cache line that it straddles.
target_compile_options(client PRIVATE -falign-functions=64)
set(objects $<TARGET_OBJECTS:client> $<TARGET_OBJECTS:shm>)

# nodelete: a member's thread runs this code until the member detaches.
# now: a signal handler must not be the one to resolve a symbol.
add_library(shmsync_shared SHARED ${objects})
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libshmsync.map)
set_target_properties(shmsync_shared PROPERTIES SOVERSION 0 LINK_DEPENDS ${version_script})
target_link_options(shmsync_shared PRIVATE
  LINKER:--version-script=${version_script} LINKER:-z,nodelete LINKER:-z,now LINKER:-z,defs
  LINKER:-Bsymbolic-functions)

add_custom_command(OUTPUT merged.o
  COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} LD=${CMAKE_LINKER} NM=${CMAKE_NM}
    OBJCOPY=${CMAKE_OBJCOPY} sh ${PROJECT_SOURCE_DIR}/cmake/merge.sh merged.o ${objects}
  DEPENDS client shm ${objects} ${PROJECT_SOURCE_DIR}/cmake/merge.sh
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(shmsync_static STATIC merged.o)

foreach(library shmsync_shared shmsync_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME shmsync LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
