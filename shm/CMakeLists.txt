file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(shm OBJECT ${sources})
target_include_directories(shm PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
