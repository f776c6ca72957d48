#pragma once

// Text as rows of fields, as people, spreadsheets and data frames save it.

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cctype>

#include "program.hpp"

namespace example {

/// The text of a file as UTF-8, without its byte-order mark.
inline std::string plain_text(std::string bytes) {
    if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
    if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
    const std::size_t low = bytes[0] == '\xFF' ? 0 : 1;
    std::u16string units;
    for (std::size_t i = 2; i + 1 < bytes.size(); i += 2)
        units += static_cast<char16_t>(static_cast<unsigned char>(bytes[i + low]) |
                                       static_cast<unsigned char>(bytes[i + 1 - low]) << 8U);
    std::string text = boost::locale::conv::utf_to_utf<char>(units);
    if (bytes.size() % 2 != 0 || boost::locale::conv::utf_to_utf<char16_t>(text) != units)
        throw std::runtime_error("this UTF-16 text is cut short or damaged; save it again, as UTF-8");
    return text;
}

/// Whether it is UTF-8 with no control characters. The conversion leaves out what is not UTF-8.
inline bool is_printable(std::string_view text) {
    return std::ranges::none_of(text, [](unsigned char c) { return std::iscntrl(c) != 0 && c != '\t'; }) &&
           boost::locale::conv::utf_to_utf<char>(std::string(text)) == text;
}

/// The start of `text`, in quotes and safe to print.
inline std::string excerpt(std::string_view text) {
    std::string shown(text.substr(0, 60));
    if (!is_printable(shown)) std::ranges::replace_if(shown, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
    return "'" + shown + "'";
}

inline std::string lowered(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return lower;
}

inline bool is_among(std::string_view text, std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, text) > 0;
}

/// The length of the space that `text` starts with, which may be a no-break one.
inline std::size_t space_at(std::string_view text) {
    return text.starts_with(' ') ? 1 : text.starts_with("\xC2\xA0") ? 2 : 0;
}

inline std::string_view trimmed(std::string_view text) {
    while (space_at(text) > 0) text.remove_prefix(space_at(text));
    while (text.ends_with(' ') || text.ends_with('\x1A') || text.ends_with("\xC2\xA0"))
        text.remove_suffix(text.ends_with('\xA0') ? 2 : 1);
    return text;
}

/// A whole number, also as "+7", "7.0" or "7.0e+00". Not "7.000", which may mean seven thousand, nor "1.2E+11", of
/// which a spreadsheet has lost digits.
inline std::optional<int64_t> node_id(std::string_view field) {
    if (field.starts_with('+')) field.remove_prefix(1);
    if (const auto whole = whole_number(field)) return whole;
    double value = 0;
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
    const std::size_t capital = field.find('E');
    if (error != std::errc{} || end != field.data() + field.size() || value != std::floor(value) ||
        !(std::abs(value) < 0x1p53) || field.ends_with(".000") ||
        (capital != std::string_view::npos &&
         std::abs(value) >= std::pow(10, capital - (field.find('.') < capital ? 1 : 0))))
        return std::nullopt;
    return static_cast<int64_t>(value);
}

/// What separates the fields of a line. A space stands for any run of spaces, or a tab.
inline char separator_of(std::string_view line) {
    // After a number it is what comes next, so that a decimal comma further on splits nothing.
    const std::size_t number_end = line.find_first_not_of("0123456789+-.eE\"");
    const std::size_t next = line.find_first_not_of(" \t\xC2\xA0", number_end);
    if (number_end > 0 && next != std::string_view::npos) {
        if (std::string_view(",;|").find(line[next]) != std::string_view::npos) return line[next];
        if (next > number_end && std::isdigit(static_cast<unsigned char>(line[next])) != 0) return ' ';
    }
    std::string outside;
    for (bool quoted = false; const char letter : line.substr(0, line.find('{'))) {
        quoted ^= letter == '"';
        if (!quoted) outside += letter;
    }
    for (const char separator : {'\t', ';', '|', ','})
        if (outside.find(separator) != std::string::npos) return separator;
    return ' ';
}

/// Walks the lines of a text, which it does not own.
class text_rows {
public:
    explicit text_rows(std::string_view text) : rest_(text) {}

    /// Moves to the next line that is not blank, and gives whether there was one.
    bool next_line() {
        while (!rest_.empty()) {
            const auto end = static_cast<std::size_t>(
                std::ranges::find_if(rest_, [](char c) { return c == '\r' || c == '\n'; }) - rest_.begin());
            line = trimmed(rest_.substr(0, end));
            rest_.remove_prefix(std::min(rest_.size(), end + (rest_.substr(end).starts_with("\r\n") ? 2 : 1)));
            ++number;
            if (line.find_first_not_of(" \t,;|\"") != std::string_view::npos) return true;
        }
        return false;
    }

    [[nodiscard]] bool is_comment() const {
        const std::string_view start = line.substr(line.find_first_not_of(" \t"));
        for (const std::string_view spreadsheet_error :
             {"#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"})
            if (start.starts_with(spreadsheet_error)) return false;
        return start.starts_with('#') || start.starts_with('%') || start.starts_with("//") || start.starts_with("\"# ");
    }

    /// Moves to the next line that is no comment, and splits it: at `separator`, if it has one.
    bool next_row(char separator = '\n') {
        while (next_line())
            if (!is_comment())
                return split(line.find(separator) != std::string_view::npos && separator != ' ' ? separator
                                                                                                : separator_of(line)),
                       true;
        return false;
    }

    void split(char separator) {
        fields.clear();
        const auto separates = [&](std::string_view text) {
            return text[0] == separator || (separator == ' ' && (text[0] == '\t' || space_at(text) > 0));
        };
        for (std::string_view left = separator == ' ' ? line.substr(line.find_first_not_of(" \t")) : line;;) {
            left = trimmed(left);
            // A comment, or NetworkX's attributes, end the row.
            if (!fields.empty() &&
                (left.starts_with("# ") || (separator == ' ' && (left.empty() || left[0] == '#' || left[0] == '{'))))
                return;
            std::string& field = fields.emplace_back();
            std::size_t at = 0;
            for (bool open = left.starts_with('"'); open; ++at) {
                const std::size_t close = left.find('"', at + 1);
                if (close == std::string_view::npos) refuse("a quote is not closed; keep each row on one line");
                open = left.substr(close).starts_with("\"\"");
                field += left.substr(at + 1, close - at - (open ? 0 : 1));
                at = close;
            }
            const std::size_t plain = at;
            while (at < left.size() && !separates(left.substr(at))) ++at;
            field += trimmed(left.substr(plain, at - plain).substr(0, left.substr(plain, at - plain).find(" # ")));
            if (at == left.size()) return;
            left = trimmed(left.substr(at));
            if (!left.empty() && separates(left)) left.remove_prefix(1);
        }
    }

    [[nodiscard]] std::string place() const { return "line " + std::to_string(number) + ": "; }
    [[noreturn]] void refuse(const std::string& cause) const { throw std::runtime_error(place() + cause); }

    std::string_view line;
    std::size_t number = 0;
    std::vector<std::string> fields;

private:
    std::string_view rest_;
};

}  // namespace example
