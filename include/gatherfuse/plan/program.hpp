#pragma once

// A program is the plan of one evaluation: a list of steps, each a loop that writes one value. Making it computes
// no element and allocates no tensor. `schedule` then decides where the values live and which steps share a pass, and
// the result can be printed or run.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/expr/handle.hpp"
#include "gatherfuse/runtime/store_loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct step;

/// One leaf of a step that reads a value.
struct reading {
    step* reader;
    /// Null if the reader goes on updating the value's memory, as a scatter does its `self`.
    const leaf_entry* leaf;
    reading* next;
};

/// A tensor that steps write or read.
struct planned_value {
    enum class place : std::uint8_t {
        /// The user's own, which is only read.
        outside,
        /// Memory of the plan's, from its first write to its last reading.
        temporary,
        /// Where the user wants a result.
        destination,
        /// Nowhere whole: each block is read, by the same pass, just after it is written.
        blocks
    };

    const char* name;
    /// Why it is not fused into what reads it.
    const char* reason;
    any_tensor tensor;
    place where;
    /// The value whose memory it uses, which is itself unless a copy between them was spared.
    planned_value* home = this;
    /// The value that it is a copy of, as far as gradients are concerned.
    planned_value* original = this;
    /// The last step that writes it.
    step* producer = nullptr;
    reading* readings = nullptr;
    /// It is on the gradient tape.
    bool recorded = false;
    bool needed = false;
    /// It must be finished before anything reads it.
    bool pinned = false;
    /// Little of its memory will be touched.
    bool sparse = false;
    /// It is written and read within one pass.
    bool in_pass = false;
    /// For a home: the step whose pass first needs its memory, and the position of the last pass that does.
    const step* first_writer = nullptr;
    size_t last_use = 0;
    /// While a gradient is being taken, the sum of its cotangents so far.
    const value_view* cotangent = nullptr;
    buffer* memory = nullptr;
};

/// A value, perhaps under another shape. `tensor.data` is null unless the value is the user's.
struct value_view {
    planned_value* value = nullptr;
    any_tensor tensor;

    explicit operator bool() const { return value != nullptr; }
};

/// Throws the error that names the first bad index of a step's tree, if it has one.
struct index_check {
    void (*check)(const void* tree) = nullptr;
    const void* tree = nullptr;

    void operator()() const {
        if (check != nullptr) check(tree);
    }
};

/// For each dimension of a step's result, the counter that walks it.
using counter_map = std::array<std::uint8_t, max_rank>;
/// In a `counter_map`: no counter does, or the key of a scatter does.
inline constexpr std::uint8_t no_counter = max_rank, key_counter = max_rank + 1;

struct pass;

struct step {
    enum class role : std::uint8_t { compute, copy, update, whole };

    role does;
    loop* work;
    planned_value* result;
    counter_map counters;
    index_check check;
    /// For a copy, what it copies. For an update, the copy that gave its result the values to start from.
    value_view source{};
    step* start = nullptr;
    /// Fusing would have been right too, so a failure here is no error yet: it may be in an element that is never
    /// picked.
    bool speculative = false;
    bool shares_no_pass = false;
    /// It stands for several stores, and its `check` can only have the program made again with those.
    bool checks_by_remaking = false;

    // Set by `schedule`.
    enum class fate : std::uint8_t { runs, only_checks, spared } ends_as = fate::runs;
    /// It writes over values that must survive an error, so every index is checked first.
    bool preserves = false;
    /// For an update: it reads each element of its destination only just before it writes that element.
    bool reads_own_rows = false;
    /// For a copy to memory that its pass also reads: how many elements it must stay behind, in either direction.
    int64_t lag = 0;
    size_t position = 0;
    pass* in = nullptr;
    step* next_in_pass = nullptr;

    /// In a pass, it does not take its turn straight after the others.
    [[nodiscard]] bool runs_late() const { return does == role::update || lag > 0; }
    [[nodiscard]] updating_loop& update() const { return static_cast<updating_loop&>(*work); }
};

class tape;

/// The first test settles it for most trees, and is much the quicker to compile.
template <class T>
concept needs_no_destructor = __is_trivially_copyable(T) || std::is_trivially_destructible_v<T>;

class program {
public:
    /// A result, and where it is wanted.
    struct delivery {
        value_view result;
        any_tensor destination;
    };

    [[gnu::noinline, GATHERFUSE_COLD]] explicit program(bool may_speculate) : speculates(may_speculate) {}
    program(const program&) = delete;
    program& operator=(const program&) = delete;
    [[gnu::noinline, GATHERFUSE_COLD]] ~program() {
        for (const cleanup* it = cleanups_; it != nullptr; it = it->earlier) it->destroy(it->object);
    }

    [[nodiscard]] arena& memory() { return arena_; }

    /// An object that lives as long as the program.
    template <class T, class... Arguments>
    T& make(Arguments&&... arguments) {
        void* const place = arena_.allocate(sizeof(T), alignof(T));
        if constexpr (needs_no_destructor<T>) {
            return *::new (place) T(std::forward<Arguments>(arguments)...);
        } else {
            void* const note = arena_.allocate(sizeof(cleanup), alignof(cleanup));
            T* const object = ::new (place) T(std::forward<Arguments>(arguments)...);
            cleanups_ = ::new (note) cleanup{[](void* erased) { static_cast<T*>(erased)->~T(); }, object, cleanups_};
            return *object;
        }
    }

