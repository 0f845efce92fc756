#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "braze/io.h"
#include "braze/memory.h"
#include "runtime/io/npy_format.h"
#include "runtime/io/source.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

// A tensor as .npy can hold it: on the CPU, row-major and not bf16.
Tensor storable(const Tensor& tensor) {
  Tensor host = tensor.device == Device{} ? to_row_major(tensor) : copy_to(tensor, Device{});
  if (host.dtype != bf16) return host;
  Tensor wide = empty(f32, host.shape);
  const auto* from = static_cast<const uint16_t*>(host.data);
  std::transform(from, from + host.element_count(), static_cast<uint32_t*>(wide.data),
                 [](uint32_t bits) { return bits << 16; });
  return wide;
}

// Format version 1.0, laid out as NumPy does it.
std::string npy_header(const Tensor& tensor) {
  constexpr size_t alignment = 64;
  constexpr size_t prefix_bytes = io::npy_magic.size() + 4;
  const auto type = std::ranges::find_if(
      io::npy_types, [&](const auto& row) { return row.second == tensor.dtype; });
  std::string shape;
  for (int64_t extent : tensor.shape)
    shape += fmt::format("{}{}", shape.empty() ? "" : ", ", extent);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(tensor.dtype) == 1 ? '|' : '<', type->first, shape,
                                 tensor.rank() == 1 ? "," : "");
  text.append(alignment - 1 - (prefix_bytes + text.size()) % alignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xFF),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(io::npy_magic) + version_and_length + text;
}

// Files that appear in a directory together. They go to a staging folder first, and those that they
// replace are kept until the last is in place.
class Transaction {
 public:
  explicit Transaction(const fs::path& directory) {
    std::string pattern = directory / ".braze-XXXXXX";
    if (!mkdtemp(pattern.data())) {
      fail("cannot write in {}: {}", directory.string(), io::last_error());
    }
    staging_ = pattern;
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    std::error_code ignored;
    fs::remove_all(staging_, ignored);
  }

  void add(const fs::path& path, const Tensor& tensor) {
    const Tensor host = storable(tensor);
    const size_t bytes = host.element_count() * size_of(host.dtype);
    add(path, npy_header(host), {static_cast<const char*>(host.data), bytes});
  }

  void add(const fs::path& path, std::string_view header, std::string_view body) {
    const io::File file(std::fopen(staged("new", paths_.size()).c_str(), "wbe"), std::fclose);
    const auto write = [&](std::string_view bytes) {
      return bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file.get()) == 1;
    };
    if (!file || !write(header) || !write(body) || std::fflush(file.get()) != 0 ||
        fsync(fileno(file.get())) != 0) {
      fail("cannot write {}: {}", path.string(), io::last_error());
    }
    paths_.push_back(path);
  }

  void commit() const {
    for (size_t i = 0; i < paths_.size(); ++i) {
      const std::error_code error = move_in(i);
      if (!error) continue;
      for (size_t done = 0; done < i; ++done) undo(done);
      fail("cannot write {}: {}", paths_[i].string(), error.message());
    }
  }

 private:
  fs::path staged(std::string_view kind, size_t i) const {
    return staging_ / fmt::format("{}-{}", kind, i);
  }

  std::error_code move_in(size_t i) const {
    std::error_code error;
    const fs::file_status old = fs::symlink_status(paths_[i], error);
    if (fs::is_directory(old)) return std::make_error_code(std::errc::is_a_directory);
    if (fs::is_other(old)) return std::make_error_code(std::errc::file_exists);
    if (fs::exists(old)) {
      fs::create_hard_link(paths_[i], staged("old", i), error);
      if (error) fs::copy(paths_[i], staged("old", i), fs::copy_options::copy_symlinks, error);
      if (error) return error;
    }
    fs::rename(staged("new", i), paths_[i], error);
    return error;
  }

  void undo(size_t i) const {
    std::error_code error;
    fs::rename(staged("old", i), paths_[i], error);
    if (error == std::errc::no_such_file_or_directory) fs::remove(paths_[i], error);
  }

  fs::path staging_;
  std::vector<fs::path> paths_;
};

}  // namespace

void save_npy(const std::string& path, const Tensor& tensor) {
  const fs::path file(path);
  Transaction transaction(file.has_parent_path() ? file.parent_path() : ".");
  transaction.add(file, tensor);
  transaction.commit();
}

void save_text(const std::string& path, std::string_view text) {
  // A link, such as /dev/stdout, is followed and not replaced.
  std::error_code error;
  const fs::path file = fs::is_symlink(path, error) ? fs::canonical(path, error) : fs::path(path);
  if (file.empty()) fail("cannot write '{}': it does not lead to a file", path);
  Transaction transaction(file.has_parent_path() ? file.parent_path() : ".");
  transaction.add(file, "", text);
  transaction.commit();
}

void save_npy_files(const std::string& directory, const std::map<std::string, Tensor>& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail("cannot write {} in {}: it is not a plain file name", io::excerpt(name), directory);
    }
  }
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail("cannot create the directory {}: {}", directory, error.message());

  Transaction transaction(directory);
  for (const auto& [name, tensor] : tensors) {
    transaction.add(fs::path(directory) / (name + ".npy"), tensor);
  }
  transaction.commit();
}

}  // namespace braze
