#pragma once

// A model's file while it is imported. Its structure is parsed from a mapping, and its large
// tensors are read from the file straight into their own memory. So each weight is copied once, and
// the process never holds the file beside the tensors.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <sennit/core/naming.hpp>
#include <sennit/core/tensor_storage.hpp>
#include <sennit/io/file.hpp>
#include <sennit/os/mapping.hpp>

namespace sennit::detail {

/// Some bytes that are either in memory or in an open file.
struct ByteRange {
  std::size_t size = 0;
  const char* memory = nullptr;             ///< The bytes, unless there is a `file`.
  std::shared_ptr<const InputFile> file{};  ///< Null for bytes in memory.
  int64_t offset = 0;                       ///< Where the bytes start in `file`.

  static ByteRange in_memory(std::string_view bytes) { return {bytes.size(), bytes.data()}; }

  void copy_to(void* to) const {
    if (file) {
      file->read(offset, {static_cast<std::byte*>(to), size});
    } else if (size > 0) {
      std::memcpy(to, memory, size);
    }
  }
};

/// The bytes of a mapped file, or the same bytes in the caller's memory.
class FileContents {
 public:
  /// Refers to `bytes`, which must outlive the result.
  static FileContents in_memory(std::string_view bytes) { return FileContents{bytes}; }

  /// Maps the regular file at `path`. If its file system cannot map, the file is read instead.
  static FileContents of_file(const std::filesystem::path& path) {
    return FileContents{std::make_shared<const InputFile>(path)};
  }

  [[nodiscard]] std::string_view text() const { return text_; }

  /// Returns the open file, or null for bytes in memory.
  [[nodiscard]] const InputFile* file() const { return file_.get(); }

  /// Returns the best place to copy `part` from, which must lie in `text()`. A large part is read
  /// from the file, which takes up to 20% less time than faulting in its mapped pages (Zen 5,
  /// ext4).
  ByteRange locate(std::string_view part) {
    release_now_and_then(part.size());
    if (!file_ || part.size() < large_weights_bytes) return ByteRange::in_memory(part);
    return {part.size(), nullptr, file_, part.data() - text_.data()};
  }

 private:
  explicit FileContents(std::string_view bytes) : text_(bytes) {}

  explicit FileContents(std::shared_ptr<const InputFile> file)
      : file_(std::move(file)), mapping_(file_->handle(), to_size(file_->size())) {
    if (mapping_) {
      text_ = mapping_.text();
      return;
    }
    naming(os::path_text(file_->path()), [&] { copy_.resize(to_size(file_->size())); });
    copy_.resize(file_->read_some(0, std::as_writable_bytes(std::span{copy_})));
    text_ = copy_;
  }

  /// Releases the mapping's pages before the first tensor, and then each time that the tensors have
  /// grown by 1/64 of the file, or by 1 MiB if that is more.
  void release_now_and_then(std::size_t bytes) {
    if (located_bytes_ >= next_release_) {
      mapping_.release_pages();
      next_release_ = located_bytes_ + std::max(text_.size() / 64, std::size_t{1} << 20U);
    }
    located_bytes_ += bytes;
  }

  std::shared_ptr<const InputFile> file_;
  os::FileMapping mapping_;
  std::string copy_;  ///< The file's bytes, if they could not be mapped.
  std::string_view text_;
  std::size_t located_bytes_ = 0;
  std::size_t next_release_ = 0;
};

/// Gathers the parts of a file that hold one tensor. Nearly always there is one, which is not
/// copied.
class JoinedParts {
 public:
  /// Appends `part`, which must lie in the file's contents.
  void append(std::string_view part) {
    if (first_.empty()) {
      first_ = part;
      return;
    }
    if (joined_.empty()) joined_ = first_;
    joined_ += part;
  }

  /// Returns all bytes so far. The result is valid until the next change to this object.
  ByteRange locate(FileContents& contents) const {
    return joined_.empty() ? contents.locate(first_) : ByteRange::in_memory(joined_);
  }

 private:
  std::string_view first_;
  std::string joined_;  ///< All parts, once there are several.
};

}  // namespace sennit::detail
