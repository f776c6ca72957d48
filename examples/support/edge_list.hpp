#pragma once

// Reads the edges of a graph from text. What cannot be read with certainty is refused.

#include <unordered_map>

#include "edge_layout.hpp"

namespace example {

struct edge_options {
    bool undirected = false;
    /// Empty, or the two node columns: both by name, or both by number from 1.
    std::vector<std::string> columns;
};

struct edge_list {
    /// An undirected edge is here in both directions, unless it is a loop.
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    /// What was passed over, to tell the user.
    std::vector<std::string> notes;
    /// Empty if the nodes are numbers. Otherwise an id is a position here.
    std::vector<std::string> names{};
    /// The nodes 1 to this exist, even if they have no edge.
    int64_t declared_nodes = 0;
};

/// Why a field that is no whole number is no name either, or null.
inline const char* flaw_of_name(std::string_view field) {
    if (is_among(field, {"", "NA", "nan", "NaN", "NULL", "null", "None", "<NA>", "N/A", "n/a", "inf", "-inf", "Inf",
                         "Infinity"}))
        return " is a missing value, not a node";
    if (field.starts_with('#') && (field.ends_with('!') || is_among(field, {"#N/A", "#NAME?"})))
        return " is a spreadsheet's error, not a node";
    double number = 0;
    if ((std::isdigit(static_cast<unsigned char>(field.back())) != 0 &&
         std::from_chars(field.data(), field.data() + field.size(), number).ptr == field.data() + field.size()) ||
        (field.find_first_not_of("0123456789 ,.") == std::string_view::npos && std::ranges::count(field, '.') < 2))
        return " is not a node id: a whole number that fits in 64 bits";
    return is_printable(field) ? nullptr : " is not UTF-8 text; save the file as UTF-8";
}

/// A first row that shares no node with any other may be a header, and a first column that counts up may number the
/// rows.
inline void refuse_doubtful_start(const edge_list& edges, const text_rows& first, bool counts_up) {
    const auto is_alone = [&](int64_t id) {
        return std::ranges::count(edges.from, id) + std::ranges::count(edges.to, id) == 1;
    };
    if ((!edges.names.empty() || first.line == "0,1" || first.line == "0,1,2") && edges.from.size() > 1 &&
        is_alone(edges.from[0]) && is_alone(edges.to[0]))
        first.refuse(excerpt(first.line) +
                     " may be a header or an edge; remove it or name its columns with --columns A,B, or else pass "
                     "--columns 1,2");
    if (counts_up && edges.from.size() > 2 && std::ranges::max(edges.to) > edges.from.back() + 1)
        first.refuse(std::string("the first column counts up, and may only number the rows") + choose_columns);
}

/// The rows after the header, with nodes that are all numbers or, if `by_name`, any words. Nothing if that is the wrong
/// guess.
inline std::optional<edge_list> read_rows(text_rows rows, const edge_layout& layout, bool undirected, bool by_name) {
    edge_list edges{{}, {}, layout.notes, {}, layout.nodes.value_or(0)};
    std::unordered_map<std::string, int64_t> known;
    std::vector<bool> both_ways;
    text_rows first = rows;
    first.next_row(layout.separator);
    const auto is_id = [](const std::string& field) { return node_id(field).has_value(); };
    bool counts_up = !by_name && !layout.has_header;
    while (rows.next_row(layout.separator)) {
        const auto& fields = rows.fields;
        if (const std::size_t needed = std::max(layout.columns[0], layout.columns[1]) + 1; fields.size() < needed)
            rows.refuse("an edge needs " + std::to_string(needed) + " columns, and this has " +
                        std::to_string(fields.size()));
        // Further ids would make it an adjacency list, and further words a name that was split.
        const auto& longer = fields.size() > first.fields.size() ? fields : first.fields;
        const auto common = static_cast<std::ptrdiff_t>(std::min(fields.size(), first.fields.size()));
        if (common < std::ssize(longer) &&
            (by_name ? fields.size() > first.fields.size() || layout.separator == ' '
                     : !layout.is_told && std::any_of(longer.begin() + common, longer.end(), is_id)))
            rows.refuse("this row has " + std::to_string(fields.size()) + " columns, and the first has " +
                        std::to_string(first.fields.size()) +
                        (by_name ? "; put names with separators in quotes" : choose_columns));
        for (const std::size_t side : {std::size_t{0}, std::size_t{1}}) {
            const std::string& field = fields[layout.columns[side]];
            std::optional<int64_t> id = node_id(field);
            if (const char* const flaw = id || known.contains(field) ? nullptr : flaw_of_name(field))
                rows.refuse(excerpt(field) + flaw);
            if (layout.nodes && (id.value_or(0) < 1 || *id > *layout.nodes))
                rows.refuse(excerpt(field) + " is not one of the declared nodes, 1 to " +
                            std::to_string(*layout.nodes));
            if (!id && !by_name && (edges.to.empty() || layout.is_told)) return std::nullopt;
            if (!id && !by_name)
                rows.refuse(excerpt(field) +
                            " is a name among numbers; if it is a node, name or number the two node columns with "
                            "--columns A,B");
            if (by_name && known.try_emplace(field, std::ssize(known)).second) edges.names.push_back(field);
            (side == 0 ? edges.from : edges.to).push_back(by_name ? known[field] : *id);
        }
        counts_up = counts_up && fields.size() > 2 && is_id(fields[2]) && is_among(first.fields[0], {"0", "1"}) &&
                    edges.from.back() == edges.from[0] + std::ssize(edges.from) - 1;
        both_ways.push_back(undirected || (layout.type_column.value_or(fields.size()) < fields.size() &&
                                           is_among(lowered(fields[*layout.type_column]), {"undirected", "mutual"})));
    }
    if (layout.entries && *layout.entries != std::ssize(edges.from))
        rows.refuse("the size line declares " + std::to_string(*layout.entries) + " entries, and the file has " +
                    std::to_string(edges.from.size()));
    if (edges.from.empty() && !layout.nodes) throw std::runtime_error("no line holds an edge: two nodes");
    if (!layout.is_told) refuse_doubtful_start(edges, first, counts_up);
    if (by_name && !layout.is_told && first.fields.size() > 2 && !is_id(first.fields[2]) &&
        flaw_of_name(first.fields[2]) == nullptr)
        first.refuse(std::string("more than two columns hold names") + choose_columns);
    if (by_name && std::ranges::any_of(edges.names, is_id))
        edges.notes.push_back(excerpt(*std::ranges::find_if_not(edges.names, is_id)) +
                              " is no number, so every node is read as a name");
    if (first.fields.size() > 2)
        edges.notes.push_back(first.place() + "only columns " + std::to_string(layout.columns[0] + 1) + " and " +
                              std::to_string(layout.columns[1] + 1) +
                              " hold nodes; weights in further columns are ignored");
    for (std::size_t i = 0; i < both_ways.size(); ++i)
        if (both_ways[i] && edges.from[i] != edges.to[i])
            edges.from.push_back(edges.to[i]), edges.to.push_back(edges.from[i]);
    return edges;
}

/// @throws std::runtime_error with the line's number, the cause and the way out.
inline edge_list parse_edges(std::string bytes, const edge_options& options = {}) {
    const std::string text = plain_text(std::move(bytes));
    refuse_other_formats(text);
    text_rows rows(text);
    const edge_layout layout = read_layout(rows, options.columns);
    auto edges = read_rows(rows, layout, options.undirected || layout.undirected, false);
    return edges ? std::move(*edges) : *read_rows(rows, layout, options.undirected || layout.undirected, true);
}

inline edge_list read_edges(const std::filesystem::path& path, const edge_options& options = {}) {
    std::string bytes = read_file(path);
    try {
        return parse_edges(std::move(bytes), options);
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(path.string() + ": " + error.what());
    }
}

}  // namespace example
