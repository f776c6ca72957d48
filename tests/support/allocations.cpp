#include "allocations.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {
std::atomic<std::int64_t> count{0};
std::atomic<std::int64_t> bytes{0};
std::atomic<std::int64_t> held{0};
std::atomic<std::int64_t> peak{0};
std::atomic<std::int64_t> fails_at{-1};

void* allocate(std::size_t size, std::size_t alignment) {
    bytes += static_cast<std::int64_t>(size);
    void* block = nullptr;
    if (count++ == fails_at || posix_memalign(&block, std::max(alignment, sizeof(void*)), size == 0 ? 1 : size) != 0)
        throw std::bad_alloc();
    peak = std::max(peak.load(), held += static_cast<std::int64_t>(malloc_usable_size(block)));
    return block;
}

[[gnu::noinline]] void release(void* block) {
    held -= static_cast<std::int64_t>(malloc_usable_size(block));
    std::free(block);
}
}  // namespace

void* operator new(std::size_t size) { return allocate(size, alignof(std::max_align_t)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
    return allocate(size, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return std::malloc(size == 0 ? 1 : size);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { release(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { release(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept { release(block); }

allocations allocations_of(const std::function<void()>& work, std::int64_t failing) {
    count = bytes = held = peak = 0;
    fails_at = failing;
    try {
        work();
    } catch (...) {
        fails_at = -1;
        throw;
    }
    fails_at = -1;
    return {count, bytes, peak};
}