    [[gnu::noinline, GATHERFUSE_COLD]] value_view add_temporary(const char* name, const char* reason,
                                                                int64_t element_size, const any_extents& shape) {
        const any_tensor tensor{nullptr, element_size, shape, row_major_strides(shape)};
        return {&make<planned_value>(name, reason, tensor, planned_value::place::temporary), tensor};
    }

    [[gnu::noinline, GATHERFUSE_COLD]] value_view add_outside(const any_tensor& tensor) {
        return {&make<planned_value>("operand", "", tensor, planned_value::place::outside), tensor};
    }

    [[gnu::noinline, GATHERFUSE_COLD]] step& add_step(step::role does, loop& work, planned_value* result,
                                                      const counter_map& counters, index_check check = {}) {
        step& added = make<step>(does, &work, result, counters, check);
        added.position = steps.size();
        steps.push_back(&added);
        return *(result->producer = &added);
    }

    /// A counter for each dimension of `source`, and a kernel that only reads it.
    [[gnu::noinline, GATHERFUSE_COLD]] nest nest_that_reads(const value_view& source) {
        const any_tensor& tensor = source.tensor;
        auto& kernel = make<copy_kernel>(tensor.data, tensor.strides);
        auto& leaf = make<leaf_entry>();
        auto& node = make<node_entry>();
        surveyor{&leaf, &node}.add_load(
            kernel.strides.data(), max_rank, ~variable_set{}, static_cast<void*>(&kernel.data),
            static_cast<std::uint32_t>(tensor.element_size), {source.value, 0, tensor.memory()}, {});
        return {max_rank, tensor.shape, bytes_of(kernel), {&leaf, 1}, 0, {&node, 1}, &arena_};
    }

    /// Adds a step that copies `source` to `result`. Scheduling spares it if the two can share their memory.
    [[gnu::noinline, GATHERFUSE_COLD]] step& add_copy(const value_view& source, planned_value* result) {
        auto& work = make<store_loop>(nest_that_reads(source), source.tensor.element_size, copy_functions, "copy");
        step& added = add_step(step::role::copy, work, result, {0, 1, 2, 3, 4, 5, 6, 7});
        added.source = source;
        return added;
    }

    /// `source` in a row-major temporary of its own.
    [[gnu::noinline, GATHERFUSE_COLD]] value_view copied(const value_view& source, const char* reason) {
        const value_view copy =
            add_temporary(source.value->name, reason, source.tensor.element_size, source.tensor.shape);
        add_copy(source, copy.value);
        return copy;
    }

    /// The same elements under another shape, through a copy if strides cannot express that.
    [[gnu::noinline, GATHERFUSE_COLD]] value_view reshaped(value_view source, const any_extents& shape) {
        if (!source.tensor.with_shape(shape)) {
            planned_value* const original = source.value->original;
            source = copied(source, "its strides cannot take the new shape");
            source.value->original = original;
        }
        return {source.value, *source.tensor.with_shape(shape)};
    }

    /// What was planned for a node with this id, or null.
    [[nodiscard]] const value_view* find(node_id id) const { return static_cast<const value_view*>(known_.find(id)); }
    [[gnu::noinline, GATHERFUSE_COLD]] value_view remember(node_id id, const value_view& planned) {
        known_.set(id, &make<value_view>(planned));
        return planned;
    }

    /// The value of a region. It is planned, after those under it, if it was not yet.
    [[gnu::noinline, GATHERFUSE_COLD]] const value_view& value_of(const region& top) {
        // A region shares its id with the expression that it was made from, which may have been planned without
        // gradients.
        const auto key = [](const region& next) { return next.id() + 15; };
        top.visit_upwards([&](const region& next) { return find(key(next)) != nullptr; },
                          [&](const region& next) {
                              value_view planned;
                              next.add_to(*this, planned);
                              remember(key(next), planned);
                          });
        return *find(key(top));
    }

    [[gnu::noinline, GATHERFUSE_COLD]] void deliver(const value_view& result, const any_tensor& destination) {
        deliveries.push_back(&make<delivery>(result, destination));
    }

private:
    struct cleanup {
        void (*destroy)(void* object);
        void* object;
        const cleanup* earlier;
    };

    // A small program is planned without touching the heap.
    alignas(std::max_align_t) std::array<std::byte, tuning::plan_stack_bytes> stack_;
    arena arena_{stack_.data(), stack_.size()};
    id_table known_{arena_};
    const cleanup* cleanups_ = nullptr;

public:
    /// In an order in which they can be run.
    arena_list<step*> steps{arena_};
    arena_list<delivery*> deliveries{arena_};
    /// Where steps that a gradient flows through are noted, if one is being taken.
    tape* recording = nullptr;
    /// Whether steps may be added that are only a guess at what is faster.
    const bool speculates;
    /// If not null, it is called before the program is scheduled. Only a file that has a long formula compiles one.
    void (*splice)(program& plan) = nullptr;
    /// If not negative, only this row-major position of the one result is wanted.
    int64_t only_position = -1;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
