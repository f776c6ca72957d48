#pragma once

// libtorch carries a copy of DLPack's header.
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <ATen/dlpack.h>
#endif

#include <string>

#include "gatherfuse/interop/pointer.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

// DLPack's type codes, not all of which its older headers name.
inline constexpr std::array<const char*, 7> dlpack_kinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};

/// The device types that the CPU can read: itself, CUDA pinned, ROCm pinned and CUDA managed memory.
inline constexpr std::array<int, 4> dlpack_host_devices{1, 3, 11, 13};

/// Another major version may lay out its fields differently.
inline constexpr unsigned dlpack_major_version = 1;

template <class T>
inline constexpr unsigned dlpack_code = std::same_as<T, bool>                ? 6
                                        : is_complex<T>                      ? 5
                                        : format_of<T> == half_format::brain ? 4
                                        : kind_of<T> == 2                    ? 2
                                        : std::is_signed_v<T>                ? 0
                                                                             : 1;

inline std::string dlpack_name(unsigned code, size_t bits, unsigned lanes) {
    return (code < dlpack_kinds.size() ? message(dlpack_kinds[code], bits) : message("type code ", code)) +
           (lanes == 1 ? "" : message("x", lanes));
}

}  // namespace detail

/// A DLPack tensor of element type `T`, which is const for a read-only view, and rank `N`.
/// @throws std::invalid_argument if it is not in host memory, is misaligned or holds another type; shape_error for
/// another rank.
template <scalar T, std::size_t N>
[[nodiscard]] auto view(const DLTensor& tensor) {
    using std::invalid_argument;
    constexpr unsigned code = detail::dlpack_code<std::remove_const_t<T>>;
    if (const auto device = static_cast<int>(tensor.device.device_type);
        std::ranges::count(detail::dlpack_host_devices, device) == 0)
        detail::fail<invalid_argument>("view", "the DLPack tensor is on device type ", device,
                                       ", not on the CPU (1); copy it to the host");
    if (tensor.dtype.code != code || tensor.dtype.bits != 8 * sizeof(T) || tensor.dtype.lanes != 1)
        detail::fail<invalid_argument>("view", "the DLPack tensor holds ",
                                       detail::dlpack_name(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes),
                                       ", not ", detail::dlpack_name(code, 8 * sizeof(T), 1));
    if (std::cmp_not_equal(tensor.ndim, N))
        detail::fail("view", "the DLPack tensor has rank ", tensor.ndim, ", not ", N);
    void* start = tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
    if (reinterpret_cast<std::uintptr_t>(start) % alignof(T) != 0)
        detail::fail<invalid_argument>("view", "the DLPack tensor's data, at byte offset ", tensor.byte_offset,
                                       ", is not aligned to ", alignof(T), " bytes");
    const auto shape = detail::checked_shape("view", detail::extents_of<N>(tensor.shape));
    return detail::make_view(
        static_cast<T*>(start), shape,
        tensor.strides == nullptr ? detail::row_major_strides(shape) : detail::extents_of<N>(tensor.strides));
}

/// The tensor in a `DLManagedTensor` or a `DLManagedTensorVersioned`, which stays the caller's to delete.
/// @throws std::invalid_argument also if it has another major version, or is marked read-only and `T` is not const.
template <scalar T, std::size_t N, class Managed>
    requires std::same_as<decltype(Managed::dl_tensor), DLTensor>
[[nodiscard]] auto view(const Managed& managed) {
    if constexpr (requires { managed.version.major; })
        if (managed.version.major != detail::dlpack_major_version)
            detail::fail<std::invalid_argument>("view", "the DLPack tensor has major version ", managed.version.major,
                                                ", not ", detail::dlpack_major_version);
    if constexpr (requires { managed.flags; })
        if (!std::is_const_v<T> && (managed.flags & 1U) != 0)
            detail::fail<std::invalid_argument>("view",
                                                "the DLPack tensor is read-only; view it with a const element type");
    return gf::view<T, N>(managed.dl_tensor);
}

}  // namespace gf::inline GATHERFUSE_BUILD
