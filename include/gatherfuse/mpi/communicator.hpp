#pragma once

// MPI's own C++ bindings are obsolete, and would need another library.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "gatherfuse/gatherfuse.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

inline void require_success(int status) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    fail<std::runtime_error>("MPI", std::string(text.data()));
}

inline int rank_in(MPI_Comm comm) {
    int rank = 0;
    require_success(MPI_Comm_rank(comm, &rank));
    return rank;
}

inline int size_in(MPI_Comm comm) {
    int size = 0;
    require_success(MPI_Comm_size(comm, &size));
    return size;
}

/// A private copy of a communicator, so that our messages never meet the user's.
class own_communicator {
public:
    explicit own_communicator(MPI_Comm comm) { require_success(MPI_Comm_dup(comm, &comm_)); }
    own_communicator(const own_communicator&) = delete;
    own_communicator& operator=(const own_communicator&) = delete;
    ~own_communicator() {
        int finalized = 0;
        MPI_Finalized(&finalized);
        if (finalized == 0) MPI_Comm_free(&comm_);
    }

    [[nodiscard]] MPI_Comm get() const { return comm_; }

private:
    MPI_Comm comm_ = MPI_COMM_NULL;
};

/// The private copy of `comm` that all plans share, since MPI may allow as few as 2,048 communicators. It is kept as an
/// attribute of `comm`, and freed after that and the last plan. Collective, the first time.
inline std::shared_ptr<const own_communicator> private_copy_of(MPI_Comm comm) {
    using handle = std::shared_ptr<const own_communicator>;
    static const int key = [] {
        const auto release = [](MPI_Comm /*comm*/, int /*key*/, void* kept, void* /*extra*/) {
            delete static_cast<handle*>(kept);
            return int{MPI_SUCCESS};
        };
        int created = MPI_KEYVAL_INVALID;
        require_success(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release, &created, nullptr));
        return created;
    }();
    handle* kept = nullptr;
    int found = 0;
    require_success(MPI_Comm_get_attr(comm, key, static_cast<void*>(&kept), &found));
    if (found != 0) return *kept;
    auto fresh = std::make_unique<handle>(std::make_shared<own_communicator>(comm));
    require_success(MPI_Comm_set_attr(comm, key, fresh.get()));
    return *fresh.release();
}

/// Whether two communicators have the same processes in the same order.
inline bool same_ranks(MPI_Comm first, MPI_Comm second) {
    int relation = MPI_UNEQUAL;
    require_success(MPI_Comm_compare(first, second, &relation));
    return relation == MPI_IDENT || relation == MPI_CONGRUENT;
}

/// Runs `work`. If it throws on any rank, every rank throws what the lowest such rank did.
template <class Work>
void on_all_or_none(MPI_Comm comm, const Work& work) {
    enum class failure : char { none, shape, index, domain, memory, other };
    std::string report;  // the kind, then the text
    [[maybe_unused]] const auto note = [&](failure which, const char* text) {
        report = static_cast<char>(which) + message(text, " (on rank ", rank_in(comm), ")");
    };
#ifdef __cpp_exceptions
    try {
        work();
    } catch (const shape_error& error) {
        note(failure::shape, error.what());
    } catch (const index_error& error) {
        note(failure::index, error.what());
    } catch (const std::domain_error& error) {
        note(failure::domain, error.what());
    } catch (const std::bad_alloc& error) {
        note(failure::memory, error.what());
    } catch (const std::exception& error) {
        note(failure::other, error.what());
    } catch (...) {
        note(failure::other, "an exception that is no std::exception");
    }
#else
    work();
#endif

    constexpr int nobody = std::numeric_limits<int>::max();
    int first = report.empty() ? nobody : rank_in(comm);
    require_success(MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, comm));
    if (first == nobody) return;
    auto length = static_cast<int>(report.size());
    require_success(MPI_Bcast(&length, 1, MPI_INT, first, comm));
    report.resize(static_cast<size_t>(length));
    require_success(MPI_Bcast(report.data(), length, MPI_CHAR, first, comm));
    const char* text = report.c_str() + 1;
    switch (static_cast<failure>(report[0])) {
        case failure::shape:
            raise_error(shape_error(text));
        case failure::index:
            raise_error(index_error(text));
        case failure::domain:
            raise_error(std::domain_error(text));
        case failure::memory:
            raise_error(std::bad_alloc());
        default:
            raise_error(std::runtime_error(text));
    }
}

/// MPI counts in `int`, so longer messages go in pieces of this size.
inline int64_t message_limit = int64_t{1} << 30;

/// Messages in flight.
class transfers {
public:
    explicit transfers(MPI_Comm comm) : comm_(comm) {}

    void send(int peer, const void* data, int64_t bytes) {
        for (int64_t done = 0; done < bytes; done += message_limit)
            require_success(MPI_Isend(static_cast<const char*>(data) + done, piece(bytes - done), MPI_BYTE, peer, 0,
                                      comm_, &requests_.emplace_back()));
    }
    void receive(int peer, void* data, int64_t bytes) {
        for (int64_t done = 0; done < bytes; done += message_limit)
            require_success(MPI_Irecv(static_cast<char*>(data) + done, piece(bytes - done), MPI_BYTE, peer, 0, comm_,
                                      &requests_.emplace_back()));
    }
    void finish() {
        require_success(MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE));
    }

private:
    static int piece(int64_t left) { return static_cast<int>(std::min(left, message_limit)); }

    MPI_Comm comm_;
    std::vector<MPI_Request> requests_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
