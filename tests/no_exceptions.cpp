// Built with -fno-exceptions: right calls work, and each kind of error prints its message and aborts.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <gatherfuse/gatherfuse.hpp>

namespace {

bool aborts_with(const std::string& message, void (*work)()) {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) return false;
    const pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        work();
        _exit(0);
    }
    close(ends[1]);
    std::string printed;
    for (char letter = 0; read(ends[0], &letter, 1) == 1;) printed += letter;
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && printed.find(message) != std::string::npos) return true;
    std::printf("wanted an abort with '%s', and got status %d with '%s'\n", message.c_str(), status, printed.c_str());
    return false;
}

using list = xt::xtensor<int, 1>;

/// Enough for several threads, with one bad index near the end.
list long_index() {
    list index = gf::zeros<int>(200'000);
    index(199'000) = 7;
    return index;
}

}  // namespace

int main() {
    const std::array refusals{
        aborts_with("gather: index 7 at [1] is out of range for dimension 0 of size 2",
                    [] { const list picked = gf::gather<0>(list{1, 2}, list{0, 7}); }),
        aborts_with("gather: index 7 at [199000] is out of range",
                    [] { const list picked = gf::gather<0>(list{1, 2}, long_index()); }),
        aborts_with("index_add: index 7 at [199000] is out of range",
                    [] {
                        list sums{0, 0};
                        gf::index_add_<0>(sums, long_index(), 1);
                    }),
        aborts_with("reshape: ", [] { static_cast<void>(gf::reshape(list{1, 2}, 3)); }),
        aborts_with("integer division of 1 by zero", [] { const list quotients = 1 / gf::lazy(long_index()); })};
    const list picked = gf::gather<0>(list{1, 2}, list{1, 0});
    return std::ranges::count(refusals, false) == 0 && picked == list{2, 1} ? 0 : 1;
}
