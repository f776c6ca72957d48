#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#include "gatherfuse/core/build.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Adjacent elements that belong to someone else. `std::span` would have every user's compiler check the concepts of
/// ranges, once for each element type.
template <class T>
class span {
public:
    span() = default;
    span(T* first, std::size_t count) : first_(first), count_(count) {}

    // NOLINTBEGIN(google-explicit-constructor)
    template <std::size_t N>
    span(const std::array<std::remove_const_t<T>, N>& all) : first_(all.data()), count_(N) {}
    operator span<const T>() const
        requires(!std::is_const_v<T>)
    {
        return {first_, count_};
    }
    // NOLINTEND(google-explicit-constructor)

    [[nodiscard]] T* begin() const { return first_; }
    [[nodiscard]] T* end() const { return first_ + count_; }
    [[nodiscard]] std::size_t size() const { return count_; }
    [[nodiscard]] bool empty() const { return count_ == 0; }
    [[nodiscard]] T& operator[](std::size_t i) const { return first_[i]; }

protected:
    T* first_ = nullptr;
    std::size_t count_ = 0;
};

template <class T>
span<std::byte> bytes_of(T& object) {
    return {reinterpret_cast<std::byte*>(&object), sizeof object};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
