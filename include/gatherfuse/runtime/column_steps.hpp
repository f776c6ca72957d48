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
        const row_list rows{strip.table, offsets, quick_quotient(count, strip.row_length),
                            static_cast<std::byte*>(out)};
        if (stepped > 0) size < word_bytes ? steps.permute<byte_register>(rows) : steps.permute<word_register>(rows);
        const run_move rest{strip.row_length - stepped, size, size, 0, list + stepped, 1, size};
        const run_mover pick_rest = mover_for<true>(rest);
        for (int64_t row = 0; rest.count > 0 && row < rows.count; ++row)
            pick_rest(rows.to + (row * strip.row_length + stepped) * size, displaced(rows.table, offsets[row] * size),
                      rest);
    }

private:
    /// It fills a whole register, and the next writes over what it did not mean.
    struct step {
        /// In bytes, from the start of a row.
        std::uint32_t from;
        std::uint32_t to;
        /// For each word of the register, or each byte if the elements are smaller, the one that it takes.
        std::array<std::uint8_t, sizeof(__m128i)> sources;

        template <class Register>
        [[nodiscard]] GATHERFUSE_INLINE Register sources_in() const {
            if constexpr (sizeof(Register) == sizeof sources)
                return load_vector<Register>(sources.data());
            else
                return Register(load_widened<std::int32_t>(sources.data(), 0).data);
        }
    };

    struct row_list {
        const std::byte* table;
        /// In elements.
        const int64_t* offsets;
        int64_t count;
        std::byte* to;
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
        while (columns_ < length_) {
            // The last goes back over some columns, so as to end where the row does.
            const int64_t first = std::min(columns_, length_ - width);
            const int64_t* const next = list + first;
            int64_t low = next[0];
            int64_t taken = 1;
            for (int64_t high = low; taken < width; ++taken, keep_scalar()) {
                high = std::max(high, next[taken]);
                if (high - std::min(low, next[taken]) >= width) break;
                low = std::min(low, next[taken]);
            }
            if ((first < columns_ && taken < width) ||
                first + taken < static_cast<int64_t>(count_ + 1) * tuning::fewest_columns_in_a_step)
                return;
            low = std::max<int64_t>(0, std::min(low, size_ - width));
            step& made = room_[count_++] = {
                static_cast<std::uint32_t>(low * element_size_), static_cast<std::uint32_t>(first * element_size_), {}};
            for (int64_t lane = 0, shift = parts / 2; lane < taken * parts; ++lane, keep_scalar())
                made.sources.data()[lane] =
                    static_cast<std::uint8_t>((next[lane >> shift] - low) * parts + (lane & (parts - 1)));
            columns_ = first + taken;
        }
    }

    /// Two rows share the work of reading each step. The last may be its own partner.
    template <class Register>
    [[GATHERFUSE_LEAN]] void permute(const row_list rows) const {
        const span<const step> steps(room_.begin(), count_);
        const int64_t size = element_size_;
        const int64_t source_bytes = size_ * size;
        const int64_t bytes = length_ * size;
        for (int64_t row = 0; row < rows.count; row += 2) {
            const int64_t other = std::min(row + 1, rows.count - 1);
            const std::byte* const first = displaced(rows.table, rows.offsets[row] * size);
            const std::byte* const second = displaced(rows.table, rows.offsets[other] * size);
            const auto take = [&](const step& next, Register a, Register b) GATHERFUSE_INLINE_LAMBDA {
                const size_t to = next.to;
                const auto sources = next.template sources_in<Register>();
                a = permuted(a, sources), b = permuted(b, sources);
                std::memcpy(rows.to + row * bytes + to, &a, sizeof a);
                std::memcpy(rows.to + other * bytes + to, &b, sizeof b);
            };
            if (source_bytes >= int64_t{sizeof(Register)}) {
#pragma GCC unroll 1
                for (const step& next : steps)
                    take(next, load_vector<Register>(first + next.from), load_vector<Register>(second + next.from));
                continue;
            }
            // The hardware does not follow masked loads.
            prefetch_line(displaced(first, tuning::permuted_ahead_bytes));
            const auto a = load_first<Register>(first, source_bytes);
            const auto b = load_first<Register>(second, source_bytes);
#pragma GCC unroll 1
            for (const step& next : steps) take(next, a, b);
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
