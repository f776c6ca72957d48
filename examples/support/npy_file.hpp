#pragma once

// NumPy's .npy format, versions 1 to 3, for `bool`, integers and floats of up to 64 bits. xt::load_npy is not used,
// because it accepts truncated data.

#include <unistd.h>

#include <bit>
#include <cstring>

#include "program.hpp"

namespace example {

static_assert(std::endian::native == std::endian::little);

struct npy_array {
    /// As NumPy spells it: "<f4", "<i8".
    std::string type;
    std::vector<int64_t> shape;
    bool fortran_order = false;
    std::vector<char> bytes;

    [[nodiscard]] std::size_t element_size() const { return static_cast<std::size_t>(type.back() - '0'); }
};

/// What follows `'key':` in the header, from `open` up to the next of `close`.
inline std::string_view header_field(std::string_view header, const std::string& key, std::string_view open,
                                     std::string_view close) {
    constexpr std::size_t missing = std::string_view::npos;
    const std::size_t colon = header.find(':', header.find(key));
    const std::size_t start = colon == missing ? missing : header.find_first_not_of(' ', colon + 1);
    if (start == missing) throw std::runtime_error("the header has no '" + key + "'");
    const std::size_t end = header.find_first_of(close, start + 1);
    if (open.find(header[start]) == missing || end == missing)
        throw std::runtime_error("the header's '" + key + "' is damaged or of an unsupported kind");
    return header.substr(start, end - start);
}

inline std::vector<int64_t> parse_shape(std::string_view text) {
    std::vector<int64_t> shape;
    for (std::size_t start = text.find_first_not_of("(, "); start != std::string_view::npos;) {
        const std::size_t end = text.find_first_of(", L", start + 1);
        shape.push_back(whole_number(text.substr(start, end - start)).value_or(-1));
        if (shape.back() < 0)
            throw std::runtime_error("the shape " + std::string(text.substr(0, 60)) + ") is not a list of sizes");
        start = text.find_first_not_of(", L", end);
    }
    if (shape.size() > 8) throw std::runtime_error("rank " + std::to_string(shape.size()) + " is above the limit of 8");
    return shape;
}

/// Reads a stream of `size` bytes. Nothing is allocated for a length until the stream is known to hold it.
inline npy_array read_npy(std::istream& file, std::uintmax_t size) {
    const auto take = [&](std::uintmax_t count, const std::string& what) {
        if (count > size)
            throw std::runtime_error("truncated: " + what + " needs " + std::to_string(count) + " bytes, and " +
                                     std::to_string(size) + " are left");
        std::vector<char> bytes(count);
        if (!file.read(bytes.data(), static_cast<std::streamsize>(count)))
            throw std::runtime_error("cannot read " + what);
        size -= count;
        return bytes;
    };
    const std::vector<char> magic = take(8, "the signature");
    if (std::string_view(magic.data(), 6) != "\x93NUMPY")
        throw std::runtime_error("not a .npy file: it does not start with the signature");
    if (magic[6] < 1 || magic[6] > 3)
        throw std::runtime_error("format version " + std::to_string(magic[6]) + " is unsupported; 1 to 3 are read");
    const std::vector<char> length_bytes = take(magic[6] == 1 ? 2 : 4, "the header's length");
    std::uint32_t length = 0;
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    const std::vector<char> header_bytes = take(length, "the header");
    const std::string_view header(header_bytes.data(), header_bytes.size());

    npy_array array;
    array.type = header_field(header, "descr", "'\"", "'\"").substr(1, 20);
    std::ranges::replace_if(array.type, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
    if (array.type.starts_with('>'))
        throw std::runtime_error("type " + array.type +
                                 " is big-endian; save it as a.astype(a.dtype.newbyteorder('<'))");
    constexpr std::array known{"|b1", "|i1", "|u1", "<i2", "<u2", "<f2", "<i4", "<u4", "<f4", "<i8", "<u8", "<f8"};
    if (std::ranges::count(known, array.type) == 0)
        throw std::runtime_error("type " + array.type +
                                 " is unsupported; use bool, or integers or floats of up to 64 bits");
    const std::string_view order = header_field(header, "fortran_order", "TF", ", }");
    if (order != "True" && order != "False")
        throw std::runtime_error("the header's 'fortran_order' is neither True nor False");
    array.fortran_order = order == "True";
    array.shape = parse_shape(header_field(header, "shape", "(", ")"));
    auto bytes = static_cast<int64_t>(array.element_size());
    for (const int64_t extent : array.shape)
        if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes))
            throw std::runtime_error("the shape claims more than 2^63 bytes, far more than the file holds");
    array.bytes = take(std::ranges::count(array.shape, 0) > 0 ? 0 : static_cast<std::uintmax_t>(bytes), "the data");
    return array;
}

inline npy_array read_npy(const std::filesystem::path& path) try {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(path, error);
    if (error) throw std::runtime_error(error.message());
    std::ifstream file(path, std::ios::binary);
    return read_npy(file, size);
} catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
}

inline std::string npy_header(const npy_array& array) {
    std::string text =
        "{'descr': '" + array.type + "', 'fortran_order': " + (array.fortran_order ? "True" : "False") + ", 'shape': (";
    for (const int64_t extent : array.shape) text += std::to_string(extent) + ", ";
    text += "), }";
    text.resize((text.size() + 11 + 63) / 64 * 64 - 11, ' ');
    text += '\n';
    return std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(text.size() % 256) +
           static_cast<char>(text.size() / 256) + text;
}

/// Writes beside `path` and then renames, so that an existing file is replaced whole or not at all.
inline void write_npy(const std::filesystem::path& path, const npy_array& array) {
    const std::filesystem::path partial = path.string() + ".partial" + std::to_string(getpid());
    std::ofstream file(partial, std::ios::binary);
    (file << npy_header(array)).write(array.bytes.data(), std::ssize(array.bytes));
    file.close();
    std::error_code error(file ? 0 : errno, std::generic_category());
    if (file) std::filesystem::rename(partial, path, error);
    if (file && !error) return;
    const std::string cause = error.message();
    std::filesystem::remove(partial, error);
    throw std::runtime_error("cannot write " + path.string() + ": " + cause);
}

}  // namespace example
