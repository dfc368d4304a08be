// The library's own declarations of the driver agree with the real header. Compiling is the test.
#include <cstddef>
#include <cstdint>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <type_traits>
#include <utility>

namespace ours
{
struct CUctx_st;
struct CUstream_st;
#include "client/cuda/abi.h"
} // namespace ours

#define X(name, value, real) static_assert(ours::name == static_cast<int>(real), #real);
CU_CONSTANTS(X)
#undef X

// Two types are passed alike if they have one size and kind, and what they point to has too.
template <typename A, typename B> constexpr bool alike()
{
    if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
        using To = std::remove_cv_t<std::remove_pointer_t<A>>;
        using From = std::remove_cv_t<std::remove_pointer_t<B>>;
        if constexpr (std::is_same_v<To, ours::CUctx_st>)
            return std::is_same_v<From, CUctx_st>;
        else if constexpr (std::is_same_v<To, ours::CUstream_st>)
            return std::is_same_v<From, CUstream_st>;
        else if constexpr (std::is_void_v<To> || std::is_void_v<From>)
            return std::is_same_v<To, From>;
        else
            return alike<To, From>();
    } else {
        return sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B> &&
               std::is_scalar_v<A> == std::is_scalar_v<B>;
    }
}

template <typename... A, typename... B>
constexpr bool calls_alike(int (*)(A...), CUresult (*)(B...))
{
    return (alike<A, B>() && ...);
}

namespace ours
{
// The name of the real type holds the version, so a wrong version does not compile either.
// NOLINTBEGIN(bugprone-macro-parentheses): `parameters` is part of a type
#define X(name, version, parameters) \
    static_assert(                   \
        calls_alike(static_cast<int(*) parameters>(nullptr), PFN_cu##name##_v##version()), #name);
// NOLINTEND(bugprone-macro-parentheses)
CU_FUNCTIONS(X)
#undef X
static_assert(calls_alike(static_cast<cu_lookup *>(nullptr), PFN_cuGetProcAddress_v12000()));
} // namespace ours

#define SAME_FIELD(our_type, our_field, type, field)                              \
    static_assert(sizeof(ours::our_type) == sizeof(type) &&                       \
                  offsetof(ours::our_type, our_field) == offsetof(type, field) && \
                  sizeof(ours::our_type::our_field) == sizeof(std::declval<type>().field))

SAME_FIELD(cu_uuid, bytes, CUuuid, bytes);
SAME_FIELD(cu_ipc_handle, bytes, CUipcMemHandle, reserved);
SAME_FIELD(cu_location, type, CUmemLocation, type);
SAME_FIELD(cu_location, device, CUmemLocation, id);
SAME_FIELD(cu_properties, type, CUmemAllocationProp, type);
SAME_FIELD(cu_properties, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(cu_properties, location, CUmemAllocationProp, location);
SAME_FIELD(cu_properties, flags, CUmemAllocationProp, allocFlags);
SAME_FIELD(cu_access, location, CUmemAccessDesc, location);
SAME_FIELD(cu_access, protection, CUmemAccessDesc, flags);
SAME_FIELD(cu_operation, operation, CUstreamBatchMemOpParams, operation);
SAME_FIELD(cu_operation, address, CUstreamBatchMemOpParams, waitValue.address);
SAME_FIELD(cu_operation, value, CUstreamBatchMemOpParams, waitValue.value64);
SAME_FIELD(cu_operation, flags, CUstreamBatchMemOpParams, waitValue.flags);
SAME_FIELD(cu_operation, address, CUstreamBatchMemOpParams, writeValue.address);
SAME_FIELD(cu_operation, value, CUstreamBatchMemOpParams, writeValue.value64);
SAME_FIELD(cu_operation, flags, CUstreamBatchMemOpParams, writeValue.flags);
