#include "memory.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {
std::atomic<std::int64_t> live_bytes{0};
std::atomic<std::int64_t> peak_bytes{0};
}  // namespace

// Blocks start on a cache line, as the frameworks' do. posix_memalign would do that too, but cannot reuse a freed block
// of the same size, so the allocator would never be warm.
void* operator new(std::size_t bytes) {
    const std::size_t alignment = bytes >= 4096 ? 64 : 16;
    auto* block = static_cast<char*>(std::malloc(bytes + alignment));
    if (block == nullptr) throw std::bad_alloc();
    const std::int64_t now = live_bytes += static_cast<std::int64_t>(malloc_usable_size(block));
    for (std::int64_t peak = peak_bytes; now > peak && !peak_bytes.compare_exchange_weak(peak, now);) {
    }
    const std::size_t padding = alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
    block[padding - 1] = static_cast<char>(padding);
    return block + padding;
}

[[gnu::noinline]] void operator delete(void* start) noexcept {
    if (start == nullptr) return;
    char* block = static_cast<char*>(start) - static_cast<char*>(start)[-1];
    live_bytes -= static_cast<std::int64_t>(malloc_usable_size(block));
    std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

double bench::peak_bytes_of(const std::function<void()>& work) {
    const std::int64_t before = peak_bytes = live_bytes.load();
    work();
    return static_cast<double>(peak_bytes - before);
}
