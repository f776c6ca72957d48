#pragma once

#include "gatherfuse/core/conversions.hpp"
#include "gatherfuse/kernel/survey.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A row that was picked, or else the filler for one that was dropped.
template <class Row>
struct row_or_filler {
    using value_type = value_t<Row>;
    template <class Lane>
    static constexpr bool native =
        std::same_as<Lane, value_type> || widens_to<value_type, Lane> || loads_flags<value_type, Lane>;
    bool is_dropped = false;
    Row row{};
    uniform_reader<value_type> filler{};

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE value_type at(int64_t j, Picked... picked) const {
        return is_dropped ? filler.value : row.at(j, picked...);
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(auto j, const Picked&... picked) const {
        if constexpr (std::same_as<value_type, bool>)
            return is_dropped ? load_mask<Lane>(filler, j) : load_mask<Lane>(row, j, picked...);
        else
            return is_dropped ? load_batch<Lane>(filler, j) : load_batch<Lane>(row, j, picked...);
    }
    GATHERFUSE_INLINE void prefetch(int64_t j, int64_t count) const {
        if (!is_dropped) row.prefetch(j, count);
    }
};

/// One of two ways to the same value, chosen when the kernel is built. The second is the simpler, and the only one
/// that fused loops are compiled for.
template <class First, class Second>
struct either_kernel {
    using value_type = value_t<First>;
    static constexpr variable_set uses = First::uses | Second::uses;
    static constexpr unsigned traits =
        (First::traits & (has::lookup | has::risky_lookup | has::observable | has::affine | has::generated_index |
                          has::windowed_index | has::column_list | has::shared_columns)) |
        Second::traits;
    static constexpr size_t leaves = std::max(First::leaves, Second::leaves);
    static constexpr size_t nodes = std::max(First::nodes, Second::nodes);
    bool takes_second;
    First first;
    Second second;

    /// The branch that is not taken may have no memory behind it.
    void survey(surveyor& found, const reached& through) {
        if (takes_second) return second.survey(found, through);
        found.traits |= First::traits | has::strips_only;
        first.survey(found, through);
    }

    template <size_t V>
    [[nodiscard]] GATHERFUSE_INLINE value_type value(const point<V>& at) const {
        return takes_second ? second.value(at) : first_value(at);
    }

    template <size_t Inner, variable_set Varying, size_t V>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval run) const {
        return read<Inner, Varying>(second, at, run);
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        return takes_second && is_dense<Inner, Varying>(second);
    }

    template <size_t Inner, prefetch_request Request, size_t V>
    GATHERFUSE_INLINE void prefetch(const point<V>& at, interval run) const {
        second.template prefetch<Inner, Request>(at, run);
    }

private:
    template <size_t V>
    [[nodiscard, GATHERFUSE_APART]] value_type first_value(point<V> at) const {
        return first.value(at);
    }
};

/// Whether a kernel whose type may look things up turns out not to.
inline bool is_plain_read(const auto& /*kernel*/) { return false; }
template <class First, class Second>
bool is_plain_read(const either_kernel<First, Second>& kernel) {
    return kernel.takes_second && !contains<Second>(has::lookup | has::observable);
}

template <class First, class Second>
either_kernel<First, Second> make_either(bool takes_second, const First& first, const Second& second) {
    return {takes_second, first, second};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
