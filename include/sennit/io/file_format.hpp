#pragma once

#include <string>

#include <sennit/core/error.hpp>
#include <sennit/io/safetensors.hpp>
#include <sennit/io/tensor_dict.hpp>

namespace sennit {

/// A versioned format on top of safetensors, whose files have a checksum.
///
///     constexpr FileFormat vocabulary{.name = "my.vocabulary", .version = 1};
///     vocabulary.mark(dict);
///     write_safetensors(path, dict);                  // adds the checksum
///     vocabulary.version_of(read_safetensors(path));  // 1; reading has verified the checksum
struct FileFormat {
  const char* name;           ///< The metadata key whose value is a file's version.
  int version = 1;            ///< The version that is written. All from 1 up to it are read.
  int checksummed_since = 1;  ///< Files of earlier versions have no checksum.

  /// Gives `dict` this format's version, and has `write_safetensors` add a checksum to its file.
  /// The tensors and the other metadata may still change afterwards.
  void mark(TensorDict& dict) const {
    dict.metadata[name] = std::to_string(version);
    dict.metadata[detail::checksum_key] = detail::checksum_kind;
  }

  /// Returns the version that `dict` is marked with, or 0 if it is not of this format. Throws if
  /// the version is unknown, or if it needs a checksum and the file had none.
  [[nodiscard]] int version_of(const TensorDict& dict) const {
    const auto found = dict.metadata.find(name);
    if (found == dict.metadata.end()) return 0;
    for (int known = 1; known <= version; ++known) {
      if (found->second != std::to_string(known)) continue;
      if (known >= checksummed_since && !dict.metadata.contains(detail::checksum_key)) {
        detail::fail(ErrorCode::malformed_file,
                     {"its format is ", name, " version ", known,
                      ", but it has no checksum, so it is damaged; use another copy of the file."});
      }
      return known;
    }
    detail::fail(ErrorCode::unsupported,
                 {"its format is ", name, " version ", detail::printable(found->second),
                  ", but this program reads only versions up to ", version,
                  "; open it with the release that wrote it."});
  }
};

}  // namespace sennit
