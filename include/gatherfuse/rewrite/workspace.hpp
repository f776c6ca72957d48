#pragma once

#include <array>
#include <cstring>
#include <memory>

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One thing that an evaluation does: a loop, or a temporary when `reason` is set.
struct step {
    const char* what = "";
    const char* reason = nullptr;
    int64_t elements = 0;
    int64_t bytes = 0;
    int64_t simd_width = 1;
    int threads = 1;
};

/// If set, it is told of each loop that evaluations on this thread run, the smallest aside. Tests use it to make sure
/// that their inputs reach the loop that they are meant for.
inline thread_local void (*loop_observer)(const step& next) = nullptr;

/// The temporaries of one evaluation, by the id of the node that they hold.
class workspace {
public:
    using listener = void (*)(void* context, const step& next);

    workspace() {}  // NOLINT(modernize-use-equals-default): `totals_` must stay uninitialised for small inputs' sake.

    /// A workspace that allocates and runs nothing, and reports each step instead.
    workspace(listener listen, void* context) : listen_(listen), context_(context) {}

    [[nodiscard]] bool rehearsing() const { return listen_ != nullptr; }

    /// Reports a step, and says whether to skip it.
    [[nodiscard, gnu::noinline]] bool rehearsed(const step& next) const {
        if (rehearsing())
            listen_(context_, next);
        else if (loop_observer != nullptr)
            loop_observer(next);
        return rehearsing();
    }

    [[nodiscard]] const buffer* find(node_id id) const {
        for (const entry* it = first_.get(); it != nullptr; it = it->next.get())
            if (it->id == id) return &it->storage;
        return nullptr;
    }

    [[nodiscard]] buffer allocate(const char* what, const char* reason, int64_t count, size_t element_size) const {
        if (rehearsed({what, reason, count, static_cast<int64_t>(allocation_bytes(count, element_size))})) return {};
        return {count, element_size};
    }

    [[gnu::noinline]] const buffer* keep(node_id id, buffer storage) {
        auto added = std::make_unique<entry>(entry{id, std::move(storage), nullptr});
        added->next = std::move(first_);
        first_ = std::move(added);
        return &first_->storage;
    }

    /// `compute()` once for each id. The first few values need no allocation, and any more are computed again.
    template <class T, class Compute>
    T total(node_id id, const Compute& compute) {
        static_assert(sizeof(T) <= sizeof(total_entry::bytes));
        T value;
        for (size_t i = 0; i < total_count_; ++i) {
            if (totals_[i].id != id) continue;
            std::memcpy(static_cast<void*>(&value), totals_[i].bytes.data(), sizeof(T));
            return value;
        }
        value = compute();
        if (total_count_ < totals_.size()) {
            totals_[total_count_].id = id;
            std::memcpy(totals_[total_count_++].bytes.data(), &value, sizeof(T));
        }
        return value;
    }

private:
    struct entry {
        node_id id;
        buffer storage;
        std::unique_ptr<entry> next;
    };
    struct total_entry {
        node_id id;
        std::array<std::byte, 32> bytes;
    };

    std::unique_ptr<entry> first_;
    listener listen_ = nullptr;
    void* context_ = nullptr;
    size_t total_count_ = 0;
    std::array<total_entry, 32> totals_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
