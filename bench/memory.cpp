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

// Blocks start on a cache line, as the frameworks' do.
void* operator new(std::size_t bytes) {
    void* block = nullptr;
    if (posix_memalign(&block, bytes >= 4096 ? 64 : 16, std::max<std::size_t>(bytes, 1)) != 0) throw std::bad_alloc();
    const std::int64_t now = live_bytes += static_cast<std::int64_t>(malloc_usable_size(block));
    for (std::int64_t peak = peak_bytes; now > peak && !peak_bytes.compare_exchange_weak(peak, now);) {
    }
    return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
    live_bytes -= static_cast<std::int64_t>(malloc_usable_size(block));
    std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

double bench::peak_bytes_of(const std::function<void()>& work) {
    const std::int64_t before = peak_bytes = live_bytes.load();
    work();
    return static_cast<double>(peak_bytes - before);
}
