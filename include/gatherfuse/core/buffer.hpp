#pragma once

#include <cstdint>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "gatherfuse/core/errors.hpp"
#include "gatherfuse/core/shape.hpp"
#include "gatherfuse/core/tuning.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Huge pages spare large fresh storage most of its page faults and TLB misses. Only advice: it may be refused.
[[GATHERFUSE_LEAN]] inline void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t huge_page = size_t{1} << 21U;
    if (bytes >= 2 * huge_page && std::align(huge_page, huge_page, start, bytes) != nullptr)
        madvise(start, bytes - bytes % huge_page, MADV_HUGEPAGE);
#endif
}

/// The bytes of `count` elements.
/// @throws std::bad_alloc if no object can be that large.
[[GATHERFUSE_LEAN]] inline size_t allocation_bytes(int64_t count, size_t element_size) {
    std::ptrdiff_t bytes = 0;
    if (count < 0 || __builtin_mul_overflow(count, element_size, &bytes)) raise_error(std::bad_alloc());
    return static_cast<size_t>(bytes);
}

/// Uninitialised scratch storage that starts on a cache line.
class buffer {
public:
    /// Ordinary pages suit storage of which little will be touched.
    enum class pages : std::uint8_t { huge, ordinary };

    buffer() = default;
    buffer(buffer&& other) noexcept : block_(std::exchange(other.block_, nullptr)), start_(other.start_) {}
    buffer& operator=(buffer other) noexcept {
        std::swap(block_, other.block_);
        start_ = other.start_;
        return *this;
    }
    ~buffer() { ::operator delete(block_); }

    [[GATHERFUSE_LEAN]] buffer(int64_t count, size_t element_size, pages size = pages::huge) {
        constexpr size_t line = tuning::cache_line;
        const size_t bytes = allocation_bytes(count, element_size);
        // Small ones stay exact, so that scratch never outgrows a small index by its padding.
        size_t room = bytes < 64 * line ? bytes : bytes + line;
        start_ = block_ = ::operator new(room);
        if (room > bytes) std::align(line, bytes, start_, room);
        if (size == pages::huge) advise_huge_pages(start_, bytes);
    }

    template <class T>
    [[nodiscard]] T* as() const {
        return static_cast<T*>(start_);
    }

private:
    void* block_ = nullptr;
    void* start_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
