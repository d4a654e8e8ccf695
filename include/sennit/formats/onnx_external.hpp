#pragma once

// ONNX's external data: tensors whose values are in files beside the model.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <sennit/formats/onnx_fields.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/protobuf.hpp>
#include <sennit/io/scanner.hpp>

namespace sennit::detail::onnx {

/// Where a tensor says that its values are.
struct ExternalData {
  std::string location;
  int64_t offset = 0;
  std::optional<int64_t> length{};

  /// Takes in one of the tensor's `external_data` entries.
  void set(std::string_view entry) {
    const std::string_view key = find_field(entry, EntryField::key).value_or("");
    const std::string_view value = find_field(entry, EntryField::value).value_or("");
    if (key == "location") location = value;
    if (key == "offset") offset = parse_number<int64_t>(value).value_or(-1);
    if (key == "length") length = parse_number<int64_t>(value).value_or(-1);
  }
};

/// The files that hold a model's external data.
class ExternalFiles {
 public:
  /// `model` is the model's own file, or null if the model came from memory.
  explicit ExternalFiles(const InputFile* model) : model_(model) {}

  /// Opens the file that `data` names, and checks that it holds all `bytes` of the tensor.
  [[gnu::cold]] ByteRange locate(const ExternalData& data, int64_t bytes) {
    Use& use = use_of(find(data.location));
    const auto file = use.file ? use.file : std::make_shared<const InputFile>(use.path);
    const int64_t length = data.length.value_or(bytes);
    if (data.offset < 0 || length != bytes || bytes > file->size() - data.offset) {
      fail({"it needs ", bytes, " bytes, but is given ", length, " from ", data.offset, " of \"",
            data.location, "\", which has ", file->size(), "."});
    }
    // Tied weights share their bytes, but a short model must not multiply a file without end.
    use.bytes_read += bytes;
    if (use.bytes_read / 16 > file->size()) {
      fail(ErrorCode::limit_exceeded,
           {"the tensors read \"", data.location, "\" more than the limit of 16 times over."});
    }
    if (!use.file && to_size(bytes) >= large_weights_bytes && kept_files_ < most_kept_files) {
      use.file = file;
      ++kept_files_;
    }
    return {to_size(bytes), nullptr, file, data.offset};
  }

  /// True if `file` may stay open after the import.
  [[nodiscard]] bool may_keep(const InputFile* file) const {
    for (const Use& use : uses_) {
      if (use.file.get() == file) return true;
    }
    return file == model_;
  }

 private:
  /// Some exporters write a file for each tensor, and a process may often open only 1,024 files.
  static constexpr int most_kept_files = 32;

  struct Use {
    std::filesystem::path path;
    int64_t bytes_read = 0;
    std::shared_ptr<const InputFile> file{};  ///< Null unless the file is kept open.
  };

  Use& use_of(const std::filesystem::path& path) {
    for (Use& use : uses_) {
      if (use.path.native() == path.native()) return use;
    }
    uses_.push_back({path});
    return uses_.back();
  }

  /// Returns the file at `location`, with all links followed. It must lie in or below the model's
  /// folder. If the model is itself a link, as in Hugging Face's cache, its target's folder counts
  /// too.
  [[nodiscard, gnu::cold]] std::filesystem::path find(const std::string& location) const {
    namespace fs = std::filesystem;
    if (model_ == nullptr)
      fail(ErrorCode::unsupported, {"its values are in the file \"", location,
                                    "\", so the model must be read from a path."});
    const auto refuse_outside = [&] {
      fail({"its values are in \"", location, "\", which is outside the model's folder."});
    };
    const fs::path relative = os::path_from_text(location);
    if (relative.empty() || relative.has_root_path() || location.find('\0') != std::string::npos ||
        std::ranges::count(relative, "..") > 0)
      refuse_outside();
    std::error_code error;
    const auto resolved = [&](const fs::path& path) {
      fs::path real = os::real_path(path, error);
      if (error) fail_on_file(path, "read", error);
      return real;
    };
    const fs::path& model = model_->path();
    const fs::path folder = model.has_parent_path() ? model.parent_path() : ".";
    const fs::path real_folder = resolved(model).parent_path();
    const bool is_beside_target =
        !fs::exists(folder / relative, error) && fs::exists(real_folder / relative, error);
    fs::path file = resolved((is_beside_target ? real_folder : folder) / relative);
    const auto lies_in = [&](const fs::path& root) {
      return std::ranges::mismatch(root, file).in1 == root.end();
    };
    if (!lies_in(resolved(folder)) && !lies_in(real_folder)) refuse_outside();
    return file;
  }

  const InputFile* model_;
  std::vector<Use> uses_;
  int kept_files_ = 0;
};

}  // namespace sennit::detail::onnx
