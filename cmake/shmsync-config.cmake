# find_package(shmsync) defines shmsync::shmsync, the shared library, and shmsync::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

include("${CMAKE_CURRENT_LIST_DIR}/shmsync-targets.cmake")
