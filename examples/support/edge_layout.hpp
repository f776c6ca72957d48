#pragma once

// What the top of a graph file says: its format, its symmetry, its size, and which columns hold the nodes.

#include <array>
#include <sstream>

#include "text_rows.hpp"

namespace example {

/// The most nodes that a file may declare, since each takes memory whether or not it has an edge.
inline constexpr int64_t most_declared_nodes = 100'000'000;
inline constexpr const char* choose_columns = "; name or number the two node columns with --columns A,B";

struct edge_layout {
    bool undirected = false;
    /// The nodes are 1 to this, if it is declared.
    std::optional<int64_t> nodes;
    std::optional<int64_t> entries;
    char separator = ' ';
    std::array<std::size_t, 2> columns{0, 1};
    /// Gephi's, which says of each edge whether it is directed.
    std::optional<std::size_t> type_column;
    /// The user or the header said which columns hold the nodes.
    bool is_told = false;
    bool has_header = false;
    std::vector<std::string> notes;
};

inline void refuse_other_formats(std::string_view text) {
    using signature = std::pair<std::string_view, const char*>;
    for (const auto& [start, name] :
         {signature{"\x1F\x8B", "gzip"}, signature{"PK\x03\x04", "zip or xlsx"}, signature{"BZh9", "bzip2"},
          signature{"\xFD\x37zXZ", "xz"}, signature{"\x28\xB5\x2F\xFD", "zstd"}, signature{"\x93NUMPY", "NumPy"},
          signature{"PAR1", "Parquet"}})
        if (text.starts_with(start))
            throw std::runtime_error(std::string("this is a ") + name + " file; unpack it, or export it as text");
    if (text.find('\0') != std::string_view::npos)
        throw std::runtime_error("this is not text, or not whole; save it as UTF-8");
    text_rows rows(text);
    while (rows.next_line()) {
        if (rows.is_comment()) continue;
        const std::string line = lowered(rows.line) + ' ';
        for (const auto& [start, name] :
             {signature{"*vertices", "Pajek"}, signature{"*network", "Pajek"}, signature{"p sp ", "DIMACS"},
              signature{"p edge ", "DIMACS"}, signature{"p col ", "DIMACS"}, signature{"p max ", "DIMACS"},
              signature{"p min ", "DIMACS"}, signature{"<?xml", "XML"}, signature{"<graphml", "GraphML"},
              signature{"graph [", "GML"}, signature{"digraph ", "DOT"}, signature{"graph {", "DOT"},
              signature{"{", "JSON"}, signature{"[", "JSON"}})
            if (line.starts_with(start))
                rows.refuse(std::string("this is the ") + name +
                            " format; export the graph as an edge list or Matrix Market");
        if (!line.starts_with("c ") && !line.starts_with("creator ")) return;  // those formats' comments
    }
}

inline int64_t declared_nodes(const text_rows& rows, int64_t count, int64_t columns) {
    if (count != columns)
        rows.refuse("a matrix of " + std::to_string(count) + " by " + std::to_string(columns) +
                    " is not square, and so is no graph of one set of nodes");
    if (count < 1 || count > most_declared_nodes)
        rows.refuse(std::to_string(count) + " nodes are declared, and the limit is from 1 to " +
                    std::to_string(most_declared_nodes));
    return count;
}

/// Reads the comments at the top, and Matrix Market's size line. Gives the words of the last comment.
inline std::vector<std::string> read_declarations(text_rows& rows, edge_layout& layout) {
    bool matrix_market = false;
    bool konect = false;
    std::vector<std::string> words;
    for (text_rows ahead = rows; ahead.next_line() && ahead.is_comment(); rows = ahead) {
        std::string comment = lowered(ahead.line);
        std::ranges::replace_if(
            comment, [](char c) { return std::string_view("#%,;").find(c) != std::string_view::npos; }, ' ');
        std::istringstream stream(comment);
        words.assign(std::istream_iterator<std::string>(stream), {});
        if (words.empty()) continue;
        if (std::exchange(konect, false) && words.size() == 3 && whole_number(words[1]) && whole_number(words[2]))
            layout.nodes = declared_nodes(ahead, *whole_number(words[1]), *whole_number(words[2]));
        if (words[0] == "matrixmarket") {
            matrix_market = true;
            if (std::ranges::count(words, "array") > 0)
                ahead.refuse("this is a dense Matrix Market array; write the coordinate form");
            layout.undirected = is_among(words.back(), {"symmetric", "skew-symmetric", "hermitian"});
        } else if (rows.number == 0 && ahead.line.starts_with('%') && is_among(words[0], {"sym", "asym", "bip"})) {
            konect = true;
            if (words[0] == "bip")
                ahead.refuse(
                    "this KONECT graph is bipartite, so its two columns number different nodes; give each side its own "
                    "ids");
            layout.undirected = words[0] == "sym";
        } else if (words.size() > 1 && words[0] == "undirected" && words[1].starts_with("graph")) {
            layout.undirected = true;
        }
    }
    if (matrix_market) {
        if (!rows.next_row() || rows.fields.size() != 3 ||
            !std::ranges::all_of(rows.fields, [](const auto& field) { return whole_number(field).has_value(); }))
            rows.refuse("Matrix Market needs a size line here: rows, columns and entries");
        layout.nodes = declared_nodes(rows, *whole_number(rows.fields[0]), *whole_number(rows.fields[1]));
        layout.entries = whole_number(rows.fields[2]);
    }
    return words;
}

/// The one column that has one of these names, alone or as the first of its words.
inline std::optional<std::size_t> column_named(const std::vector<std::string>& header,
                                               std::initializer_list<std::string_view> names) {
    std::array<std::vector<std::size_t>, 3> by_fit;
    for (std::size_t column = 0; column < header.size(); ++column) {
        std::string field = lowered(header[column]);
        std::ranges::replace_if(field, [](char c) { return c == '_' || c == '.' || c == '-'; }, ' ');
        for (const std::string_view name : names) {
            if (!field.starts_with(name)) continue;
            const std::string_view rest = std::string_view(field).substr(name.size());
            if (rest.empty()) by_fit[0].push_back(column);
            if (is_among(trimmed(rest), {"id", "node", "nodeid", "node id"})) by_fit[1].push_back(column);
            if (rest.starts_with(' ')) by_fit[2].push_back(column);
        }
    }
    for (const auto& columns : by_fit)
        if (!columns.empty()) return columns.size() == 1 ? std::optional(columns[0]) : std::nullopt;
    return std::nullopt;
}

/// Takes the node columns from `header`, if it names them: as the user did, or else as source and target.
inline bool take_named_columns(const std::vector<std::string>& header, const std::vector<std::string>& wanted,
                               edge_layout& layout) {
    std::array found{column_named(header, {"source", "src", "from"}),
                     column_named(header, {"target", "dst", "dest", "destination", "to"})};
    for (std::size_t side = 0; side < wanted.size() && !whole_number(wanted[side]); ++side) {
        const auto column =
            static_cast<std::size_t>(std::ranges::find(header, lowered(wanted[side]), lowered) - header.begin());
        found[side] = column < header.size() ? std::optional(column) : std::nullopt;
    }
    if (found[0] && found[1]) layout.columns = {*found[0], *found[1]};
    return layout.is_told = found[0] && found[1];
}

/// The two columns of a header that are left once row numbers and the edges' attributes are set aside.
inline void take_other_columns(const text_rows& header, const std::vector<std::string>& first_row,
                               edge_layout& layout) {
    std::vector<std::size_t> left;
    for (std::size_t column = 0; column < std::min(header.fields.size(), first_row.size()); ++column) {
        const std::string name = lowered(header.fields[column]);
        const bool numbers_rows =
            column == 0 && is_among(name, {"", "id", "index", "unnamed: 0", "edge", "edge_id", "row"});
        const bool describes =
            is_among(name, {"weight", "weights", "w", "value", "count", "rating", "score", "cost", "length", "distance",
                            "sign", "time", "timestamp", "t", "year", "type", "label"});
        if (!numbers_rows && !describes && node_id(first_row[column])) left.push_back(column);
    }
    if (left.size() != 2)
        header.refuse("the header " + excerpt(header.line) + " does not say which columns hold the nodes" +
                      choose_columns);
    layout.columns = {left[0], left[1]};
}

/// Moves `rows` past any titles and the header. `wanted` is empty, or the user's two columns, by name or by number
/// from 1.
inline edge_layout read_layout(text_rows& rows, const std::vector<std::string>& wanted) {
    constexpr int most_header_lines = 5;
    edge_layout layout;
    const std::vector<std::string> comment = read_declarations(rows, layout);
    const bool numbered = !wanted.empty() && whole_number(wanted[0]);
    // Lines with no number at their start are titles and a header if numbers follow. Otherwise they name nodes.
    std::optional<text_rows> header;
    text_rows first = rows;
    for (int count = 0; !layout.entries && first.next_row() && !layout.is_told; ++count) {
        const auto& fields = first.fields;
        const bool indexed_by_pandas = count == 0 && fields.size() > 2 && fields[0].empty();
        const bool has_id =
            std::ranges::any_of(fields.begin(), fields.begin() + std::min<std::ptrdiff_t>(2, std::ssize(fields)),
                                [](const auto& field) { return node_id(field).has_value(); });
        if (has_id && !indexed_by_pandas) break;
        if (count == most_header_lines) break;
        take_named_columns(fields, wanted, layout);
        header = first;
    }
    const auto ids = std::ranges::count_if(first.fields, [](const auto& field) { return node_id(field).has_value(); });
    layout.has_header = header && (layout.is_told || (ids >= 2 && first.number > header->number));
    if (layout.has_header) {
        rows = *header;
        if (!layout.is_told) layout.notes.push_back(rows.place() + "taken as a header: " + excerpt(rows.line));
    }
    first = rows;
    if (!first.next_row()) return layout;
    layout.separator = separator_of(layout.is_told ? rows.line : first.line);
    first = rows, first.next_row(layout.separator);
    if (!layout.has_header && comment.size() == first.fields.size()) take_named_columns(comment, wanted, layout);
    if (!wanted.empty() && !numbered && !layout.is_told)
        first.refuse("no header above this has the columns " + excerpt(wanted[0]) + " and " + excerpt(wanted[1]));

    // R leaves the column of its rows' names, which it quotes, out of the header.
    const bool lacks_one = layout.has_header && rows.fields.size() > 1 && rows.fields.size() + 1 == first.fields.size();
    const std::size_t shift = lacks_one && first.line.starts_with('"') ? 1 : 0;
    if (lacks_one && shift == 0 && !numbered && node_id(first.fields.back()))
        first.refuse("this row has one more column than the header; number the two node columns with --columns A,B");
    first.fields.erase(first.fields.begin(), first.fields.begin() + static_cast<std::ptrdiff_t>(shift));
    if (layout.has_header && !layout.is_told && !numbered && rows.fields.size() == first.fields.size() &&
        first.fields.size() > 2)
        take_other_columns(rows, first.fields, layout);
    if (const auto type = column_named(rows.fields, {"type"}); type && layout.has_header)
        layout.type_column = *type + shift;
    for (std::size_t side = 0; side < 2; ++side)
        layout.columns[side] =
            numbered ? static_cast<std::size_t>(*whole_number(wanted[side]) - 1) : layout.columns[side] + shift;
    layout.is_told = layout.is_told || numbered || layout.nodes;
    return layout;
}

}  // namespace example
