#pragma once

// libcsv, fed line by line, so that each record knows where it starts.

#include <csv.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "training/files.hpp"

namespace training {

using Fields = std::vector<std::string>;

class CsvRecords {
 public:
  /// A space as the separator stands for any run of spaces and tabs.
  explicit CsvRecords(char separator) : separator_(separator) {
    csv_init(&parser_, CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator));
  }
  CsvRecords(const CsvRecords&) = delete;
  CsvRecords& operator=(const CsvRecords&) = delete;
  ~CsvRecords() { csv_free(&parser_); }

  /// Takes a line without its end, and gives the record that it completes. Gives nothing if the
  /// line ends inside quotes. A field has no blanks around it, and single spaces within.
  std::optional<Fields> add(std::string line) {
    const bool is_blank = line.find_first_not_of(" \t") == std::string::npos;
    if (is_blank && !is_in_record_) return Fields{};
    if (separator_ == ' ') std::ranges::replace(line, '\t', ' ');
    line += '\n';
    is_in_record_ = true;
    if (csv_parse(&parser_, line.data(), line.size(), on_field, on_record, this) != line.size())
      throw std::bad_alloc{};  // its only error unless it is strict
    if (is_in_record_) return {};
    return std::exchange(fields_, {});
  }

 private:
  static void on_field(void* text, std::size_t size, void* self) {
    auto& records = *static_cast<CsvRecords*>(self);
    if (text == nullptr && records.separator_ == ' ') return;
    records.fields_.push_back(join(split({static_cast<const char*>(text), size}, " \t\n")));
  }
  static void on_record(int /*end*/, void* self) {
    static_cast<CsvRecords*>(self)->is_in_record_ = false;
  }

  char separator_;
  csv_parser parser_{};
  Fields fields_;
  bool is_in_record_ = false;
};

}  // namespace training
