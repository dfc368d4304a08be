# The toolchain of `./dev platforms aarch64`, which points pkg-config at unpacked arm64 packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

# Debian keeps Python's one machine-specific header apart. The host's stands in for aarch64's: the
# extension depends only on the sizes of types and the byte order, in which the two agree.
set(stand_ins ${CMAKE_BINARY_DIR}/stand-ins)
file(GLOB python_configurations /usr/include/x86_64-linux-gnu/python3*)
file(COPY ${python_configurations} DESTINATION ${stand_ins}/aarch64-linux-gnu)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${stand_ins})
