// usage: cases [--scale S] [--threads N]... [--rounds N] [--only NAME]... [--estimate WORKERS] [--share FOLDER]
//              [--list] CASE...
// Prints one JSON line for each case, number of threads and contender. Exits with 1 if any result differs from the
// first contender's, or if any bit of that one's depends on the threads.

#include "harness.hpp"

#include <chrono>
#include <fstream>
#include <iostream>
#include <limits>
#include <map>
#include <stdexcept>

#include "estimate.hpp"

namespace {

std::string shared_folder;
std::vector<std::string> only;
std::vector<int> asked_threads;
int estimated_workers = 0;
double scale = 1;
int rounds = 7;

auto& all_cases() {
    static std::vector<std::pair<std::string, std::function<void(const bench::contest&)>>> cases;
    return cases;
}

/// Keeps the best time of each contender.
class best_times : public benchmark::BenchmarkReporter {
public:
    bool ReportContext(const Context& /*context*/) override { return true; }
    void ReportRuns(const std::vector<Run>& runs) override {
        for (const Run& run : runs) {
            double& best =
                seconds.try_emplace(run.run_name.function_name, std::numeric_limits<double>::infinity()).first->second;
            best = std::min(best, run.real_accumulated_time / static_cast<double>(run.iterations));
        }
    }

    std::map<std::string, double> seconds;
};

}  // namespace

namespace bench {

int64_t scaled(int64_t count) { return std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(count) * scale)); }

std::mt19937_64& random_bits() {
    static std::mt19937_64 bits(1);
    return bits;
}

std::vector<contender> contest::entered(std::vector<contender> contenders) {
    std::erase_if(contenders,
                  [](const contender& next) { return !only.empty() && std::ranges::count(only, next.name) == 0; });
    return contenders;
}

std::vector<int> contest::thread_counts() {
    return asked_threads.empty() ? std::vector{gf::num_threads()} : asked_threads;
}

void contest::write_shared(const std::string& stem, const std::string& type, std::span<const std::size_t> shape,
                           std::span<const std::byte> bytes) {
    if (shared_folder.empty()) return;
    std::string name = shared_folder + "/" + stem + "." + type;
    for (const std::size_t extent : shape) name.append(".").append(std::to_string(extent));
    if (!std::ofstream(name, std::ios::binary)
             .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes))
             .flush())
        throw std::runtime_error("cannot write " + name);
}

void contest::mismatch(const std::string& who, std::size_t position, double got, double expected) const {
    throw std::runtime_error(name_ + ": " + who + " gave " + std::to_string(got) + " at " + std::to_string(position) +
                             ", not " + std::to_string(expected));
}

void contest::bits_differ() const {
    throw std::runtime_error(name_ + ": the bits changed on " + std::to_string(gf::num_threads()) + " threads");
}

void contest::time(double traffic, double allowance, const std::vector<contender>& contenders,
                   const std::vector<double>& peaks) const {
    best_times best;
    // Contenders take turns, so that a slow spell of the machine falls on all of them.
    // Quick ones go on for as long as the Python peers do.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(rounds > 1 ? 150 : 0);
    for (int round = 0; round < rounds || std::chrono::steady_clock::now() < deadline; ++round) {
        for (const contender& next : contenders) {
            if (estimated_workers > 0) {
                const double seconds = estimated_seconds(estimated_workers, next.run);
                double& least = best.seconds.try_emplace(next.name, seconds).first->second;
                least = std::min(least, seconds);
                continue;
            }
            if (round >= 5 && best.seconds[next.name] > 0.25) continue;
            const auto repeat = [&next](benchmark::State& state) {
                while (state.KeepRunning()) next.run();
            };
            benchmark::RegisterBenchmark(next.name.c_str(), repeat)->UseRealTime()->MinTime(rounds > 1 ? 0.004 : 1e-6);
        }
        if (estimated_workers == 0) benchmark::RunSpecifiedBenchmarks(&best, ".");
        benchmark::ClearRegisteredBenchmarks();
    }
    for (std::size_t i = 0; i < contenders.size(); ++i)
        std::cout << R"({"case": ")" << name_ << R"(", "peer": ")" << contenders[i].name << R"(", "threads": )"
                  << gf::num_threads() << R"(, "ms": )" << best.seconds[contenders[i].name] * 1e3 << R"(, "traffic": )"
                  << traffic << R"(, "peak_bytes": )" << peaks[i] << R"(, "allowance": )" << allowance << "}\n";
    std::cout.flush();
}

add_case::add_case(const std::string& name, std::function<void(const contest&)> body) noexcept {
    all_cases().emplace_back(name, std::move(body));
}

}  // namespace bench

int main(int count, char** arguments) try {
    std::vector<std::string> wanted;
    for (int i = 1; i < count; ++i) {
        const std::string word = arguments[i];
        if (word == "--list")
            for (const auto& [name, body] : all_cases()) std::cout << name << '\n';
        else if (word == "--scale" && i + 1 < count)
            scale = std::stod(arguments[++i]);
        else if (word == "--threads" && i + 1 < count)
            asked_threads.push_back(std::stoi(arguments[++i]));
        else if (word == "--only" && i + 1 < count)
            only.emplace_back(arguments[++i]);
        else if (word == "--estimate" && i + 1 < count)
            estimated_workers = std::stoi(arguments[++i]);
        else if (word == "--share" && i + 1 < count)
            shared_folder = arguments[++i];
        else if (word == "--rounds" && i + 1 < count)
            rounds = std::stoi(arguments[++i]);
        else
            wanted.push_back(word);
    }
    gf::set_num_threads(asked_threads.empty() ? 0 : asked_threads.front());
    int own_arguments = 1;
    benchmark::Initialize(&own_arguments, arguments);
    for (const std::string& name : wanted) {
        const auto found = std::ranges::find_if(all_cases(), [&](const auto& entry) { return entry.first == name; });
        if (found == all_cases().end()) throw std::invalid_argument("there is no case " + name + "; see --list");
        found->second(bench::contest(name));
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "benchmark: " << error.what() << '\n';
    return 1;
}
