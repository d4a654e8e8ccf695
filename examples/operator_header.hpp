#pragma once

// Writes the header of `run_model --emit-operators`, with which a program compiles only the
// operators and the importer that one model needs.

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/ops/used_operators.hpp>

struct OperatorChoice {
  std::filesystem::path model;  ///< A file that `sennit::read_model` takes.
  std::vector<sennit::UsedOperator> operators;
  bool bfloat16 = false;
  std::string name_space;
};

/// Returns "onnx", "caffe" or "relay", which name the importer's header and its function.
inline std::string format_of(const std::filesystem::path& model) {
  std::string extension = model.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension == ".prototxt" ? "caffe" : extension.substr(1);
}

inline bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

/// True for an identifier, or for several that are joined by "::".
inline bool is_namespace_name(std::string_view name) {
  const std::size_t end = name.find("::");
  const std::string_view first = name.substr(0, end);
  return !first.empty() && std::isdigit(static_cast<unsigned char>(first[0])) == 0 &&
         std::ranges::all_of(first, is_word_character) &&
         (end == std::string_view::npos || is_namespace_name(name.substr(end + 2)));
}

/// Returns the file's name with "_" for each character that might end or continue a comment.
inline std::string name_for_comment(const std::filesystem::path& path) {
  std::string name = path.filename().string();
  std::ranges::replace_if(
      name, [](char c) { return !is_word_character(c) && c != '.' && c != '-'; }, '_');
  return name;
}

inline std::string operator_header(const OperatorChoice& choice) {
  const std::string format = format_of(choice.model);
  const std::string& space = choice.name_space;
  const bool has_weights_file = format != "onnx";
  std::set<std::string> headers{"sennit/formats/" + format + "_file.hpp", "sennit/model_core.hpp",
                                "sennit/ops/library.hpp"};
  if (choice.bfloat16) headers.insert("sennit/ops/bfloat16.hpp");
  for (const sennit::UsedOperator& used : choice.operators) headers.insert(used.header);

  std::ostringstream text;
  text << "#pragma once\n\n"
       << "// Written by run_model --emit-operators for " << name_for_comment(choice.model) << ".\n"
       << "// Include it instead of <sennit/model.hpp> to compile only what that model needs:\n"
       << "//\n"
       << "//     const sennit::Model model{" << space << "::operators(), " << space
       << (has_weights_file ? "::read(path, weights)" : "::read(path)")
       << (choice.bfloat16 ? ", {.precision = sennit::Precision::bfloat16}" : "") << "};\n\n"
       << "#include <filesystem>\n\n"
       << "#include <sennit/core/hide_macros.inl>\n//\n";
  for (const std::string& header : headers) text << "#include <" << header << ">\n";
  text << "//\n#include <sennit/core/restore_macros.inl>\n\n"
       << "// The functions are static, so other files may make another choice by these names.\n"
       << "namespace " << space << " {\n\n"
       << "[[nodiscard, maybe_unused]] static sennit::OperatorSet operators() {\n"
       << "  return " << (choice.bfloat16 ? "sennit::with_bfloat16(" : "")
       << "sennit::choose_operators({\n";
  for (const sennit::UsedOperator& used : choice.operators)
    text << "      &sennit::ops::" << used.constant << ",\n";
  text << (choice.bfloat16 ? "  }));\n" : "  });\n") << "}\n\n"
       << "[[nodiscard, maybe_unused]] static sennit::Graph read(\n"
       << "    const std::filesystem::path& path"
       << (has_weights_file ? ", const std::filesystem::path& weights = {}" : "") << ") {\n"
       << "  return sennit::read_" << format << (has_weights_file ? "(path, weights)" : "(path)")
       << ";\n}\n\n"
       << "}  // namespace " << space << '\n';
  return text.str();
}
