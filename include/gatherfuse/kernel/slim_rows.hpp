#pragma once

// The fused loop that stores a formula of integers as bytes, 16-bit integers or flags. It is compiled for each type of
// lane that the formula's types allow, and takes the slimmest that holds every value which its constants let it reach.

#include "gatherfuse/kernel/slim_functions.hpp"
#include "gatherfuse/kernel/store_rows.hpp"
#include "gatherfuse/kernel/views.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T>
inline constexpr lane_set lanes_for_type = 0;
template <slim_value T>
inline constexpr lane_set lanes_for_type<T> = value_range::of<T>().lanes();

template <class Kernel>
concept integer_constant = std::integral<value_t<Kernel>> && std::same_as<Kernel, constant_kernel<value_t<Kernel>>>;

/// For a kernel that varies along variable `Inner`.
template <class Kernel, size_t Inner>
inline constexpr lane_set lanes_along = 0;

/// The lanes that may serve a kernel's rows, as far as its types tell.
template <class Kernel, size_t Inner>
inline constexpr lane_set possible_lanes = integer_constant<Kernel>         ? any_lanes
                                           : depends_on<Kernel>(bit(Inner)) ? lanes_along<Kernel, Inner>
                                                                            : lanes_for_type<value_t<Kernel>>;

template <class T, size_t V, variable_set Uses, size_t Inner>
inline constexpr lane_set lanes_along<load_kernel<T, V, Uses>, Inner> = lanes_for_type<T>;
template <size_t Slot, class Bounds, class Index, class Body, size_t Inner>
    requires(!depends_on<Index>(bit(Inner)))
inline constexpr lane_set lanes_along<pick_kernel<Slot, Bounds, Index, Body>, Inner> = lanes_along<Body, Inner>;
template <size_t Slot, class Bounds, class Index, class Body, size_t Inner>
    requires(!contains<Body>(has::lookup))
inline constexpr lane_set lanes_along<view_kernel<Slot, Bounds, Index, Body, true>, Inner> = lanes_along<Body, Inner>;
template <class First, class Second, size_t Inner>
inline constexpr lane_set lanes_along<either_kernel<First, Second>, Inner> = lanes_along<Second, Inner>;
template <class Function, slim_value T, class Positions, class First, class... Rest, size_t Inner>
    requires(slim_function<Function>::lanes != 0 && slim_value<typename taken_as<Function, 1, T>::type> &&
             (!slim_function<Function>::wants_constant || (integer_constant<Rest> && ...)))
inline constexpr lane_set lanes_along<apply_kernel<Function, T, Positions, First, Rest...>, Inner> =
    (slim_function<Function>::lanes & (sizeof(T) == 2 ? wider_than_bytes : any_lanes)) &
    (possible_lanes<First, Inner> & ... & possible_lanes<Rest, Inner>);

template <class Kernel, size_t V>
concept has_slim_store = simd_float<float> && sizeof(value_t<Kernel>) <= 2 && slim_value<value_t<Kernel>> &&
                         contains<Kernel>(has::arithmetic) && !contains<Kernel>(has::opaque | has::pointwise) &&
                         depends_on<Kernel>(bit(V - 1)) && lanes_along<Kernel, V - 1> != 0;

/// Works out the range of each part of a kernel, and keeps the `lanes` that serve them all.
template <size_t Inner>
struct lane_finder {
    lane_set lanes;

    template <class Kernel>
    GATHERFUSE_INLINE value_range range_of(const Kernel& kernel) {
        if constexpr (integer_constant<Kernel>) {
            if (std::cmp_not_equal(saturate<std::int32_t>(kernel.constant), widen(kernel.constant))) lanes = 0;
            return held({saturate<std::int32_t>(kernel.constant), saturate<std::int32_t>(kernel.constant)});
        } else if constexpr (!depends_on<Kernel>(bit(Inner))) {
            return value_range::of<value_t<Kernel>>();
        } else if constexpr (requires { kernel.strides; }) {
            if (!kernel.template dense<Inner, bit(Inner)>()) lanes = 0;
            return value_range::of<value_t<Kernel>>();
        } else if constexpr (requires { kernel.takes_second; }) {
            if (!kernel.takes_second) lanes = 0;
            return range_of(kernel.second);
        } else if constexpr (requires { kernel.body; }) {
            const value_range picked = range_of(kernel.body);
            return decltype(kernel.bounds)::drops ? held(picked | value_range{kernel.filler, kernel.filler}) : picked;
        } else {
            return range_of_results(kernel);
        }
    }

private:
    GATHERFUSE_INLINE value_range held(value_range range) { return lanes &= range.lanes(), range; }

