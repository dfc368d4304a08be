# A project that is no part of this build, and finds shmsync where it was installed.
cmake_minimum_required(VERSION 3.18)
project(outside LANGUAGES C)

find_package(shmsync ${WANTED} REQUIRED)

add_executable(shared visitor.c)
target_link_libraries(shared PRIVATE shmsync::shmsync)

add_executable(static visitor.c)
target_link_libraries(static PRIVATE shmsync::static)
