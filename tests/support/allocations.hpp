#pragma once

#include <cstdint>
#include <functional>

struct allocations {
    std::int64_t count = 0;
    std::int64_t bytes = 0;
    /// The most that was held at once.
    std::int64_t peak_bytes = 0;
};

/// What `work` asks of operator new. Allocation number `failing`, counted from 0, throws std::bad_alloc.
allocations allocations_of(const std::function<void()>& work, std::int64_t failing = -1);
