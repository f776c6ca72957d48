#pragma once

#include <array>
#include <cstring>
#include <memory>

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::detail {

/// One thing that an evaluation does: a loop, or a temporary when `reason` is set.
struct step {
    const char* what = "";
    const char* reason = nullptr;
    int64_t elements = 0;
    int64_t bytes = 0;
    int64_t simd_width = 1;
    int threads = 1;
};

/// The temporaries of one evaluation, by the id of the node that they hold.
class workspace {
public:
    using listener = void (*)(void* context, const step& next);

    workspace() {}  // NOLINT(modernize-use-equals-default): `totals_` must stay uninitialised for small inputs' sake.

    /// A workspace that allocates and runs nothing, and reports each step instead.
    workspace(listener listen, void* context) : listen_(listen), context_(context) {}

    /// Whether to skip the step because this is a rehearsal.
    [[nodiscard]] bool rehearsing() const { return listen_ != nullptr; }
    void report(const step& next) const { listen_(context_, next); }

    [[nodiscard]] const buffer* find(node_id id) const {
        for (const entry* it = first_.get(); it != nullptr; it = it->next.get())
            if (it->id == id) return &it->storage;
        return nullptr;
    }

    [[nodiscard]] buffer allocate(const char* what, const char* reason, int64_t count, size_t element_size) const {
        if (!rehearsing()) return {count, element_size};
        report({what, reason, count, count * static_cast<int64_t>(element_size)});
        return {};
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

}  // namespace gf::detail
