/*
 * The little of the CUDA driver's interface that the library uses, declared here so that it builds
 * without the toolkit. tests/gpu/abi.cpp checks every line against the real header.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef unsigned long long cu_address;
typedef unsigned long long cu_allocation;

/* X(our name, value, the header's name) */
#define CU_CONSTANTS(X)                                                                       \
    X(CU_OK, 0, CUDA_SUCCESS)                                                                 \
    X(CU_INVALID_VALUE, 1, CUDA_ERROR_INVALID_VALUE)                                          \
    X(CU_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                                          \
    X(CU_NOT_INITIALISED, 3, CUDA_ERROR_NOT_INITIALIZED)                                      \
    X(CU_STUB, 34, CUDA_ERROR_STUB_LIBRARY)                                                   \
    X(CU_NO_DEVICE, 100, CUDA_ERROR_NO_DEVICE)                                                \
    X(CU_INVALID_DEVICE, 101, CUDA_ERROR_INVALID_DEVICE)                                      \
    X(CU_UNCORRECTABLE, 214, CUDA_ERROR_ECC_UNCORRECTABLE)                                    \
    X(CU_CONTAINED, 226, CUDA_ERROR_CONTAINED)                                                \
    X(CU_INVALID_HANDLE, 400, CUDA_ERROR_INVALID_HANDLE)                                      \
    X(CU_NOT_FOUND, 500, CUDA_ERROR_NOT_FOUND)                                                \
    X(CU_ILLEGAL_ADDRESS, 700, CUDA_ERROR_ILLEGAL_ADDRESS)                                    \
    X(CU_LAUNCH_TIMEOUT, 702, CUDA_ERROR_LAUNCH_TIMEOUT)                                      \
    X(CU_CONTEXT_DESTROYED, 709, CUDA_ERROR_CONTEXT_IS_DESTROYED)                             \
    X(CU_ASSERT, 710, CUDA_ERROR_ASSERT)                                                      \
    X(CU_STACK_ERROR, 714, CUDA_ERROR_HARDWARE_STACK_ERROR)                                   \
    X(CU_LAUNCH_FAILED, 719, CUDA_ERROR_LAUNCH_FAILED)                                        \
    X(CU_CAN_MAP_HOST, 19, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)                           \
    X(CU_HAS_UNIFIED_ADDRESSES, 41, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)                   \
    X(CU_CAN_REGISTER_HOST, 99, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)                  \
    X(CU_HAS_VMM, 102, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)               \
    X(CU_CAN_EXPORT_FD, 103, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) \
    X(CU_HAS_STREAM_OPS, 122, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)              \
    X(CU_REGISTER_PORTABLE, 1, CU_MEMHOSTREGISTER_PORTABLE)                                   \
    X(CU_REGISTER_DEVICE_MAP, 2, CU_MEMHOSTREGISTER_DEVICEMAP)                                \
    X(CU_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                                             \
    X(CU_CAPTURE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                                  \
    X(CU_NOT_CAPTURING, 0, CU_STREAM_CAPTURE_STATUS_NONE)                                     \
    X(CU_OP_WAIT, 4, CU_STREAM_MEM_OP_WAIT_VALUE_64)                                          \
    X(CU_OP_WRITE, 5, CU_STREAM_MEM_OP_WRITE_VALUE_64)                                        \
    X(CU_WAIT_AT_LEAST, 0, CU_STREAM_WAIT_VALUE_GEQ)                                          \
    X(CU_PINNED, 1, CU_MEM_ALLOCATION_TYPE_PINNED)                                            \
    X(CU_AS_FD, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)                                  \
    X(CU_ON_DEVICE, 1, CU_MEM_LOCATION_TYPE_DEVICE)                                           \
    X(CU_READ, 1, CU_MEM_ACCESS_FLAGS_PROT_READ)                                              \
    X(CU_READ_WRITE, 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)                                   \
    X(CU_LEAST_GRANULARITY, 0, CU_MEM_ALLOC_GRANULARITY_MINIMUM)                              \
    X(CU_LAZY_PEER_ACCESS, 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)                             \
    X(CU_CONTEXT_OF_POINTER, 1, CU_POINTER_ATTRIBUTE_CONTEXT)                                 \
    X(CU_POINTER_HAS_IPC, 10, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)                \
    X(CU_ORDINAL_OF_POINTER, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)                          \
    X(CU_LEGACY_STREAM_LOOKUP, 1, CU_GET_PROC_ADDRESS_LEGACY_STREAM)

#define CU_CONSTANT(name, value, real) name = (value),
enum {
    CU_CONSTANTS(CU_CONSTANT)
};
#undef CU_CONSTANT

typedef struct {
    uint8_t bytes[16];
} cu_uuid;

typedef struct {
    uint8_t bytes[64];
} cu_ipc_handle;

typedef struct {
    int type;
    int device;
} cu_location;

typedef struct {
    int type;
    int handle_types;
    cu_location location;
    void *unused;
    uint8_t flags[8];
} cu_properties;

typedef struct {
    cu_location location;
    int protection;
} cu_access;

typedef struct {
    int operation;
    cu_address address;
    uint64_t value;
    unsigned flags;
    uint64_t unused[2];
} cu_operation;

/* X(name without "cu", the version to ask for, parameters). Each returns an int. */
#define CU_FUNCTIONS(X)                                                                         \
    X(Init, 2000, (unsigned))                                                                   \
    X(GetErrorString, 6000, (int, const char **))                                               \
    X(DeviceGetCount, 2000, (int *))                                                            \
    X(DeviceGet, 2000, (int *, int))                                                            \
    X(DeviceGetUuid, 11040, (cu_uuid *, int))                                                   \
    X(DeviceGetAttribute, 2000, (int *, int, int))                                              \
    X(DevicePrimaryCtxRetain, 7000, (cu_context *, int))                                        \
    X(CtxGetCurrent, 4000, (cu_context *))                                                      \
    X(CtxGetId, 12000, (cu_context, unsigned long long *))                                      \
    X(CtxGetDevice, 2000, (int *))                                                              \
    X(CtxPushCurrent, 4000, (cu_context))                                                       \
    X(CtxPopCurrent, 4000, (cu_context *))                                                      \
    X(CtxSynchronize, 2000, (void))                                                             \
    X(StreamCreate, 2000, (cu_stream *, unsigned))                                              \
    X(StreamDestroy, 4000, (cu_stream))                                                         \
    X(StreamGetId, 12000, (cu_stream, unsigned long long *))                                    \
    X(StreamGetCtx, 9020, (cu_stream, cu_context *))                                            \
    X(StreamQuery, 2000, (cu_stream))                                                           \
    X(StreamSynchronize, 2000, (cu_stream))                                                     \
    X(StreamIsCapturing, 10000, (cu_stream, int *))                                             \
    X(StreamBatchMemOp, 11070, (cu_stream, unsigned, cu_operation *, unsigned))                 \
    X(ThreadExchangeStreamCaptureMode, 10010, (int *))                                          \
    X(MemHostRegister, 6050, (void *, size_t, unsigned))                                        \
    X(MemHostUnregister, 4000, (void *))                                                        \
    X(MemHostGetDevicePointer, 3020, (cu_address *, void *, unsigned))                          \
    X(MemAlloc, 3020, (cu_address *, size_t))                                                   \
    X(MemFree, 3020, (cu_address))                                                              \
    X(MemcpyHtoDAsync, 3020, (cu_address, const void *, size_t, cu_stream))                     \
    X(MemcpyDtoHAsync, 3020, (void *, cu_address, size_t, cu_stream))                           \
    X(MemcpyDtoDAsync, 3020, (cu_address, cu_address, size_t, cu_stream))                       \
    X(MemsetD8Async, 3020, (cu_address, unsigned char, size_t, cu_stream))                      \
    X(MemGetAllocationGranularity, 10020, (size_t *, const cu_properties *, int))               \
    X(MemCreate, 10020, (cu_allocation *, size_t, const cu_properties *, unsigned long long))   \
    X(MemRelease, 10020, (cu_allocation))                                                       \
    X(MemExportToShareableHandle, 10020, (void *, cu_allocation, int, unsigned long long))      \
    X(MemImportFromShareableHandle, 10020, (cu_allocation *, void *, int))                      \
    X(MemAddressReserve, 10020, (cu_address *, size_t, size_t, cu_address, unsigned long long)) \
    X(MemAddressFree, 10020, (cu_address, size_t))                                              \
    X(MemMap, 10020, (cu_address, size_t, size_t, cu_allocation, unsigned long long))           \
    X(MemUnmap, 10020, (cu_address, size_t))                                                    \
    X(MemSetAccess, 10020, (cu_address, size_t, const cu_access *, size_t))                     \
    X(MemGetAddressRange, 3020, (cu_address *, size_t *, cu_address))                           \
    X(PointerGetAttribute, 4000, (void *, int, cu_address))                                     \
    X(IpcGetMemHandle, 4010, (cu_ipc_handle *, cu_address))                                     \
    X(IpcOpenMemHandle, 11000, (cu_address *, cu_ipc_handle, unsigned))                         \
    X(IpcCloseMemHandle, 4010, (cu_address))

typedef int cu_lookup(const char *name, void **function, int version, uint64_t flags, int *status);
