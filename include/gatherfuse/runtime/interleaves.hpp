#pragma once

// Two to four streams that take turns on one side of a move, and are apart on the other: planes and pixels, or arrays
// and structs. A few whole registers are loaded, and make as many. If only one of the streams is wanted, they make one.

#include <bit>

#include "gatherfuse/core/word_registers.hpp"
#include "gatherfuse/runtime/move_shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

inline constexpr int64_t most_streams = 4;

#ifdef __AVX2__

struct interleaving {
    /// The streams take turns in the destination of a `join`, and otherwise in the source.
    enum class kind : std::uint8_t { join, part, take_first } does;
    int64_t streams;
    /// The bytes of one turn, and its turns in one stream.
    int64_t run_bytes;
    int64_t turns;
    /// The bytes from one stream to the next, on the side where they are apart.
    int64_t apart;
    /// The source is prefetched this many bytes further on.
    int64_t lead;

    /// What is permuted, and how much of that at a time.
    [[nodiscard]] int64_t unit_bytes() const { return run_bytes < word_bytes ? 1 : word_bytes; }
    [[nodiscard]] int64_t register_bytes() const {
        return run_bytes < word_bytes ? int64_t{sizeof(byte_register)} : int64_t{sizeof(word_register)};
    }

    /// Nothing is read past the end of a stream that is taken, so its last register starts this much sooner.
    [[nodiscard]] int64_t unread_bytes() const { return does == kind::take_first ? (streams - 1) * run_bytes : 0; }

    /// The last step overlaps the one before, so a stream must fill a register.
    [[nodiscard]] bool fits_registers() const {
        return streams >= 2 && streams <= most_streams && std::has_single_bit(static_cast<uint64_t>(run_bytes)) &&
               std::max(2 * run_bytes, unread_bytes()) <= register_bytes() && register_bytes() <= turns * run_bytes;
    }
};

/// Makes the rows of an `interleaving` that fits the registers.
class interleaver {
public:
    [[GATHERFUSE_LEAN]] explicit interleaver(const interleaving& move) : move_(move) {
        const auto number = [](int64_t value) { return numbers{} + static_cast<std::uint16_t>(value); };
        const auto bits_of = [&](int64_t bytes) {
            return std::countr_zero(static_cast<uint64_t>(quick_quotient(bytes, move.unit_bytes())));
        };
        const int run_bits = bits_of(move.run_bytes);
        const int lane_bits = bits_of(move.register_bytes());
        const numbers streams = number(move.streams);
        const numbers lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        const numbers in_run = lane - (lane >> run_bits << run_bits);
        const numbers inverse = number(ceil_div(256, move.streams));
        const numbers unread = number(quick_quotient(move.unread_bytes(), move.unit_bytes()));
        for_each_scalar({0, move.streams}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            const numbers run = (lane + (number(j) << lane_bits)) >> run_bits;
            const numbers turn = run * inverse >> 8;
            const numbers source = move.does == interleaving::kind::join
                                       ? ((run - turn * streams) << lane_bits) + (turn << run_bits) + in_run
                                       : (((lane >> run_bits) * streams + number(j)) << run_bits) + in_run;
            origins_[j] = source >> lane_bits;
            lanes_[j] = source - (origins_[j] << lane_bits) + (numbers(origins_[j] == streams - 1) & unread);
        });
    }

    [[GATHERFUSE_LEAN]] void operator()(std::byte* to, const std::byte* from) const {
        const auto& loops = move_.unit_bytes() == 1 ? loops_for<std::int8_t, sizeof(byte_register)>
                                                    : loops_for<std::int32_t, register_words>;
        const auto loop = loops[static_cast<size_t>(move_.streams - 2)];
        const int64_t bytes = move_.turns * move_.run_bytes;
        const int64_t last = bytes - move_.register_bytes();
        const bool joins = move_.does == interleaving::kind::join;
        loop(*this, to, from, quick_quotient(bytes, move_.register_bytes()));
        if ((bytes & (move_.register_bytes() - 1)) != 0)
            loop(*this, to + (joins ? move_.streams : 1) * last, from + (joins ? 1 : move_.streams) * last, 1);
    }

