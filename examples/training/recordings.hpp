#pragma once

// WAV files named LABEL_SPEAKER_TAKE.wav, in a folder or in a tar archive.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/io.hpp>

#include "training/files.hpp"

namespace training {

struct Recording {
  std::string name;
  std::int64_t sample_rate;
  std::vector<float> samples;  ///< The mean of the channels.
  std::string label{};
  int take = 0;
};

inline Recording decode_recording(const std::string& name, std::string_view bytes) {
  sennit::Audio audio;
  try {
    audio = sennit::parse_wav(std::as_bytes(std::span{bytes}));
  } catch (const sennit::Error& error) {
    const std::string message = error.what();
    refuse(name, message.substr(message.find(' ') + 1));
  }
  if (audio.sample_rate < 8000 || audio.sample_rate > 384000)
    refuse(name, "its rate is " + std::to_string(audio.sample_rate) +
                     " Hz, but must be from 8 to 384 kHz.");
  const auto channels = static_cast<std::size_t>(audio.samples.shape()[1]);
  Recording recording{name, audio.sample_rate, std::vector<float>(audio.samples.size() / channels)};
  for (std::size_t i = 0; i < audio.samples.size(); ++i) {
    if (!(std::abs(audio.samples[i]) < 1e9F))
      refuse(name, "sample " + std::to_string(i) + " is not finite, or far too large.");
    recording.samples[i / channels] += audio.samples[i] / static_cast<float>(channels);
  }
  if (recording.samples.empty()) refuse(name, "it has no samples.");
  return recording;
}

/// Hidden files, such as macOS adds to archives, are none.
inline bool is_recording(const std::filesystem::path& path) {
  return (path.extension() == ".wav" || path.extension() == ".WAV") &&
         !path.filename().string().starts_with('.');
}

/// The next member's, if this one is GNU's or POSIX's header for a long name.
inline std::string_view name_in(char kind, std::string_view contents) {
  if (kind == 'L') return contents.substr(0, contents.find('\0'));
  const std::size_t key = kind == 'x' ? contents.find(" path=") : std::string_view::npos;
  if (key == std::string_view::npos) return {};
  contents.remove_prefix(key + 6);
  return contents.substr(0, contents.find('\n'));
}

inline void read_archive(const std::filesystem::path& path, std::vector<Recording>& all) {
  constexpr std::size_t block = 512;
  const std::string bytes = read_bytes(path);
  std::string long_name;
  for (std::string_view rest = bytes; rest.empty() || rest[0] != '\0';) {
    std::size_t size = 0;
    if (rest.size() < block || rest.substr(257, 5) != "ustar" ||
        std::from_chars(&rest[124], &rest[136], size, 8).ec != std::errc{})
      refuse(path, "this is no tar archive, or it is damaged at byte " +
                       std::to_string(bytes.size() - rest.size()) + ".");
    const std::string name =
        long_name.empty() ? std::string{rest.substr(0, std::min<std::size_t>(rest.find('\0'), 100))}
                          : long_name;
    const char kind = rest[156];
    rest.remove_prefix(block);
    if (size > rest.size()) refuse(path, "it is cut off in " + name + ".");
    const std::string_view contents = rest.substr(0, size);
    long_name = name_in(kind, contents);
    if ((kind == '0' || kind == '\0') && is_recording(name))
      all.push_back(decode_recording(name, contents));
    rest.remove_prefix(std::min((size + block - 1) / block * block, rest.size()));
  }
}

/// Sorted by their files' names. A folder with no WAV file in it or below it may hold archives.
inline std::vector<Recording> read_recordings(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::vector<Recording> all;
  std::vector<fs::path> archives;
  if (fs::is_directory(path)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator{path}) {
      const fs::path& file = entry.path();
      if (is_recording(file)) all.push_back(decode_recording(file.string(), read_bytes(file)));
      if (file.string().ends_with(".tar.gz") || file.extension() == ".tgz" ||
          file.extension() == ".tar")
        archives.push_back(file);
    }
  } else {
    archives.push_back(path);
  }
  for (const fs::path& archive : all.empty() ? archives : std::vector<fs::path>{})
    read_archive(archive, all);
  if (all.empty()) refuse(path, "the set is empty: there is no WAV file.");
  std::ranges::sort(all, {}, [](const Recording& one) {
    return std::pair{std::string_view{one.name}.substr(one.name.rfind('/') + 1),
                     std::string_view{one.name}};
  });
  for (Recording& one : all) {
    const std::vector<std::string> fields = split(fs::path{one.name}.stem().string(), "_");
    const std::string take = fields.size() >= 3 ? fields.back() : "";
    const auto [end, error] = std::from_chars(take.data(), take.data() + take.size(), one.take);
    if (error != std::errc{} || end != take.data() + take.size())
      refuse(one.name, "its name must be LABEL_SPEAKER_TAKE.wav, where TAKE is a number.");
    one.label = fields[0];
  }
  return all;
}

}  // namespace training
