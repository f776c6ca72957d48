#pragma once

// Shared ownership for the leaves of trees. A tree is copied and destroyed in many places, and `std::shared_ptr` would
// compile its counting into each of them. Here each is one call.

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace gf::shared_detail {

/// An object on the heap that knows how many owners it has. It starts with one.
class counted {
public:
    counted() = default;
    counted(const counted&) = delete;
    counted& operator=(const counted&) = delete;

    [[gnu::noinline]] void add_owner() const noexcept { owners_.fetch_add(1, std::memory_order_relaxed); }
    [[gnu::noinline]] void drop_owner() const noexcept {
        if (owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) dispose();
    }

protected:
    virtual ~counted() = default;
    virtual void dispose() const noexcept { delete this; }

private:
    mutable std::atomic<std::ptrdiff_t> owners_{1};
};

/// One owner of a counted object, or of none.
class ownership {
public:
    ownership() = default;
    /// Takes the place of the object's first owner.
    explicit ownership(const counted* made) : owned_(made) {}
    ownership(const ownership& other) noexcept : owned_(other.owned_) {
        if (owned_ != nullptr) owned_->add_owner();
    }
    ownership(ownership&& other) noexcept : owned_(other.owned_) { other.owned_ = nullptr; }
    ownership& operator=(ownership other) noexcept {
        std::swap(owned_, other.owned_);
        return *this;
    }
    ~ownership() {
        if (owned_ != nullptr) owned_->drop_owner();
    }

private:
    const counted* owned_ = nullptr;
};

/// A pointer that keeps what it points to alive.
template <class T>
struct shared {
    T* pointer;
    ownership owner;

    T& operator*() const { return *pointer; }
    T* operator->() const { return pointer; }
};

template <class T, class... Arguments>
[[gnu::noinline]] shared<T> share(Arguments&&... arguments) {
    struct holder final : counted {
        T value;
        explicit holder(Arguments&&... given) : value(std::forward<Arguments>(given)...) {}
    };
    auto* const made = new holder(std::forward<Arguments>(arguments)...);
    return {std::addressof(made->value), ownership(made)};
}

}  // namespace gf::shared_detail
