#pragma once

// Moving the elements of a strip between a buffer and memory with any strides, perhaps through a list of positions.
// Loading, gathering, broadcasting, transposing and storing are all this one operation.

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/runtime/locality.hpp"
#include "gatherfuse/runtime/transposes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One dimension of a move. The *buffered* side is a strip's buffer, and the *spread* side any other memory.
struct move_dimension {
    int64_t extent;
    /// The steps, in bytes.
    int64_t buffered;
    int64_t spread;
    /// The step in the list of positions.
    int64_t list;
};

/// The loops of a move, with as few dimensions as will do.
class move_shape {
public:
    /// Adds a dimension outside those so far.
    void add(const move_dimension& next) {
        if (next.extent == 1) return;
        if (count_ > 0) {
            move_dimension& last = outer_[count_ - 1];
            if (next.buffered == last.buffered * last.extent && next.spread == last.spread * last.extent &&
                next.list == last.list * last.extent) {
                last.extent *= next.extent;
                return;
            }
        }
        outer_[count_++] = next;
    }

    void clear() { count_ = 0; }

    /// What `settle` may do besides.
    enum class freedom : std::uint8_t {
        none,
        /// The innermost dimension may be a repetition of one spread element.
        repeats,
        /// Dimensions along which the spread side stands still must keep their order, as a scatter's duplicates must.
        keeps_order
    };

    /// Picks the two innermost loops, once every dimension is added.
    [[gnu::noinline]] void settle(int64_t element_size, freedom allowed = freedom::none) {
        run = 1;
        repeats = false;
        if (const move_dimension& first = outer_[0]; count_ > 0 && first.buffered == element_size && first.list == 0) {
            repeats = allowed == freedom::repeats && first.spread == 0;
            if (repeats || first.spread == element_size) run = take(0).extent;
        }
        // A long row pays for starting its loop. Among those, the one with the shortest steps uses cache lines best.
        const auto merit = [allowed](const move_dimension& d) {
            return std::pair(
                std::min(d.extent, tuning::strip_alignment),
                -std::max(std::abs(d.spread), d.list != 0 && allowed != freedom::keeps_order ? tuning::cache_line : 0));
        };
        size_t best = 0;
        bool met_duplicates = false;
        // A repetition overruns its run, which the next must then write over: so those come in order.
        for (size_t d = 0; d < count_ && !repeats; ++d) {
            const bool duplicates = allowed == freedom::keeps_order && outer_[d].spread == 0;
            if (!(duplicates && met_duplicates) && merit(outer_[d]) > merit(outer_[best])) best = d;
            met_duplicates = met_duplicates || duplicates;
        }
        row = count_ > 0 ? take(best) : move_dimension{1, 0, 0, 0};
    }

    /// An outer dimension that has enough elements for a tile, and is contiguous on the side where `row` is not.
    /// `max_rank` if there is none.
    [[nodiscard]] size_t crossing(int64_t element_size) const {
        const bool along_buffer = row.buffered == element_size;
        for (size_t d = 0; d < count_; ++d)
            if ((along_buffer ? outer_[d].spread : outer_[d].buffered) == element_size &&
                outer_[d].extent >= transposed_lines)
                return d;
        return max_rank;
    }

    /// Takes an outer dimension out.
    move_dimension take(size_t d) {
        const move_dimension taken = outer_[d];
        for (--count_; d < count_; ++d) outer_[d] = outer_[d + 1];
        return taken;
    }

    [[nodiscard]] int64_t rows() const {
        int64_t count = 1;
        for (size_t d = 0; d < count_; ++d) count *= outer_[d].extent;
        return count;
    }

    /// Whether the spread elements lie just as the buffered ones do.
    [[nodiscard]] bool is_one_run() const { return row.extent == 1 && !repeats; }

    /// Calls `visit(buffered, spread, list)` with the offsets of each row.
    template <class Visit>
    GATHERFUSE_INLINE void for_each_row(const Visit& visit) const {
        std::array<int64_t, max_rank> at;
        for (size_t d = 0; d < count_; ++d) at[d] = 0;
        for (int64_t buffered = 0, spread = 0, list = 0;;) {
            visit(buffered, spread, list);
            for (size_t d = 0;; ++d) {
                if (d == count_) return;
                const move_dimension& next = outer_[d];
                const int64_t steps = ++at[d] < next.extent ? 1 : 1 - std::exchange(at[d], 0);
                buffered += steps * next.buffered, spread += steps * next.spread, list += steps * next.list;
                if (steps == 1) break;
            }
        }
    }

