#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "gatherfuse/mpi/sharded.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// The rows in a list that belong to, or go to, one rank.
struct peer_rows {
    int rank;
    interval rows;
    /// Served rows that lie side by side, and so need no packing.
    bool adjacent = false;
};

/// This rank *needs* the distinct rows that its index names, and *serves* those of its own that any rank needs.
/// Both lists are in rank order, and include this rank's own part.
template <size_t K>
struct exchange_data {
    explicit exchange_data(MPI_Comm parent) : comm(private_copy_of(parent)), rank(rank_in(parent)) {}

    std::shared_ptr<const own_communicator> comm;
    int rank;
    std::vector<int64_t> row_starts;
    std::vector<peer_rows> needed_from;
    std::vector<peer_rows> served_to;
    int64_t needed = 0;
    /// For each entry of the index, its place among the needed rows, or `dropped`.
    std::shared_ptr<const xt::xtensor<int64_t, K, xt::layout_type::row_major>> places;
    any_filler filler;
    /// The index is the list of needed rows itself, as a halo's is.
    bool in_order = false;
    /// Local row numbers.
    xt::xtensor<int64_t, 1> served;
    /// How many of the asking rank's entries each served row stands for.
    xt::xtensor<int64_t, 1> multiplicity;
};

/// Sends each owner its part of `needed`, a list of `row_bytes` for each needed row; `served` gets what arrives.
template <size_t K>
void send_to_owners(const exchange_data<K>& plan, const void* needed, void* served, int64_t row_bytes) {
    transfers messages(plan.comm->get());
    char* own = nullptr;
    for (const auto& [peer, rows, adjacent] : plan.served_to) {
        char* const start = static_cast<char*>(served) + rows.begin * row_bytes;
        if (peer == plan.rank)
            own = start;
        else
            messages.receive(peer, start, rows.size() * row_bytes);
    }
    for (const auto& [peer, rows, adjacent] : plan.needed_from) {
        const char* const start = static_cast<const char*>(needed) + rows.begin * row_bytes;
        if (peer == plan.rank)
            std::copy_n(start, rows.size() * row_bytes, own);
        else
            messages.send(peer, start, rows.size() * row_bytes);
    }
    messages.finish();
}

inline std::vector<peer_rows> peers_with_rows(const std::vector<int64_t>& counts) {
    std::vector<peer_rows> peers;
    int64_t start = 0;
    for (size_t r = 0; r < counts.size(); start += counts[r++])
        if (counts[r] > 0) peers.push_back({static_cast<int>(r), {start, start + counts[r]}});
    return peers;
}

}  // namespace detail

namespace mpi {

/// Who needs which rows, for one index of rank `K` into any tensor that is split as the one it was built for.
template <std::size_t K>
class exchange_plan {
public:
    /// Collective. `index` holds global row numbers, and is each rank's own: of any shape, or empty.
    /// @throws index_error on every rank if one has an index that `bounds` does not accept.
    template <class T, std::size_t N, operand I, bounds_policy Bounds = detail::checked_bounds>
    exchange_plan(const sharded<T, N>& tensor, I&& index, Bounds bounds = {}) {
        using std::int64_t;
        auto data = std::make_shared<detail::exchange_data<K>>(tensor.communicator());
        MPI_Comm comm = data->comm->get();
        const std::vector<int64_t>& starts = data->row_starts = tensor.row_starts();
        std::vector<int64_t> needed;
        xt::xtensor<int64_t, 1> multiplicity;
        std::vector<int64_t> counts(starts.size() - 1);
        detail::on_all_or_none(comm, [&] {
            auto keys =
                detail::evaluate(detail::make_keys("exchange_plan", 0, starts.back(), bounds, detail::tree_of(index)));
            needed.assign(keys.data(), keys.data() + keys.size());
            std::erase(needed, detail::dropped);
            std::ranges::sort(needed);
            needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
            needed.shrink_to_fit();
            for (int64_t& key : keys.storage())
                if (key != detail::dropped) key = std::ranges::lower_bound(needed, key) - needed.begin();
            data->needed = std::ssize(needed);
            data->in_order = keys.size() == needed.size() && std::ranges::is_sorted(keys.storage());
            data->filler = detail::filler_of(bounds);
            multiplicity = gf::bincount(keys, needed.size(), skip);
            data->places = std::make_shared<const decltype(keys)>(std::move(keys));
            for (std::size_t r = 0; r < counts.size(); ++r)
                counts[r] =
                    std::ranges::lower_bound(needed, starts[r + 1]) - std::ranges::lower_bound(needed, starts[r]);
            data->needed_from = detail::peers_with_rows(counts);
        });
        detail::require_success(MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT64_T, counts.data(), 1, MPI_INT64_T, comm));
        detail::on_all_or_none(comm, [&] {
            data->served_to = detail::peers_with_rows(counts);
            data->multiplicity = data->served = gf::zeros<int64_t>(std::reduce(counts.begin(), counts.end()));
        });
        detail::send_to_owners(*data, needed.data(), data->served.data(), sizeof(int64_t));
        detail::send_to_owners(*data, multiplicity.data(), data->multiplicity.data(), sizeof(int64_t));
        for (int64_t& row : data->served.storage()) row -= tensor.first_row();
        for (detail::peer_rows& peer : data->served_to)
            peer.adjacent = data->served(peer.rows.end - 1) - data->served(peer.rows.begin) == peer.rows.size() - 1;
        data_ = std::move(data);
    }

    // Copied even from an rvalue, so that no plan is ever left empty.
    exchange_plan(const exchange_plan&) = default;
    exchange_plan& operator=(const exchange_plan&) = default;
    ~exchange_plan() = default;

    /// The rows that this rank receives in a gather, and sends in a scatter.
    [[nodiscard]] std::int64_t rows_needed() const { return remote_rows(data_->needed_from); }
    /// The rows that this rank sends in a gather, and receives in a scatter.
    [[nodiscard]] std::int64_t rows_served() const { return remote_rows(data_->served_to); }

    /// The other ranks that this one exchanges rows with.
    [[nodiscard]] std::vector<int> neighbours() const {
        std::vector<int> ranks;
        for (const auto* peers : {&data_->needed_from, &data_->served_to})
            for (const detail::peer_rows& peer : *peers)
                if (peer.rank != data_->rank) ranks.push_back(peer.rank);
        std::ranges::sort(ranks);
        ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
        return ranks;
    }

    /// For gatherfuse's own use.
    [[nodiscard]] const detail::exchange_data<K>& data() const { return *data_; }

private:
    [[nodiscard]] std::int64_t remote_rows(const std::vector<detail::peer_rows>& peers) const {
        std::int64_t total = 0;
        for (const detail::peer_rows& peer : peers) total += peer.rank == data_->rank ? 0 : peer.rows.size();
        return total;
    }

    std::shared_ptr<const detail::exchange_data<K>> data_;
};

template <class T, std::size_t N, operand I, class... Bounds>
exchange_plan(const sharded<T, N>&, I&&, Bounds...) -> exchange_plan<rank_v<I>>;

}  // namespace mpi
}  // namespace gf::inline GATHERFUSE_BUILD
