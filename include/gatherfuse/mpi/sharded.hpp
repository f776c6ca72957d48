#pragma once

#if __has_include(<xtensor/containers/xadapt.hpp>)
#include <xtensor/containers/xadapt.hpp>
#else
#include <xtensor/xadapt.hpp>
#endif

#include <numeric>
#include <vector>

#include "gatherfuse/mpi/communicator.hpp"

namespace gf::inline GATHERFUSE_BUILD::mpi {

/// A tensor whose rows, along dimension 0, are split between the ranks of a communicator in rank order.
/// Constructors are collective, and throw the same error on every rank. The communicator must outlive the tensor.
template <scalar T, std::size_t N>
    requires(N >= 1)
class sharded {
public:
    using value_type = T;
    using shape_type = std::array<std::size_t, N>;

    /// Zeros, split evenly; the first ranks take the rows left over.
    /// @throws shape_error if the ranks give different shapes.
    sharded(MPI_Comm comm, const shape_type& shape) : sharded(comm, shape, even_counts(comm, shape[0])) {}

    /// Zeros, with `counts[r]` rows on rank `r`.
    /// @throws shape_error unless all ranks give the same shape and counts, one for each rank, that add up to
    /// `shape[0]`.
    sharded(MPI_Comm comm, const shape_type& shape, const std::vector<std::int64_t>& counts)
        : comm_(comm), shape_(shape), rank_(static_cast<std::size_t>(detail::rank_in(comm))) {
        const auto ranks = static_cast<std::size_t>(detail::size_in(comm));
        shape_type agreed_shape = shape;
        std::vector<std::int64_t> agreed_counts = counts;
        agreed_counts.resize(ranks);
        detail::require_success(MPI_Bcast(agreed_shape.data(), sizeof(shape_type), MPI_BYTE, 0, comm));
        detail::require_success(MPI_Bcast(agreed_counts.data(), static_cast<int>(ranks), MPI_INT64_T, 0, comm));
        detail::on_all_or_none(comm, [&] {
            if (shape != agreed_shape)
                detail::fail("sharded", "shape ", shape, " differs from rank 0's ", agreed_shape);
            if (counts.size() != ranks)
                detail::fail("sharded", counts.size(), " counts were given for ", ranks, " ranks");
            auto extents = std::apply(
                [](auto... extent) {
                    return detail::checked_shape("sharded", detail::extents_from("sharded", extent...));
                },
                shape);
            starts_.assign(1, 0);
            for (std::size_t r = 0; r < ranks; ++r) {
                if (counts[r] != agreed_counts[r])
                    detail::fail("sharded", "count ", counts[r], " at [", r, "] differs from rank 0's ",
                                 agreed_counts[r]);
                if (counts[r] < 0 || counts[r] > extents[0] - starts_.back())
                    detail::fail("sharded", "count ", counts[r], " at [", r, "] is not within the ",
                                 extents[0] - starts_.back(), " rows left");
                starts_.push_back(starts_.back() + counts[r]);
            }
            if (starts_.back() != extents[0])
                detail::fail("sharded", "the counts add up to ", starts_.back(), ", not to the ", extents[0], " rows");
            extents[0] = counts[rank_];
            rows_ = detail::evaluate(detail::make_fill(T{}, extents));
        });
    }

    /// This rank's rows, as an xtensor adaptor: an ordinary operand and destination, whose shape cannot change.
    [[nodiscard]] auto local() {
        return xt::adapt<xt::layout_type::row_major>(rows_.data(), rows_.size(), xt::no_ownership(),
                                                     shape_type(rows_.shape()));
    }
    [[nodiscard]] const xt::xtensor<T, N, xt::layout_type::row_major>& local() const { return rows_; }

    /// The whole tensor's shape.
    [[nodiscard]] const shape_type& shape() const { return shape_; }
    /// The global number of this rank's first row.
    [[nodiscard]] std::int64_t first_row() const { return starts_[rank_]; }
    [[nodiscard]] std::int64_t local_rows() const { return starts_[rank_ + 1] - starts_[rank_]; }
    /// Each rank's first row, then the number of rows.
    [[nodiscard]] const std::vector<std::int64_t>& row_starts() const { return starts_; }
    [[nodiscard]] MPI_Comm communicator() const { return comm_; }

private:
    static std::vector<std::int64_t> even_counts(MPI_Comm comm, std::size_t rows) {
        std::vector<std::int64_t> counts(static_cast<std::size_t>(detail::size_in(comm)));
        for (std::size_t r = 0; r < counts.size(); ++r)
            counts[r] =
                detail::share_of(detail::saturate<std::int64_t>(rows), std::ssize(counts), static_cast<std::int64_t>(r))
                    .size();
        return counts;
    }

    MPI_Comm comm_;
    shape_type shape_;
    std::size_t rank_;
    std::vector<std::int64_t> starts_;
    xt::xtensor<T, N, xt::layout_type::row_major> rows_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::mpi