    /// The elements that are adjacent on both sides, or that repeat one spread element.
    int64_t run;
    bool repeats;
    move_dimension row;

private:
    /// From the inside outwards.
    std::array<move_dimension, max_rank> outer_;
    size_t count_;
};

/// A run is moved as `Pieces` pieces of `Size` bytes, of which the last may overlap the one before; 0 means any number.
template <int64_t Size, int Pieces, bool Listed>
[[gnu::noinline]] void move_runs(std::byte* to, const std::byte* from, const run_move& given) {
    const run_move move = given;
    const int64_t last = move.bytes - Size;
    const int64_t* position = move.list;
    const auto move_one = [&](int64_t left) GATHERFUSE_INLINE_LAMBDA {
        const std::byte* source = from;
        if constexpr (Listed) source += *position * move.scale;
        if constexpr (Listed)
            if (constexpr int64_t ahead = Size < 16   ? tuning::word_prefetch_distance
                                          : Size < 64 ? tuning::element_prefetch_distance
                                                      : tuning::prefetch_distance;
                move.prefetches && left > ahead) {
                const std::byte* const later =
                    from + ahead * move.from_step + position[ahead * move.list_step] * move.scale;
                if constexpr (Size < 16 && Pieces == 1)
                    prefetch_line<tuning::word_prefetch_level>(later);
                else if constexpr (Size < 64)
                    prefetch_line(later), prefetch_line(later + move.bytes - 1);
                else
                    prefetch_row(later, move.bytes);
            }
        if constexpr (Size >= 32) prefetch_line(displaced(to, tuning::stored_ahead_bytes));
        std::memcpy(to, source, Size);
        if constexpr (Pieces == 0)
            for (int64_t at = Size; at < last; at += Size) {
                prefetch_line(displaced(to, at + tuning::stored_ahead_bytes));
                std::memcpy(to + at, source + at, Size);
            }
        if constexpr (Pieces != 1) std::memcpy(to + last, source + last, Size);
        to = displaced(to, move.to_step);
        from = displaced(from, move.from_step);
        if constexpr (Listed) position = reinterpret_cast<const int64_t*>(displaced(position, move.list_step * 8));
    };
    int64_t left = move.count;
    if constexpr (Size <= (Listed ? 16 : 8))
        for (; left >= 4 && !(Listed && move.prefetches); left -= 4)
#pragma GCC unroll 4
            for (int turn = 0; turn < 4; ++turn) move_one(0);
#pragma GCC unroll 1
    for (; left > 0; --left) move_one(left);
}

/// Copies `Bytes`. It may write up to 4 more.
template <int64_t Bytes>
GATHERFUSE_INLINE void copy_with_overrun(std::byte* to, const std::byte* from) {
#ifdef __AVX512VL__
    if constexpr (Bytes == 12) return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm_maskz_loadu_epi32(7, from));
#endif
    std::memcpy(to, from, Bytes);
}

/// The commonest list: rows of one to four words, from a table that has no gaps, into adjacent places.
template <int64_t Bytes>
[[gnu::noinline]] void pick_words(std::byte* to, const std::byte* from, const run_move& move) {
    const int64_t* list = move.list;
    int64_t left = move.count;
    for (constexpr int64_t turns = 8; left > turns; left -= turns, list += turns, to += turns * Bytes) {
        // Positions that lie close together share their lines, so a few of them ask for most.
        if (Bytes > 8 && left > tuning::word_prefetch_distance + turns)
            for (const int64_t turn : {0, 4}) prefetch_line(from + list[tuning::word_prefetch_distance + turn] * Bytes);
#pragma GCC unroll 8
        for (int64_t turn = 0; turn < turns; ++turn)
            copy_with_overrun<Bytes>(to + turn * Bytes, from + list[turn] * Bytes);
    }
#pragma GCC unroll 1
    for (int64_t j = 0; j < left; ++j) std::memcpy(to + j * Bytes, from + list[j] * Bytes, Bytes);
}

