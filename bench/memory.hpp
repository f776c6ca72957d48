#pragma once

#include <functional>

namespace bench {

/// The most memory from operator new that `work` holds at once.
double peak_bytes_of(const std::function<void()>& work);

}  // namespace bench
