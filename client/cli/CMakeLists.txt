include(help.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.c base/*.c query/*.c report/*.c why/*.c wrap/*.c commands/*.c)
add_executable(shmsync ${sources} ${CMAKE_CURRENT_BINARY_DIR}/help.c)
# It holds the library's objects, so that it runs wherever it is copied.
target_link_libraries(shmsync PRIVATE client shm deps::cjson Threads::Threads ${CMAKE_DL_LIBS})