/// Fills each run with one element, `Size` bytes at a time. It may write that much past a run's end.
template <class Word, int64_t Size>
[[gnu::noinline]] void repeat_words(std::byte* to, const std::byte* from, const run_move& given) {
    using words [[gnu::vector_size(Size)]] = Word;
    const run_move move = given;
    const auto fill_run = [&](int64_t bytes) GATHERFUSE_INLINE_LAMBDA {
        Word word;
        std::memcpy(&word, from, sizeof word);
        const words copies = words{} + word;
        int64_t at = 0;
        do std::memcpy(to + at, &copies, Size);
        while ((at += Size) < bytes);
        to = displaced(to, move.to_step), from = displaced(from, move.from_step);
    };
    int64_t left = move.count;
    for (; left >= 4 && move.bytes <= Size; left -= 4) {
#pragma GCC unroll 4
        for (int turn = 0; turn < 4; ++turn) fill_run(Size);
    }
#pragma GCC unroll 1
    for (; left > 0; --left) fill_run(move.bytes);
}

/// A buffer that `repeat_words` fills needs this much room after its end.
inline constexpr int64_t repeat_overrun = 64;

template <bool Listed>
[[gnu::noinline]] run_mover mover_for(const run_move& move) {
    const int64_t bytes = move.bytes;
    if constexpr (Listed)
        if (move.to_step == bytes && move.from_step == 0 && move.list_step == 1 && move.scale == bytes &&
            bytes % 4 == 0 && bytes <= 16 && !move.prefetches)
            return std::array{pick_words<4>, pick_words<8>, pick_words<12>,
                              pick_words<16>}[static_cast<size_t>(bytes / 4 - 1)];
    if (bytes < 4) return bytes == 1 ? move_runs<1, 1, Listed> : move_runs<2, 2, Listed>;
    if (bytes < 8) return bytes == 4 ? move_runs<4, 1, Listed> : move_runs<4, 2, Listed>;
    if (bytes < 16) return bytes == 8 ? move_runs<8, 1, Listed> : move_runs<8, 2, Listed>;
    if (bytes <= 32) return bytes == 16 ? move_runs<16, 1, Listed> : move_runs<16, 2, Listed>;
    return bytes <= 64 ? move_runs<32, 2, Listed> : move_runs<64, 0, Listed>;
}

/// Null for elements of a size that no word has.
inline run_mover repeater_for(int64_t element_size, int64_t bytes) {
    constexpr int64_t wide = std::max<int64_t>(32, width<float> * 4);
    if (element_size == 4) return bytes <= 16 ? repeat_words<std::uint32_t, 16> : repeat_words<std::uint32_t, wide>;
    if (element_size == 8) return bytes <= 16 ? repeat_words<uint64_t, 16> : repeat_words<uint64_t, wide>;
    return element_size == 1 ? repeat_words<std::uint8_t, wide> : nullptr;
}

/// Positions that are added to a move's spread side, each times `scale` bytes.
struct position_list {
    const int64_t* positions = nullptr;
    int64_t scale = 0;
    int64_t count = 0;
    /// The spread side is too large for a core's own caches, whether or not there are positions.
    bool prefetches = false;
};

/// Each row that is picked whole prefetches a later one: as it goes if it is permuted, or else beforehand.
class later_rows {
public:
    later_rows(const run_move& move, const position_list& list, bool permutes)
        : bytes_(move.count * move.from_step), permutes_(permutes) {
        if (!list.prefetches || move.from_step <= 0 || move.from_step > tuning::cache_line) return;
        // Rows that interleave are one stream, which a permutation follows by itself.
        if (permutes && std::abs(list.scale) < bytes_) return;
        if (permutes) distance_ = std::min(distance_, ceil_div(tuning::permuted_ahead_bytes, bytes_));
        until_ = list.count - distance_;
    }

    /// For the row that is picked from `table` by that `entry` of the list.
    GATHERFUSE_INLINE void request(const std::byte* table, const position_list& list, int64_t entry,
                                   run_move& move) const {
        if (entry >= until_) return;
        const int64_t later = list.positions[entry + distance_];
        if (permutes_)
            move.lead = (later - list.positions[entry]) * list.scale;
        else
            prefetch_row(displaced(table, later * list.scale), bytes_);
    }

private:
    int64_t bytes_;
    bool permutes_;
    int64_t distance_ = tuning::prefetch_distance;
    int64_t until_ = 0;
};

