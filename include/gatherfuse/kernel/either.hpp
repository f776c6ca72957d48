#pragma once

#include "gatherfuse/kernel/survey.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class First, class Second>
struct either_reader {
    using value_type = value_t<First>;
    template <class Lane>
    static constexpr bool native = std::same_as<Lane, value_type>;
    bool takes_second = false;
    First first{};
    Second second{};

    template <bool Dense, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE value_type at(int64_t j, Picked... picked) const {
        return takes_second ? second.template at<Dense>(j, picked...) : first.template at<Dense>(j, picked...);
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> simd(auto j, const Picked&... picked) const {
        return takes_second ? load_batch<Lane>(second, j, picked...) : load_batch<Lane>(first, j, picked...);
    }
    GATHERFUSE_INLINE void prefetch(int64_t j, int64_t count) const {
        takes_second ? second.prefetch(j, count) : first.prefetch(j, count);
    }
};

/// One of two ways to the same value, chosen from sizes when the kernel is built: usually fused or stored.
template <class First, class Second>
struct either_kernel {
    using value_type = value_t<First>;
    static constexpr variable_set uses = First::uses | Second::uses;
    static constexpr unsigned traits = First::traits | Second::traits;
    static constexpr size_t leaves = std::max(First::leaves, Second::leaves);
    bool takes_second;
    hana::basic_tuple<First, Second> children;

    /// The branch that is not taken has no memory behind it.
    void survey(surveyor& found, const reached& through) {
        takes_second ? child<1>(*this).survey(found, through) : child<0>(*this).survey(found, through);
    }

    template <size_t V>
    [[nodiscard]] GATHERFUSE_INLINE value_type value(const point<V>& at) const {
        return takes_second ? child<1>(*this).value(at) : child<0>(*this).value(at);
    }

    template <size_t Inner, variable_set Varying, size_t V>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval run) const {
        either_reader<decltype(read<Inner, Varying>(child<0>(*this), at, run)),
                      decltype(read<Inner, Varying>(child<1>(*this), at, run))>
            row{takes_second};
        if (takes_second)
            row.second = read<Inner, Varying>(child<1>(*this), at, run);
        else
            row.first = read<Inner, Varying>(child<0>(*this), at, run);
        return row;
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        return takes_second ? is_dense<Inner, Varying>(child<1>(*this)) : is_dense<Inner, Varying>(child<0>(*this));
    }

    template <size_t Inner, prefetch_request Request, size_t V>
    GATHERFUSE_INLINE void prefetch(const point<V>& at, interval run) const {
        if (takes_second)
            child<1>(*this).template prefetch<Inner, Request>(at, run);
        else
            child<0>(*this).template prefetch<Inner, Request>(at, run);
    }
};

template <class First, class Second>
either_kernel<First, Second> make_either(bool takes_second, const First& first, const Second& second) {
    return {takes_second, hana::basic_tuple<First, Second>(first, second)};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