    /// What does not fit a `T` wraps round, and may then be any.
    template <class T>
    GATHERFUSE_INLINE value_range as(value_range range) {
        return held(range.fits<T>() ? range : value_range::of<T>());
    }

    template <class Taken, class Kernel>
    GATHERFUSE_INLINE value_range range_as(const Kernel& operand) {
        if constexpr (std::same_as<Taken, value_t<Kernel>>)
            return range_of(operand);
        else
            return as<Taken>(range_of(operand));
    }

    template <class Function, class T, size_t... I, class... Children>
    GATHERFUSE_INLINE value_range
    range_of_results(const apply_kernel<Function, T, std::index_sequence<I...>, Children...>& kernel) {
        const std::array<value_range, sizeof...(I)> operands{
            range_as<typename taken_as<Function, I, value_t<Children>>::type>(child<I>(kernel))...};
        lanes &= slim_function<Function>::lanes_for(operands[I]...);
        return as<T>(slim_function<Function>::range(operands[I]...));
    }
};

/// None if the kernel's strides or constants rule the loop out.
template <size_t Inner, class Kernel>
[[GATHERFUSE_LEAN]] lane_set lanes_that_serve(const void* kernel) {
    lane_finder<Inner> finder{lanes_along<Kernel, Inner>};
    finder.range_of(*static_cast<const Kernel*>(kernel));
    return finder.lanes;
}