/// Makes a move by tiles, if it is a transposition. It goes `inwards`, to the buffer, or else outwards.
[[gnu::noinline]] inline bool moved_by_tiles(const move_shape& given, int64_t element_size, std::byte* to,
                                             const std::byte* from, bool inwards) {
    if (given.run != 1 || given.repeats || (element_size != 4 && element_size != 8) ||
        given.row.extent < transposed_lines ||
        (given.row.buffered == element_size) == (given.row.spread == element_size))
        return false;
    const size_t crossed = given.crossing(element_size);
    if (crossed == max_rank) return false;
    move_shape shape = given;
    const move_dimension crossing = shape.take(crossed);
    const bool reads_row = (inwards ? shape.row.spread : shape.row.buffered) == element_size;
    const move_dimension& read = reads_row ? shape.row : crossing;
    const move_dimension& written = reads_row ? crossing : shape.row;
    const transposition matrix{written.extent, read.extent, inwards ? read.buffered : read.spread,
                               inwards ? written.spread : written.buffered};
    shape.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/) {
        (element_size == 4 ? transpose_words<std::uint32_t>
                           : transpose_words<uint64_t>)(to + (inwards ? buffered : spread),
                                                        from + (inwards ? spread : buffered), matrix);
    });
    return true;
}

/// Makes a move `inwards`, to the buffer, or else outwards. Only one inwards may have positions or repeat.
[[gnu::noinline]] inline void make_move(const move_shape& shape, int64_t element_size, std::byte* to,
                                        const std::byte* from, bool inwards, const position_list& list) {
    if (list.positions == nullptr && moved_by_tiles(shape, element_size, to, from, inwards)) return;
    // A row that has one position is a plain move from there.
    const bool lists_runs = list.positions != nullptr && shape.row.list != 0;
    run_move move{shape.row.extent,
                  shape.run * element_size,
                  inwards ? shape.row.buffered : shape.row.spread,
                  inwards ? shape.row.spread : shape.row.buffered,
                  lists_runs ? list.positions : nullptr,
                  shape.row.list,
                  list.scale,
                  list.prefetches && list.positions != nullptr,
                  list.prefetches ? tuning::permuted_ahead_bytes : 0};
    // Prefetching short runs that are cached would double the work of moving them.
    if (move.prefetches && move.bytes < tuning::cache_line)
        move.prefetches = lists_runs && move.count > tuning::element_prefetch_distance &&
                          lie_far_apart(list.count, list.scale,
                                        move.bytes < 16 ? tuning::least_scattered_bytes : tuning::private_cache_bytes,
                                        [&](int64_t i) { return list.positions[i]; });
    row_mover mover(shape.repeats ? repeater_for(element_size, move.bytes)
                    : lists_runs  ? mover_for<true>(move)
                                  : mover_for<false>(move),
                    move, shape.repeats ? element_size : move.bytes, shape.rows());
    const later_rows later(move, list, !shape.repeats && mover.permutes());
    shape.for_each_row([&, list](int64_t buffered, int64_t spread, int64_t listed) GATHERFUSE_INLINE_LAMBDA {
        const std::byte* source = displaced(from, inwards ? spread : buffered);
        if (lists_runs) {
            move.list = list.positions + listed;
        } else if (list.positions != nullptr) {
            later.request(source, list, listed, move);
            source = displaced(source, list.positions[listed] * list.scale);
        }
        mover(displaced(to, inwards ? buffered : spread), source, move);
    });
}

/// Fills a buffer from `spread`.
inline void move_in(const move_shape& shape, int64_t element_size, std::byte* buffered, const std::byte* spread,
                    const position_list& list = {}) {
    make_move(shape, element_size, buffered, spread, true, list);
}

/// Empties a buffer into `spread`.
inline void move_out(const move_shape& shape, int64_t element_size, const std::byte* buffered, std::byte* spread) {
    make_move(shape, element_size, spread, buffered, false, {});
}

/// Copies between tensors of one shape that do not overlap, on this thread.
[[gnu::noinline, gnu::cold]] inline void copy_now(const any_tensor& from, const any_tensor& to) {
    if (from.size() == 0) return;
    move_shape shape;
    shape.clear();
    for (size_t d = max_rank; d-- > 0;)
        shape.add({from.shape[d], to.strides[d] * to.element_size, from.strides[d] * to.element_size, 0});
    shape.settle(to.element_size);
    move_in(shape, to.element_size, to.data, from.data);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
