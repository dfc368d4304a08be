# A toolchain that checks the sources for aarch64 on a machine with no aarch64 library but libc.
#
# libshmsync and the Python extension need no other, and are linked for real. The programs are
# compiled against this machine's libuv, cJSON and systemd headers, which are the same everywhere,
# and end as relocatable objects. To make programs that run, use a toolchain with a full sysroot.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

set(CMAKE_C_LINK_EXECUTABLE "<CMAKE_C_COMPILER> -r <OBJECTS> -o <TARGET>")
set(CMAKE_EXECUTABLE_SUFFIX_C .o)

# Debian keeps Python's one machine-specific header apart. The host's stands in for aarch64's: the
# extension depends only on the sizes of types and the byte order, in which the two agree.
set(stand_ins ${CMAKE_BINARY_DIR}/stand-ins)
file(GLOB python_configurations /usr/include/x86_64-linux-gnu/python3*)
file(COPY ${python_configurations} DESTINATION ${stand_ins}/aarch64-linux-gnu)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${stand_ins})
