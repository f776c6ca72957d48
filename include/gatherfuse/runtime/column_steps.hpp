#pragma once

// A list of columns that many rows share often picks each column near the one before, as upsampling does, or a swap of
// neighbours. It is then prepared once, as a list of *steps*: one load and one permutation for a register of columns.

#include <atomic>

#include "gatherfuse/core/word_registers.hpp"
#include "gatherfuse/runtime/strip_program.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

/// The steps for one list, which all the tasks of a loop share.
class column_steps {
public:
    /// For a list of that `length`, which picks among `size` elements.
    [[GATHERFUSE_COLD]] column_steps(arena& memory, int64_t length, int64_t size, int64_t element_size)
        : length_(length),
          size_(size),
          element_size_(element_size),
          room_(memory.room_for<step>(static_cast<size_t>(length / tuning::fewest_columns_in_a_step))) {}

    /// How many elements of that size a step loads and stores.
    static int64_t columns_in_a_step(int64_t element_size) {
        return (element_size < word_bytes ? int64_t{sizeof(__m128i)} : register_words * word_bytes) / element_size;
    }

    /// The `strip_function` of a load by rows. Its operands are the rows' offsets, and the list.
    [[GATHERFUSE_LEAN]] static void load(const void* erased, void* out, const void* const* operands, int64_t count) {
        const auto& strip = *static_cast<const strip_of_rows*>(erased);
        auto& steps = *const_cast<column_steps*>(static_cast<const column_steps*>(strip.settings));
        const auto* offsets = static_cast<const int64_t*>(operands[0]);
        const auto* const list = static_cast<const int64_t*>(operands[1]);
        const int64_t size = steps.element_size_;
        const int64_t stepped = strip.row_length == steps.length_ && steps.are_ready_for(list) ? steps.columns_ : 0;
        const run_move rest{strip.row_length - stepped, size, size, 0, list + stepped, 1, size};
        const run_mover pick_rest = mover_for<true>(rest);
        const int64_t bytes = strip.row_length * size;
        // Two rows share the work of reading each step. The last may be its own partner.
        for (auto* to = static_cast<std::byte*>(out); count > 0;
             count -= 2 * strip.row_length, offsets += 2, to = displaced(to, 2 * bytes)) {
            const int64_t other = count > strip.row_length ? 1 : 0;
            const row_pair rows{displaced(strip.table, offsets[0] * size),
                                displaced(strip.table, offsets[other] * size), to, to + other * bytes};
            if (stepped > 0)
                size < word_bytes ? steps.permute<byte_register>(rows) : steps.permute<word_register>(rows);
            if (rest.count == 0) continue;
            pick_rest(rows.first_to + stepped * size, rows.first, rest);
            if (other > 0) pick_rest(rows.second_to + stepped * size, rows.second, rest);
        }
    }

private:
    /// It fills a whole register, and the next writes over what it did not mean.
    struct step {
        /// In bytes, from the start of a row.
        std::uint32_t from;
        std::uint32_t to;
        /// For each word of the register, or each byte if the elements are smaller, the one that it takes.
        std::array<std::uint8_t, sizeof(__m128i)> sources;
    };

    struct row_pair {
        const std::byte* first;
        const std::byte* second;
        std::byte* first_to;
        std::byte* second_to;
    };

    enum class progress : std::uint8_t { untouched, claimed, ready };

    /// The list may be computed, so it is known only once the loop runs. The first task to come prepares the steps,
    /// and any other picks one by one meanwhile.
    bool are_ready_for(const int64_t* list) {
        progress seen = progress_.load(std::memory_order_acquire);
        if (seen != progress::untouched || !progress_.compare_exchange_strong(seen, progress::claimed))
            return seen == progress::ready;
        prepare(list);
        progress_.store(progress::ready, std::memory_order_release);
        return true;
    }

    /// Each step takes as many columns as it can. They end where they have taken too few on average.
    [[GATHERFUSE_LEAN]] void prepare(const int64_t* list) {
        const int64_t width = columns_in_a_step(element_size_);
        const int64_t parts = element_size_ < word_bytes ? element_size_ : element_size_ / word_bytes;
        while (columns_ + width <= length_) {
            const int64_t* const next = list + columns_;
            int64_t low = next[0];
            int64_t taken = 1;
            for (int64_t high = low; taken < width; ++taken, keep_scalar()) {
                high = std::max(high, next[taken]);
                if (high - std::min(low, next[taken]) >= width) break;
                low = std::min(low, next[taken]);
            }
            if (columns_ + taken < static_cast<int64_t>(count_ + 1) * tuning::fewest_columns_in_a_step) return;
            low = std::min(low, size_ - width);
            step& made = room_[count_++] = {static_cast<std::uint32_t>(low * element_size_),
                                            static_cast<std::uint32_t>(columns_ * element_size_),
                                            {}};
            for (int64_t lane = 0, shift = parts / 2; lane < taken * parts; ++lane, keep_scalar())
                made.sources.data()[lane] =
                    static_cast<std::uint8_t>((next[lane >> shift] - low) * parts + (lane & (parts - 1)));
            columns_ += taken;
        }
    }

    template <class Register>
    GATHERFUSE_INLINE void permute(const row_pair rows) const {
#pragma GCC unroll 1
        for (const step& next : span<const step>(room_.begin(), count_)) {
            const size_t from = next.from;
            const size_t to = next.to;
            Register sources;
            if constexpr (sizeof sources == sizeof next.sources)
                sources = load_vector<Register>(next.sources.data());
            else
                sources = Register(load_widened<std::int32_t>(next.sources.data(), 0).data);
            const Register first = permuted(load_vector<Register>(rows.first + from), sources);
            const Register second = permuted(load_vector<Register>(rows.second + from), sources);
            std::memcpy(rows.first_to + to, &first, sizeof first);
            std::memcpy(rows.second_to + to, &second, sizeof second);
        }
    }

    int64_t length_;
    int64_t size_;
    int64_t element_size_;
    span<step> room_;
    size_t count_ = 0;
    /// How many of the list's first columns they take.
    int64_t columns_ = 0;
    std::atomic<progress> progress_{progress::untouched};
};

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
