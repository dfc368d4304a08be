add_library(shm OBJECT catalog.c cell.c defaults.c failure.c gpu.c once.c paths.c semaphore.c
  text.c wake.c wire.c)
target_include_directories(shm PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
