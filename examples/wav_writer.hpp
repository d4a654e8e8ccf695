#pragma once

// Writes a WAV file with libsndfile. The file is encoded in memory and given to
// `sennit::replace_file`, so that a failure leaves an earlier file of that name whole.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <sndfile.hh>
#include <stdexcept>
#include <string>

#include <sennit/io.hpp>

/// A file in memory, which libsndfile writes through `callbacks`.
struct MemoryFile {
  std::string bytes;
  sf_count_t position = 0;

  static MemoryFile& of(void* file) { return *static_cast<MemoryFile*>(file); }
  static sf_count_t length(void* file) { return std::ssize(of(file).bytes); }
  static sf_count_t tell(void* file) { return of(file).position; }

  static sf_count_t seek(sf_count_t offset, int whence, void* file) {
    if (whence == SEEK_CUR) offset += tell(file);
    if (whence == SEEK_END) offset += length(file);
    of(file).position = offset;
    return offset;
  }

  static sf_count_t write(const void* data, sf_count_t count, void* file) {
    const auto size = static_cast<std::size_t>(count);
    of(file).bytes.replace(static_cast<std::size_t>(tell(file)), size,
                           static_cast<const char*>(data), size);
    of(file).position += count;
    return count;
  }

  static constexpr SF_VIRTUAL_IO callbacks{length, seek, nullptr, write, tell};
};

/// Writes 32-bit floats, which neither round nor clip.
inline void write_wav(const std::string& path, const sennit::Audio& audio) {
  constexpr std::size_t header_bytes = 16384;  // enough for the peak of each of 1024 channels
  const std::size_t most_bytes = audio.samples.size() * sizeof(float) + header_bytes;
  if (most_bytes > UINT32_MAX)
    throw std::runtime_error(path + ": a WAV file holds at most 4 GiB, so split the input.");
  MemoryFile memory;
  memory.bytes.reserve(most_bytes);  // No exception may pass through libsndfile, which is C.
  {
    SF_VIRTUAL_IO callbacks = MemoryFile::callbacks;
    SndfileHandle file{callbacks,
                       &memory,
                       SFM_WRITE,
                       SF_FORMAT_WAV | SF_FORMAT_FLOAT,
                       static_cast<int>(audio.samples.shape()[1]),
                       static_cast<int>(audio.sample_rate)};
    const std::int64_t frames = audio.samples.shape()[0];
    if (file.error() != SF_ERR_NO_ERROR || file.writef(audio.samples.data(), frames) != frames)
      throw std::runtime_error(path + ": cannot encode the samples: " + file.strError());
  }
  sennit::replace_file(path, memory.bytes);
}
