#pragma once

// Moving the elements of a strip between a buffer and memory with any strides, perhaps through a list of positions.
// Loading, gathering, broadcasting, transposing and storing are all this one operation.

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"
#include "gatherfuse/runtime/interleaves.hpp"
#include "gatherfuse/runtime/locality.hpp"
#include "gatherfuse/runtime/members.hpp"
#include "gatherfuse/runtime/patterns.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A run is moved as `Pieces` pieces of `Size` bytes, of which the last may overlap the one before; 0 means any number.
template <int64_t Size, int Pieces, bool Listed>
[[GATHERFUSE_LEAN]] void move_runs(std::byte* to, const std::byte* from, const run_move& given) {
    const run_move move = given;
    const int64_t last = move.bytes - Size;
    const int64_t* position = move.list;
    const int64_t word_distance =
        move.from_step >= tuning::far_row_bytes ? tuning::far_row_distance : tuning::word_prefetch_distance;
    const int64_t ahead = Size < 16   ? word_distance
                          : Size < 64 ? tuning::element_prefetch_distance
                                      : tuning::prefetch_distance;
    const auto move_one = [&](int64_t left) GATHERFUSE_INLINE_LAMBDA {
        const std::byte* source = from;
        if constexpr (Listed) source += *position * move.scale;
        if constexpr (Listed)
            if (move.prefetches && left > ahead) {
                const std::byte* const later =
                    from + ahead * move.from_step + position[ahead * move.list_step] * move.scale;
                if constexpr (Size < 16 && Pieces == 1)
                    prefetch_line<tuning::word_prefetch_level>(later);
                else if constexpr (Size < 64)
                    prefetch_line(later), prefetch_line(later + move.bytes - 1);
                else
                    prefetch_row(later, move.bytes);
            }
        if constexpr (Size >= 32) prefetch_destination(to);
        std::memcpy(to, source, Size);
        if constexpr (Pieces == 0)
            for (int64_t at = Size; at < last; at += Size) {
                prefetch_destination(to + at);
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
#elif defined(__AVX2__)
    if constexpr (Bytes == 12)
        return _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                                _mm_maskload_epi32(reinterpret_cast<const int*>(from), _mm_setr_epi32(-1, -1, -1, 0)));
#endif
    std::memcpy(to, from, Bytes);
}

inline constexpr int64_t most_picked_bytes = 16;

/// The commonest list: rows of one to four words, from a table that has no gaps, into adjacent places.
template <int64_t Bytes>
[[GATHERFUSE_LEAN]] void pick_words(std::byte* to, const std::byte* from, const run_move& move) {
    const int64_t* list = move.list;
    const int64_t lead = move.list_lead;
    int64_t left = move.count;
    for (constexpr int64_t turns = 8; left > turns; left -= turns, list += turns, to += turns * Bytes) {
        prefetch_line<tuning::next_strip_level>(displaced(list, lead));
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

/// For picked rows whose `columns` have gaps between them. Each position is looked up once for four columns.
template <class Word>
[[GATHERFUSE_LEAN]] void pick_spaced_words(std::byte* to, const std::byte* from, const run_move& given,
                                           const move_dimension& columns) {
    constexpr int64_t size = sizeof(Word);
    constexpr int64_t distance = tuning::element_prefetch_distance;
    const run_move move = given;
    const int64_t step = columns.spread;
    const int64_t prefetched_until = move.prefetches ? move.count - distance : 0;
    for (int64_t left = columns.extent; left > 0; left -= 4, to += 4 * size, from = displaced(from, 4 * step)) {
        const int64_t last = (std::min<int64_t>(left, 4) - 1) * step;
        for_each_scalar({0, move.count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
            if (i < prefetched_until) {
                const int64_t later = move.list[i + distance] * move.scale;
                prefetch_line(displaced(from, later)), prefetch_line(displaced(from, later + last));
            }
            const std::byte* const row = displaced(from, move.list[i] * move.scale);
#pragma GCC unroll 4
            for (int64_t c = 0; c < 4; ++c)
                if (c == 0 || c < left) std::memcpy(to + i * move.to_step + c * size, row + c * step, size);
        });
    }
}

/// For single words whose source goes backwards.
template <class Word>
[[GATHERFUSE_APART]] void reverse_words(std::byte* to, const std::byte* from, const run_move& move) {
    constexpr int64_t size = sizeof(Word);
    for_each_independent({0, move.count}, [=](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        const auto word = load_vector<Word>(from - j * size);
        std::memcpy(to + j * size, &word, size);
    });
}

/// Fills each run with one element, `Size` bytes at a time. It may write that much past a run's end.
template <class Word, int64_t Size>
[[GATHERFUSE_LEAN]] void repeat_words(std::byte* to, const std::byte* from, const run_move& given) {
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

inline bool has_equal_bytes(const void* element, int64_t size) {
    return std::memcmp(element, displaced(element, 1), static_cast<size_t>(size - 1)) == 0;
}

/// Writes `count` copies of one element, side by side.
[[GATHERFUSE_APART]] inline void fill_elements(std::byte* out, int64_t count, const void* element,
                                               int64_t element_size) {
    if (count <= 0) return;
    const int64_t bytes = count * element_size;
    std::memcpy(out, element, static_cast<size_t>(element_size));
    if (has_equal_bytes(out, element_size)) {
        std::memset(out, static_cast<int>(*out), static_cast<size_t>(bytes));
        return;
    }
    for (int64_t done = element_size; done < bytes; done *= 2)
        std::memcpy(out + done, out, static_cast<size_t>(std::min(done, bytes - done)));
}

/// For one short run that is repeated all along a buffer, as a bias is for narrow rows.
inline void repeat_run(std::byte* to, const std::byte* from, const run_move& move) {
    fill_elements(to, move.count, from, move.bytes);
}

/// A buffer that `repeat_words` fills needs this much room after its end.
inline constexpr int64_t repeat_overrun = 64;

template <bool Listed>
[[GATHERFUSE_LEAN]] run_mover mover_for(const run_move& move) {
    const int64_t bytes = move.bytes;
    if constexpr (Listed)
        if (move.to_step == bytes && move.from_step == 0 && move.list_step == 1 && move.scale == bytes &&
            bytes % 4 == 0 && bytes <= most_picked_bytes && !move.prefetches)
            return std::array{pick_words<4>, pick_words<8>, pick_words<12>,
                              pick_words<16>}[static_cast<size_t>(bytes / 4 - 1)];
    if (!Listed && move.to_step == bytes && move.from_step == -bytes && (bytes == 4 || bytes == 8))
        return bytes == 4 ? reverse_words<std::uint32_t> : reverse_words<uint64_t>;
    if (!Listed && move.to_step == bytes && move.from_step == 0 && move.count >= tuning::fewest_doubled_runs)
        return repeat_run;
    if (bytes < 4)
        return bytes == 1 ? move_runs<1, 1, Listed> : bytes == 2 ? move_runs<2, 1, Listed> : move_runs<2, 2, Listed>;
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
    if (element_size == 2) return repeat_words<std::uint16_t, wide>;
    return element_size == 1 ? repeat_words<std::uint8_t, wide> : nullptr;
}

/// The quickest way to make each row of a move: a permutation, or else a plain mover.
class row_mover {
public:
    /// For that many `rows`, each run of which is filled from `read_bytes` of the source.
    GATHERFUSE_INLINE row_mover(run_mover plain, [[maybe_unused]] const run_move& move,
                                [[maybe_unused]] int64_t read_bytes, [[maybe_unused]] int64_t rows)
        : plain_(plain) {
#ifdef __AVX2__
        if (read_bytes < move.bytes && spreads_adjacent(move, read_bytes)) {
            plain_ = read_bytes < word_bytes ? spread_adjacent_bytes : spread_adjacent;
        } else if (run_permutation::pays(move, read_bytes, rows)) {
            permutation_ = run_permutation(move, read_bytes);
            permutes_ = prefetches_ = true;
        } else if (read_bytes == move.bytes && move.count >= tuning::fewest_permuted_runs &&
                   first_stream_of(move).fits_registers()) {
            plain_ = take_first_stream;
            prefetches_ = true;
        }
#endif
    }

    /// Whether it prefetches by the move's `lead`, as it goes.
    [[nodiscard]] bool prefetches() const { return prefetches_; }

    GATHERFUSE_INLINE void operator()(std::byte* to, const std::byte* from, run_move& move) const {
#ifdef __AVX2__
        if (permutes_) return permutation_.apply(to, from, plain_, move);
#endif
        plain_(to, from, move);
    }

private:
    run_mover plain_;
    bool prefetches_ = false;
#ifdef __AVX2__
    bool permutes_ = false;
    run_permutation permutation_{};
#endif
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
[[GATHERFUSE_LEAN]] inline bool moved_by_tiles(const move_shape& given, int64_t element_size, std::byte* to,
                                               const std::byte* from, bool inwards) {
    if (given.run != 1 || given.repeats || (element_size != 4 && element_size != 8)) return false;
    move_shape shape = given;
    shape.run_along_buffer(element_size);
    const size_t crossed = shape.crossing(element_size);
    if (crossed == max_rank || shape.row.extent < transposed_lines ||
        (shape.row.buffered == element_size) == (shape.row.spread == element_size))
        return false;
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
[[GATHERFUSE_LEAN]] inline void make_move(const move_shape& shape, int64_t element_size, std::byte* to,
                                          const std::byte* from, bool inwards, const position_list& list) {
    const int64_t rows = shape.rows();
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
                  list.prefetches ? tuning::permuted_ahead_bytes : 0,
                  list.lead};
    // Prefetching short runs that are cached would double the work of moving them.
    if (move.prefetches && move.bytes < tuning::cache_line)
        move.prefetches = lists_runs && move.count > tuning::element_prefetch_distance &&
                          (move.from_step >= tuning::far_row_bytes ||
                           lie_far_apart(list.count, list.scale,
                                         move.bytes < 16 ? tuning::least_scattered_bytes : tuning::private_cache_bytes,
                                         [&](int64_t i) { return list.positions[i]; }));
#ifdef __AVX2__
    if (rows > 1 && inwards &&
        (moved_by_parting(shape, to, from, move, list) ||
         (list.positions == nullptr && moved_by_interleaving(shape, element_size, to, from)) ||
         word_pattern::moved(shape, element_size, to, from, list)))
        return;
#endif
    if (rows > 1 && list.positions == nullptr && moved_by_tiles(shape, element_size, to, from, inwards)) return;
    if (const move_dimension* const columns = shape.spaced_columns(element_size); columns != nullptr && lists_runs)
        return (element_size == 4 ? pick_spaced_words<std::uint32_t> : pick_spaced_words<uint64_t>)(to, from, move,
                                                                                                    *columns);
    row_mover mover(shape.repeats ? repeater_for(element_size, move.bytes)
                    : lists_runs  ? mover_for<true>(move)
                                  : mover_for<false>(move),
                    move, shape.repeats ? element_size : move.bytes, rows);
    const later_rows later(move, list, !shape.repeats && mover.prefetches());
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

/// Copies a table of that many `rows` and `columns`, which has no gaps, so that its columns become rows. It starts
/// sooner than `copy_now`, which matters for a strip.
[[GATHERFUSE_LEAN]] inline void turn_rows(void* to, const void* from, int64_t rows, int64_t columns,
                                          int64_t element_size) {
    move_shape shape;
    shape.clear();
    shape.add({rows, element_size, columns * element_size, 0});
    shape.add({columns, rows * element_size, element_size, 0});
    shape.settle(element_size);
    move_in(shape, element_size, static_cast<std::byte*>(to), static_cast<const std::byte*>(from));
}

/// Copies between tensors of one shape that do not overlap, on this thread.
[[gnu::noinline, GATHERFUSE_COLD]] inline void copy_now(const any_tensor& from, const any_tensor& to) {
    if (from.size() == 0) return;
    move_shape shape;
    shape.clear();
    for (size_t d = max_rank; d-- > 0;)
        shape.add({from.shape[d], to.strides[d] * to.element_size, from.strides[d] * to.element_size, 0});
    shape.settle(to.element_size);
    move_in(shape, to.element_size, to.data, from.data);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
