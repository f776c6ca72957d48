#include "allocations.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
std::atomic<std::int64_t> count{0};
std::atomic<std::int64_t> bytes{0};
std::atomic<std::int64_t> fails_at{-1};
}  // namespace

void* operator new(std::size_t size) {
    bytes += static_cast<std::int64_t>(size);
    void* block = count++ == fails_at ? nullptr : std::malloc(size == 0 ? 1 : size);
    if (block == nullptr) throw std::bad_alloc();
    return block;
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return std::malloc(size == 0 ? 1 : size);
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }

allocations allocations_of(const std::function<void()>& work, std::int64_t failing) {
    count = bytes = 0;
    fails_at = failing;
    try {
        work();
    } catch (...) {
        fails_at = -1;
        throw;
    }
    fails_at = -1;
    return {count, bytes};
}
