#pragma once

// Memory for the many small objects of a plan. Every user's file compiles the planner, and the standard's memory
// resources and containers would be a large part of that.

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "gatherfuse/core/inline.hpp"
#include "gatherfuse/core/span.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Hands out memory in order, and frees it all at once.
class arena {
public:
    arena() = default;
    /// It touches the heap only when that many `bytes` of `room` are used up.
    arena(void* room, std::size_t bytes) : next_(room), left_(bytes), block_bytes_(bytes) {}
    arena(const arena&) = delete;
    arena& operator=(const arena&) = delete;
    [[GATHERFUSE_LEAN]] ~arena() {
        while (newest_ != nullptr) ::operator delete(std::exchange(newest_, newest_->earlier));
    }

    [[nodiscard, GATHERFUSE_LEAN]] void* allocate(std::size_t bytes, std::size_t alignment) {
        while (next_ == nullptr || std::align(alignment, bytes, next_, left_) == nullptr) add_block(bytes + alignment);
        left_ -= bytes;
        return std::exchange(next_, static_cast<std::byte*>(next_) + bytes);
    }

    /// Room for `count` elements that have no values yet.
    template <class T>
    [[nodiscard]] span<T> room_for(std::size_t count) {
        return {static_cast<T*>(allocate(count * sizeof(T), alignof(T))), count};
    }

    /// A copy that is never destroyed.
    template <class T>
    [[nodiscard]] T& keep(const T& value) {
        return *::new (allocate(sizeof(T), alignof(T))) T(value);
    }

private:
    struct block {
        block* earlier;
    };

    void add_block(std::size_t least) {
        constexpr std::size_t smallest = 64;
        constexpr std::size_t largest = std::size_t{1} << 20U;
        block_bytes_ = std::clamp(2 * block_bytes_, smallest, largest);
        const std::size_t bytes = std::max(least, block_bytes_);
        newest_ = ::new (::operator new(sizeof(block) + bytes)) block{newest_};
        next_ = newest_ + 1;
        left_ = bytes;
    }

    void* next_ = nullptr;
    std::size_t left_ = 0;
    std::size_t block_bytes_ = 0;
    block* newest_ = nullptr;
};

/// A list that grows in an arena. Its elements are copied as bytes, and never destroyed.
template <class T>
class arena_list : public span<T> {
public:
    /// It has room for `expected` elements before it must move.
    explicit arena_list(arena& memory, std::size_t expected = 4) : memory_(memory), expected_(expected) {}
    arena_list(const arena_list&) = delete;
    arena_list& operator=(const arena_list&) = delete;
    ~arena_list() = default;

    void push_back(const T& next) {
        if (this->count_ == room_) {
            room_ = room_ == 0 ? expected_ : 2 * room_;
            void* const larger = memory_.allocate(room_ * sizeof(T), alignof(T));  // NOLINT(bugprone-sizeof-expression)
            if (this->count_ > 0)
                std::memcpy(larger, this->first_, this->count_ * sizeof(T));  // NOLINT(bugprone-*): T may be a pointer
            this->first_ = static_cast<T*>(larger);
        }
        ::new (static_cast<void*>(this->first_ + this->count_++)) T(next);
    }
    void pop_back() { --this->count_; }
    [[nodiscard]] T& back() const { return this->first_[this->count_ - 1]; }

private:
    arena& memory_;
    std::size_t expected_;
    std::size_t room_ = 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
