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
    csv_init(&parser_, lenient);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator));
  }
  CsvRecords(const CsvRecords&) = delete;
  CsvRecords& operator=(const CsvRecords&) = delete;
  ~CsvRecords() { csv_free(&parser_); }

  /// The fields of one line, with quotes as ordinary characters.
  static Fields plain_fields(const std::string& line, char separator) {
    CsvRecords records{separator};
    csv_set_quote(&records.parser_, '\0');
    return records.parse(line) ? std::move(records.fields_) : Fields{};
  }

  /// Takes a line without its end, and gives the record that it completes. Gives nothing if the
  /// line ends inside quotes. A field has no blanks around it, and single spaces within.
  ///
  /// If text follows a closing quote, as in `"Big" job`, the line's quotes are ordinary characters.
  /// But if the quote was opened on an earlier line, the record is broken, and so is this reader.
  std::optional<Fields> add(const std::string& line) {
    const bool starts_record = !is_in_record_;
    if (is_broken_) return {};
    if (starts_record && line.find_first_not_of(" \t") == std::string::npos) return Fields{};
    if (parse(line)) {
      if (is_in_record_) return {};
      return std::exchange(fields_, {});
    }
    is_broken_ = !starts_record;
    if (is_broken_) return {};
    csv_fini(&parser_, nullptr, nullptr, nullptr);
    fields_.clear();
    is_in_record_ = false;
    return plain_fields(line, separator_);
  }

 private:
  static constexpr unsigned char lenient = CSV_EMPTY_IS_NULL;

  /// False if text follows a closing quote. libcsv is strict, since it would otherwise take the
  /// following lines into that field. It is lenient only for a quote within a field, as in `5"`.
  bool parse(std::string line) {
    if (separator_ == ' ') std::ranges::replace(line, '\t', ' ');
    line += '\n';
    is_in_record_ = true;
    const auto feed = [&](std::size_t first, std::size_t count, unsigned char options) {
      csv_set_opts(&parser_, options);
      const std::size_t taken = csv_parse(&parser_, &line[first], count, on_field, on_record, this);
      if (taken < count && csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc{};
      return taken;
    };
    for (std::size_t at = 0; true; at += feed(at, 1, lenient)) {
      at += feed(at, line.size() - at, lenient | CSV_STRICT);
      if (at == line.size()) return true;
      const std::size_t before = std::string_view{line}.substr(0, at).find_last_not_of(" \t");
      if (before == std::string::npos || line[before] == '"') return false;
    }
  }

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
  bool is_broken_ = false;
};

}  // namespace training