private:
    using numbers = vector_t<std::uint16_t, 16>;

    /// Taking one stream reads the others between its elements, and discards them. Another thread may be writing those.
    template <class Unit, size_t Lanes, int Streams>
    [[GATHERFUSE_LEAN, gnu::no_sanitize_thread]] static void take_steps(const interleaver& own, std::byte* to,
                                                                        const std::byte* from, int64_t steps) {
        using units = vector_t<Unit, Lanes>;
        constexpr int64_t size = sizeof(units);
        const bool joins = own.move_.does == interleaving::kind::join;
        const bool takes_one = own.move_.does == interleaving::kind::take_first;
        const int64_t from_apart = joins ? own.move_.apart : size;
        const int64_t to_apart = joins ? size : own.move_.apart;
        const int64_t unread = own.move_.unread_bytes();
        const int64_t lead = own.move_.lead;
        // NOLINTBEGIN(*-avoid-c-arrays)
        units origins[Streams];
        units lanes[Streams];
        units loaded[Streams];
        // NOLINTEND(*-avoid-c-arrays)
#pragma GCC unroll 4
        for (int j = 0; j < Streams; ++j) {
            origins[j] = __builtin_convertvector(load_vector<vector_t<std::uint16_t, Lanes>>(&own.origins_[j]), units);
            lanes[j] = __builtin_convertvector(load_vector<vector_t<std::uint16_t, Lanes>>(&own.lanes_[j]), units);
        }
#pragma GCC unroll 1
        for (; steps > 0; --steps) {
#pragma GCC unroll 4
            for (int s = 0; s < Streams; ++s) {
                const std::byte* const place = displaced(from, s * from_apart - (s == Streams - 1 ? unread : 0));
                std::memcpy(&loaded[s], place, size);
                if (s == 0 || sizeof(Unit) > 1) prefetch_line(displaced(place, lead));
            }
#pragma GCC unroll 4
            for (int j = 0; j < Streams; ++j) {
                units made = permuted(loaded[0], lanes[j]);
#pragma GCC unroll 4
                for (Unit s = 1; s < Streams; ++s) made = origins[j] == s ? permuted(loaded[s], lanes[j]) : made;
                std::memcpy(displaced(to, j * to_apart), &made, size);
                if (takes_one) break;
            }
            from = displaced(from, joins ? size : Streams * size);
            to = displaced(to, joins ? Streams * size : size);
        }
    }

    template <class Unit, size_t Lanes>
    static constexpr std::array<void (*)(const interleaver&, std::byte*, const std::byte*, int64_t), 3> loops_for{
        take_steps<Unit, Lanes, 2>, take_steps<Unit, Lanes, 3>, take_steps<Unit, Lanes, 4>};

    interleaving move_;
    /// For each unit of each register that is made: the register that it comes from, and its lane there.
    // NOLINTBEGIN(*-avoid-c-arrays)
    numbers origins_[most_streams];
    numbers lanes_[most_streams];
    // NOLINTEND(*-avoid-c-arrays)
};

/// A move that only closes the gaps between its runs, as the taking of one stream. It has no streams if it is not that.
GATHERFUSE_INLINE interleaving first_stream_of(const run_move& move) {
    const bool closes_gaps = move.list == nullptr && move.to_step == move.bytes &&
                             std::has_single_bit(static_cast<uint64_t>(move.bytes)) && move.from_step > 0 &&
                             (move.from_step & (move.bytes - 1)) == 0;
    return {interleaving::kind::take_first,
            closes_gaps ? quick_quotient(move.from_step, move.bytes) : 0,
            move.bytes,
            move.count,
            0,
            move.lead};
}

[[GATHERFUSE_LEAN]] inline void take_first_stream(std::byte* to, const std::byte* from, const run_move& move) {
    const interleaver move_row(first_stream_of(move));
    move_row(to, from);
}

/// Makes a move inwards that has no list, if it joins or parts such streams.
[[GATHERFUSE_LEAN]] inline bool moved_by_interleaving(const move_shape& given, int64_t element_size, std::byte* to,
                                                      const std::byte* from) {
    const move_dimension row = given.row;
    const int64_t run_bytes = given.run * element_size;
    const bool joins = row.spread == run_bytes;
    if (joins == (row.buffered == run_bytes) || given.repeats || given.rows() == 1) return false;
    const move_dimension& streams = given.next_to_row();
    const interleaving move{joins ? interleaving::kind::join : interleaving::kind::part,
                            streams.extent,
                            run_bytes,
                            row.extent,
                            joins ? streams.spread : streams.buffered,
                            tuning::permuted_ahead_bytes};
    if ((joins ? streams.buffered : streams.spread) != run_bytes ||
        (joins ? row.buffered : row.spread) != streams.extent * run_bytes || !move.fits_registers())
        return false;
    move_shape planes = given;
    planes.take(0);
    const interleaver move_row(move);
    planes.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/)
                            GATHERFUSE_INLINE_LAMBDA { move_row(displaced(to, buffered), displaced(from, spread)); });
    return true;
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
