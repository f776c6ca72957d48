#pragma once

// The loops of a move between a strip's buffer and other memory.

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
    [[GATHERFUSE_LEAN]] void settle(int64_t element_size, freedom allowed = freedom::none) {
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

    /// If the `row` is contiguous on neither side, has it change places with a dimension that is in the buffer, and has
    /// enough elements for a tile.
    void run_along_buffer(int64_t element_size) {
        for (size_t d = 0; d < count_ && row.buffered != element_size && row.spread != element_size; ++d)
            if (outer_[d].buffered == element_size && outer_[d].extent >= transposed_lines) std::swap(row, outer_[d]);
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

    /// The columns, if the move picks rows of words that lie close together but have gaps. Otherwise null.
    [[nodiscard]] const move_dimension* spaced_columns(int64_t element_size) const {
        const move_dimension& columns = outer_[0];
        const bool picks_rows = count_ == 1 && run == 1 && row.list == 1 && row.spread == 0 && columns.list == 0;
        return picks_rows && (element_size == 4 || element_size == 8) && columns.buffered == element_size &&
                       std::abs(columns.spread) < tuning::cache_line
                   ? &columns
                   : nullptr;
    }

    /// The dimension just outside the `row`, if there are several rows.
    [[nodiscard]] const move_dimension& next_to_row() const { return outer_[0]; }

    /// Adds a dimension just outside the `row`, once that is settled.
    void add_inside(const move_dimension& next) {
        for (size_t d = count_++; d > 0; --d) outer_[d] = outer_[d - 1];
        outer_[0] = next;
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

    [[nodiscard]] bool has_outer_list() const {
        for (size_t d = 0; d < count_; ++d)
            if (outer_[d].list != 0) return true;
        return false;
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

/// Positions that are added to a move's spread side, each times `scale` bytes.
struct position_list {
    const int64_t* positions = nullptr;
    int64_t scale = 0;
    int64_t count = 0;
    /// The spread side is too large for a core's own caches, whether or not there are positions.
    bool prefetches = false;
    /// The bytes from each position to something that the next strip will read.
    int64_t lead = 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
