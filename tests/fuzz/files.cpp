// The readers of `io/`.

#include <sennit/io.hpp>
#include <sennit/io/protobuf.hpp>
#include <sennit/io/protobuf_writer.hpp>
#include <sennit/io/prototxt.hpp>

#include "fuzz/target.hpp"

namespace sennit::fuzz {
namespace {

/// For calls that may each refuse what the next one takes.
void attempt(const auto& body) {
  try {
    static_cast<void>(body());
  } catch (const Error&) {
  }
}

void read_npy_bytes(std::string_view input) {
  attempt([&] { return parse_npy<std::int64_t>(bytes_of(input)); });
  attempt([&] { return parse_npy<std::int32_t>(bytes_of(input)); });
  attempt([&] { return parse_npy<float>(bytes_of(input)); });
  attempt([&] { return read_npy_tensor(as_file(input)); });
}

void read_safetensors_bytes(std::string_view input) {
  const TensorDict dict = parse_safetensors(bytes_of(input));
  for (const std::string& name : dict.names()) {
    attempt([&] { return dict.get<float>(name); });
    attempt([&] { return dict.get<std::int64_t>(name); });
  }
}

void read_wav_bytes(std::string_view input) { static_cast<void>(parse_wav(bytes_of(input))); }

void read_table_text(std::string_view input) {
  const Table table{input};
  for (const std::string& heading : table.headings()) {
    attempt([&] {
      require(table.numbers(heading).size() == table.texts(heading).size(),
              "a column has a number or a gap for each cell");
    });
  }
}

void read_series_text(std::string_view input) {
  const Table table{input};
  const std::size_t steps = time_series(table).size();
  const std::size_t rows = table.texts(table.headings().back()).size();
  require(steps >= rows && steps <= 12 * rows,
          "a series has a step for each row, and a bounded number of absent ones");
}

Seeds series_seeds() {
  return {"date,level\n2020-09-04,1\n2020-09-01,2\n2020-09-02,\n", "year;level\n1999;1\n2001;2,5\n",
          "at,level\n12/19/20 9:30 PM,1\n12/19/20 10:30:00.5 PM,2\n",
          "at,level\n2020-03-29T01:00+01:00,1\n2020-03-29T03:00+0200,2\n",
          "month,level\n1 Jan 2020,1\n2020-Q2,2\n202005,3\n"};
}

Seeds table_seeds() {
  return {"day,level\n1,2.5\n2,\n3,\"1,500.5\"\n",
          "sep=;\r\nTitle;\r\n;\r\na;\"b\"\"\"\r\n1 000;-2,5e3\r\n"};
}

void check_strings(const detail::Json& json) {
  static_cast<void>(json.integer());
  if (json.kind == detail::Json::Kind::string) {
    require(detail::JsonParser{"again", detail::json_quoted(json.text)}.parse().text == json.text,
            "a string that is written reads back the same");
  }
  for (const detail::Json& item : json.items) check_strings(item);
}

void read_json(std::string_view input) { check_strings(detail::JsonParser{"json", input}.parse()); }

Seeds json_seeds() {
  Seeds all = samples("partition/samples", ".json");
  all.emplace_back(R"([null, true, false, -0.5e+3, "\u00e9\ud83d\ude00\n\"", {"a": {}, "b": []}])");
  return all;
}

/// Takes each field as every type, and as a message.
void walk_message(std::string_view message, int depth) {
  for (detail::ProtoReader reader{message}; reader.next();) {
    std::vector<std::int64_t> integers;
    std::vector<float> floats;
    std::vector<double> doubles;
    attempt([&] { reader.append_to(integers); });
    attempt([&] { reader.append_to(floats); });
    attempt([&] { reader.append_to(doubles); });
    attempt([&] { return reader.real(); });
    if (depth < 4) attempt([&] { walk_message(reader.bytes(), depth + 1); });
  }
}

Seeds protobuf_seeds() {
  detail::ProtoWriter inner;
  inner.integer(1, -1).real(2, 0.5F).text(300, "12345678");
  return {detail::ProtoWriter{}.message(7, inner).integer(8, 1 << 20).bytes};
}

void walk_fields(const detail::TextField& message) {
  for (const detail::TextField& field : message.fields) {
    attempt([&] { return field.as<float>(); });
    attempt([&] { return field.as<std::int64_t>(); });
    attempt([&] { return field.as<bool>(); });
    walk_fields(field);
  }
}

Seeds prototxt_seeds() {
  return {
      "# comment\r\nname: 'a' \"b\\n\\x41\\101\" on: true;\n"
      "layer < dim: [1, -0x2, 1.5e-3f], inner { kind: MAX } list: [{}, {}] >"};
}

}  // namespace

std::vector<Target> file_targets() {
  return {
      {"npy", read_npy_bytes, [] { return samples("io/samples", ".npy"); }},
      {"safetensors", read_safetensors_bytes, [] { return samples("io/samples", ".safetensors"); }},
      {"wav", read_wav_bytes, [] { return samples("rnn/samples", ".wav"); }},
      {"table", read_table_text, table_seeds},
      {"time_series", read_series_text, series_seeds, true},
      {"json", read_json, json_seeds},
      {"protobuf", [](std::string_view input) { walk_message(input, 0); }, protobuf_seeds},
      {"prototxt", [](std::string_view input) { walk_fields(detail::parse_prototxt(input)); },
       prototxt_seeds}};
}

}  // namespace sennit::fuzz
