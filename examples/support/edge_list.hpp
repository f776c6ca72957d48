#pragma once

// Reads pairs of integers, one a line, from text as people and spreadsheets save it.

#include <algorithm>
#include <array>
#include <cctype>

#include "program.hpp"

namespace example {

struct edge_list {
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    /// What was passed over, to tell the user.
    std::vector<std::string> notes;
};

/// Drops a byte-order mark, and narrows UTF-16, which is what Windows calls Unicode text.
inline std::string plain_text(std::string text) {
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
        const std::size_t low = text[0] == '\xFF' ? 0 : 1;
        std::string narrow;
        for (std::size_t i = 2; i + 1 < text.size(); i += 2) narrow += text[i + 1 - low] == 0 ? text[i + low] : '?';
        text = narrow;
    }
    for (std::size_t i = text.find("\xC2\xA0"); i != std::string::npos; i = text.find("\xC2\xA0", i))
        text[i] = text[i + 1] = ' ';
    return text;
}

inline std::string_view trimmed(std::string_view text, std::string_view unwanted = " \t\x1A") {
    const std::size_t first = text.find_first_not_of(unwanted);
    return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(unwanted) - first + 1);
}

/// The separator is what follows the first field, so that a decimal comma further on splits nothing.
inline void split_fields(std::string_view line, std::vector<std::string_view>& fields) {
    fields.clear();
    line = trimmed(line);
    const bool named = !line.empty() && std::isalpha(static_cast<unsigned char>(line[0])) != 0 &&
                       line.find_first_of(",;|\t") != std::string_view::npos;
    const std::size_t first_end =
        line.find_first_of(named ? "\t,;|" : " \t,;|", line.starts_with('"') ? line.find('"', 1) : 0);
    const std::size_t next = line.find_first_not_of(" \t", first_end);
    std::string_view separators = named ? "\t" : " \t";
    const bool blanks =
        next == std::string_view::npos || std::string_view(",;|").find(line[next]) == std::string_view::npos;
    if (!blanks) separators = line.substr(next, 1);
    bool quoted = false;
    for (std::size_t start = 0, i = 0; i <= line.size(); ++i) {
        if (i < line.size() && line[i] == '"') quoted = !quoted;
        const bool ends = i == line.size() || (!quoted && line[i] == '#');
        if (!ends && (quoted || separators.find(line[i]) == std::string_view::npos)) continue;
        // Runs of spaces are one separator, but two tabs enclose an empty cell.
        if (!blanks || i > start || (!ends && line[i] == '\t' && i > 0 && line[i - 1] == '\t'))
            fields.push_back(trimmed(line.substr(start, i - start), " \t\"'"));
        start = i + 1;
        if (ends) break;
    }
    while (!fields.empty() && fields.back().empty()) fields.pop_back();
}

/// Also takes "+7", and "7.0" as a spreadsheet writes it, but not "7.000", which may mean seven thousand.
inline std::optional<int64_t> node_id(std::string_view field) {
    if (field.starts_with('+')) field.remove_prefix(1);
    for (const std::string_view zeros : {".0", ".00"})
        if (field.ends_with(zeros)) return whole_number(field.substr(0, field.size() - zeros.size()));
    return whole_number(field);
}

/// The columns that a header names as source and target; else the first two that have names.
inline std::array<std::size_t, 2> columns_named(const std::vector<std::string_view>& header) {
    const auto find = [&](std::initializer_list<std::string_view> names) {
        const auto matches = [&](std::string_view field) {
            std::string lower(field);
            for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
            return std::ranges::any_of(names, [&](std::string_view name) { return lower.starts_with(name); });
        };
        return static_cast<std::size_t>(std::ranges::find_if(header, matches) - header.begin());
    };
    const std::array named{find({"source", "src", "from"}), find({"target", "dst", "dest", "to"})};
    if (std::max(named[0], named[1]) < header.size()) return named;
    const std::size_t first = header.size() > 2 && header[0].empty() ? 1 : 0;
    return {first, first + 1};
}

/// @throws std::runtime_error with the line's number and the cause.
inline edge_list parse_edges(std::string raw) {
    constexpr std::size_t most_header_lines = 5;
    const std::string text = plain_text(std::move(raw));
    edge_list edges;
    std::array<std::size_t, 2> columns{0, 1};
    bool expects_sizes = text.starts_with("%%MatrixMarket");
    bool extra_columns = false;
    std::vector<std::string_view> fields;
    for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
        const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
        const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
        start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
        for (const std::string_view failure : {"#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"})
            if (trimmed(line, "\"").starts_with(failure))
                throw std::runtime_error("line " + std::to_string(number) + ": '" + std::string(failure) +
                                         "' is a spreadsheet's error, not a node id");
        split_fields(line, fields);
        if (fields.empty() || line.starts_with('%') || line.starts_with("//") || fields[0].starts_with('#')) continue;
        const auto place = [&] { return "line " + std::to_string(number) + ": "; };
        const auto numeric = [](std::string_view field) {
            return !field.empty() && field.find_first_not_of("+-.0123456789") == std::string_view::npos;
        };
        const bool header = edges.from.empty() && edges.notes.size() < most_header_lines && !numeric(fields[0]) &&
                            (fields.size() < 2 || !numeric(fields[1]));
        if (header || std::exchange(expects_sizes, false)) {
            edges.notes.push_back(place() + "taken as a header: " + std::string(line.substr(0, 60)));
            columns = columns_named(fields);
            continue;
        }
        if (const std::size_t wanted = std::max(columns[0], columns[1]) + 1; fields.size() < wanted)
            throw std::runtime_error(place() + "an edge needs " + std::to_string(wanted) + " columns, and this has " +
                                     std::to_string(fields.size()));
        for (const std::size_t side : {std::size_t{0}, std::size_t{1}}) {
            const auto id = node_id(fields[columns[side]]);
            if (!id)
                throw std::runtime_error(place() + "'" + std::string(fields[columns[side]].substr(0, 40)) +
                                         "' is not a node id: a whole number that fits in 64 bits");
            (side == 0 ? edges.from : edges.to).push_back(*id);
        }
        if (fields.size() > 2 && !std::exchange(extra_columns, true))
            edges.notes.push_back(place() + "only columns " + std::to_string(columns[0] + 1) + " and " +
                                  std::to_string(columns[1] + 1) + " are read; further columns are ignored");
    }
    if (edges.from.empty())
        throw std::runtime_error("no line holds an edge: two whole numbers" +
                                 (edges.notes.empty() ? "" : " (" + edges.notes[0] + ")"));
    return edges;
}

inline edge_list read_edges(const std::filesystem::path& path) {
    std::string text = read_file(path);
    try {
        return parse_edges(std::move(text));
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(path.string() + ": " + error.what());
    }
}

}  // namespace example