template <class Lane, class T>
GATHERFUSE_INLINE slim_batch<Lane> load_slim(const T* data) {
    constexpr size_t count = register_bytes / sizeof(Lane);
    if constexpr (sizeof(T) == sizeof(Lane)) {
        return load_vector<slim_batch<Lane>>(data);
    } else if constexpr (sizeof(Lane) == 4) {
        return load_words<T, count>(data);
    } else {
        // GCC 12 would widen each half by itself.
#if defined(__AVX512BW__)
        const auto bytes = load_vector<__m256i>(data);
        return slim_batch<Lane>(std::is_signed_v<T> ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
#elif defined(__AVX2__) && !defined(__AVX512F__)
        const auto bytes = load_vector<__m128i>(data);
        return slim_batch<Lane>(std::is_signed_v<T> ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
#else
        using stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
        return __builtin_convertvector(load_vector<vector_t<stored, count>>(data), slim_batch<Lane>);
#endif
    }
}

/// Elements `j` onwards of a `row`, as a `Taken`.
template <class Lane, class Taken, class Reader>
GATHERFUSE_INLINE slim_batch<Lane> slim_values(const Reader& row, int64_t j);

template <class Lane, class T>
GATHERFUSE_INLINE slim_batch<Lane> slim_values_of(const uniform_reader<T>& row, int64_t /*j*/) {
    return slim_batch<Lane>{} + static_cast<Lane>(row.value);
}
template <class Lane, class T, class Offset>
GATHERFUSE_INLINE slim_batch<Lane> slim_values_of(const load_reader<T, Offset>& row, int64_t j) {
    if (row.offset.step == 0) [[unlikely]]
        return slim_batch<Lane>{} + static_cast<Lane>(*row.data);
    return load_slim<Lane>(row.data + j);
}
template <class Lane, class Row>
GATHERFUSE_INLINE slim_batch<Lane> slim_values_of(const row_or_filler<Row>& row, int64_t j) {
    return row.is_dropped ? slim_values_of<Lane>(row.filler, j) : slim_values<Lane, value_t<Row>>(row.row, j);
}
template <class Lane, class Operator, class... Readers>
GATHERFUSE_INLINE slim_batch<Lane> slim_values_of(const mask_reader<Operator, Readers...>& row, int64_t j) {
    return [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
        return slim_function<in_type<fn::logic<Operator>, bool>>::apply(
            slim_values<Lane, bool>(nth<I>(row.children), j)...);
    }(std::index_sequence_for<Readers...>{});
}
template <class Lane, class Function, class T, size_t... I, class... Readers>
GATHERFUSE_INLINE slim_batch<Lane> slim_values_of(
    const apply_reader<Function, T, std::index_sequence<I...>, Readers...>& row, int64_t j) {
    const slim_batch<Lane> results = slim_function<Function>::apply(
        slim_values<Lane, typename taken_as<Function, I, value_t<Readers>>::type>(nth<I>(row.children), j)...);
    return slim_function<Function>::wraps ? converted_lanes<T>(results) : results;
}

template <class Lane, class Taken, class Reader>
GATHERFUSE_INLINE slim_batch<Lane> slim_values(const Reader& row, int64_t j) {
    if constexpr (std::same_as<Taken, value_t<Reader>> || std::same_as<value_t<Reader>, bool>)
        return slim_values_of<Lane>(row, j);
    else
        return converted_lanes<Taken>(slim_values_of<Lane>(row, j));
}

template <class Lane, size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void store_in_lanes(const void* erased, const any_target& destination, const any_box& erased_part,
                                        const store_mode& mode) {
    using T = value_t<Kernel>;
    using stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
    constexpr int64_t count = register_bytes / sizeof(Lane);
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    box<V> part = leading<V>(erased_part);
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Kernel>(has::lookup))
            if (mode.prefetches) prefetch_later_row(kernel, out, at, part, mode);
        auto row = read<V - 1>(kernel, at, run);
        auto* const results = reinterpret_cast<stored*>(out.row(at));
        // The last batch may overlap the one before. It is computed first, in case the row is updated in place.
        const int64_t last = run.end - count;
        const slim_batch<Lane> at_end = slim_values_of<Lane>(row, last);
        for (int64_t j = run.begin; j < last; j += count) store_in_range(results + j, slim_values_of<Lane>(row, j));
        store_in_range(results + last, at_end);
    });
}

/// For the end of a task or a strip that is shorter than a batch.
template <size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void store_each(const Kernel& kernel, const any_target& destination, const any_box& part) {
    const target<value_t<Kernel>, V> out(destination);
    for_each_row(leading<V>(part), [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        auto row = read<V - 1>(kernel, at, run);
        for_each_scalar(run, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out.row(at)[j] = row.at(j); });
    });
}

/// Takes the first of the `Lanes` that serves.
template <size_t V, class Kernel, class... Lanes>
[[GATHERFUSE_LEAN]] void store_slim_rows(const void* kernel, const any_target& out, const any_box& part,
                                         const store_mode& mode) {
    const lane_set serving = lanes_that_serve<V - 1, Kernel>(kernel);
    const auto stored_in = [&]<class Lane>(Lane /*type*/) GATHERFUSE_INLINE_LAMBDA {
        if constexpr ((lanes_along<Kernel, V - 1> & lane_bit<Lane>) != 0)
            if ((serving & lane_bit<Lane>) != 0 && part[V - 1].size() * int64_t{sizeof(Lane)} >= register_bytes)
                return store_in_lanes<Lane, V, Kernel>(kernel, out, part, mode), true;
        return false;
    };
    if (!(stored_in(Lanes{}) || ...)) store_each<V>(*static_cast<const Kernel*>(kernel), out, part);
}

template <size_t V, has_slim_store<V> Kernel, class T>
inline constexpr store_functions store_functions_for<V, Kernel, T> = {
    .fits = [](const void* kernel) { return lanes_that_serve<V - 1, Kernel>(kernel) != 0; },
    .rows = store_slim_rows<V, Kernel, std::uint8_t, std::uint16_t, std::int16_t, std::int32_t>,
    .simd_width = width<float>,
    .converts = true};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
