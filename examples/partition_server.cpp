// Serves a page on which to upload a model, partition it, and view the result.
//
//     partition_server

#include <httplib.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>

#include "partitioning/service.hpp"
#include "partitioning/web_files.hpp"
#include "standard_output.hpp"

namespace partitioning {
namespace {

using httplib::Request;
using httplib::Response;

struct Options {
  std::string host = "127.0.0.1";
  int port = 0;
  std::vector<std::string> names;
  std::string store = "partition_server_data";
  std::size_t upload_mb = 256;
  std::uint64_t store_mb = 4096;
  std::size_t jobs = 2;
};

constexpr std::size_t most_request_bytes = 1 << 16;

void reply(Response& response, const Json& json, int status = 200) {
  response.status = status;
  response.set_content(text_of(json), "application/json");
}

/// Calls `body`, and answers with what it throws.
void guarded(Response& response, const auto& body) {
  try {
    body();
  } catch (const Refusal& refusal) {
    reply(response, {{"error", refusal.what()}}, refusal.status);
  } catch (const std::exception& error) {
    reply(response, {{"error", error.what()}}, 400);
  }
}

/// Another site's page can reach this port, and by rebinding its own name can also read the
/// answers.
void admit(const Request& request, const std::vector<std::string>& hosts, std::size_t most_bytes) {
  const std::string host = request.get_header_value("Host");
  if (std::ranges::count(hosts, host) == 0)
    throw Refusal{403, "this Host is not allowed; see --name."};
  if (request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host)
    throw Refusal{403, "this Origin is not allowed."};
  // cpp-httplib limits only a plain body of a declared length.
  if (request.has_header("Transfer-Encoding") || request.has_header("Content-Encoding") ||
      request.is_multipart_form_data())
    throw Refusal{415, "a body must be the bytes as they are, with a Content-Length."};
  if (request.method == "GET" || request.method == "HEAD" || request.method == "DELETE") return;
  if (!request.has_header("Content-Length")) throw Refusal{411, "a Content-Length is needed."};
  const std::size_t most = request.path == "/api/models" ? most_bytes : most_request_bytes;
  if (std::strtod(request.get_header_value("Content-Length").c_str(), nullptr) >
      static_cast<double>(most))
    throw Refusal{413, "the body has more than the limit of " + std::to_string(most) + " bytes."};
}

/// Takes the files that follow the model off the end of `body`. The query lists them in order, each
/// as `data=BYTES:NAME`.
DataFiles take_data_files(const Request& request, std::string_view& body) {
  DataFiles files;
  for (std::size_t index = request.get_param_value_count("data"); index-- > 0;) {
    const std::string entry = request.get_param_value("data", index);
    const char* const end = entry.data() + entry.size();
    std::size_t size = 0;
    const auto [colon, error] = std::from_chars(entry.data(), end, size);
    if (error != std::errc{} || colon == end || *colon != ':' || size > body.size())
      throw Refusal{400, "each \"data\" must be BYTES:NAME, and the body must hold those bytes."};
    if (!files.try_emplace({colon + 1, end}, body.substr(body.size() - size)).second)
      throw Refusal{400, "two of the files have the same name."};
    body.remove_suffix(size);
  }
  return files;
}

void add_routes(httplib::Server& server, Service& service, std::size_t most_bytes) {
  const auto file = [&](const char* path, const char* text, const char* type) {
    server.Get(path, [=](const Request& /*request*/, Response& response) {
      response.set_content(text, type);
    });
  };
  file("/", web::page_html, "text/html; charset=utf-8");
  file("/page.js", web::page_js, "text/javascript; charset=utf-8");
  file("/view.js", web::view_js, "text/javascript; charset=utf-8");
  file("/view.css", web::view_css, "text/css; charset=utf-8");

  const auto json = [](auto answer) {
    return [=](const Request& request, Response& response) {
      guarded(response, [&] { reply(response, answer(request)); });
    };
  };
  const auto id = [](const Request& request) {
    return std::int64_t{std::stoll(request.matches[1])};
  };
  const auto created = [](std::int64_t number) { return Json{{"id", number}}; };
  const std::string entry = "/api/entries/([0-9]{1,15})";
  server.Get("/api/settings", json([&](const Request& /*request*/) { return service.settings(); }));
  server.Post("/api/models", [=, &service](const Request& request, Response& response,
                                           const httplib::ContentReader& read) {
    guarded(response, [&] {
      std::string bytes;
      if (!read([&](const char* data, std::size_t size) {
            return bytes.append(data, size).size() <= most_bytes;
          }))
        throw Refusal{400, "the upload was cut off."};
      std::string_view model = bytes;
      const DataFiles files = take_data_files(request, model);
      reply(response, created(service.upload(request.get_param_value("name"), model, files)));
    });
  });
  server.Post("/api/runs", json([=, &service](const Request& request) {
                return created(service.start(Json::parse(request.body)));
              }));
  server.Get("/api/entries", json([&](const Request& /*request*/) { return service.list(); }));
  server.Get(entry,
             json([=, &service](const Request& request) { return service.get(id(request)); }));
  server.Delete(entry, json([=, &service](const Request& request) {
                  service.erase(id(request));
                  return Json::object();
                }));
  server.Post(entry + "/cancel", json([=, &service](const Request& request) {
                service.cancel(id(request));
                return Json::object();
              }));
  server.Post(entry + "/save", json([=, &service](const Request& request) {
                return created(service.save(id(request)));
              }));
  server.Get(entry + "/partition.json", json([=, &service](const Request& request) -> Json {
               return Service::result_of(service.get(id(request)));
             }));
  server.Get(entry + "/report.html", [=, &service](const Request& request, Response& response) {
    guarded(response, [&] {
      response.set_content(report_of(service.get(id(request))), "text/html; charset=utf-8");
      response.set_header("Content-Disposition", "attachment");
    });
  });
}

void serve(Options options) {
  const std::size_t most_bytes = options.upload_mb << 20U;
  Service service{
      options.store,
      {.jobs = options.jobs, .upload_bytes = most_bytes, .store_bytes = options.store_mb << 20U}};
  httplib::Server server;
  server.set_payload_max_length(most_bytes);
  // A refused request's body is not read, and must not be taken for the next request.
  server.set_keep_alive_max_count(1);
  // Its default lets a second server share the port.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  server.set_default_headers(
      {{"Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'"},
       {"X-Content-Type-Options", "nosniff"},
       {"Cache-Control", "no-store"}});
  const int port = options.port == 0 ? server.bind_to_any_port(options.host)
                   : server.bind_to_port(options.host, options.port) ? options.port
                                                                     : -1;
  if (port < 0)
    throw std::runtime_error("cannot listen at " + options.host + " on port " +
                             std::to_string(options.port) + '.');

  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  options.names.insert(options.names.end(), {"localhost", "127.0.0.1",
                                             is_ipv6 ? '[' + options.host + ']' : options.host});
  std::vector<std::string> hosts = port == 80 ? options.names : std::vector<std::string>{};
  for (const std::string& name : options.names) hosts.push_back(name + ':' + std::to_string(port));
  server.set_pre_routing_handler([&](const Request& request, Response& response) {
    auto verdict = httplib::Server::HandlerResponse::Handled;
    guarded(response, [&] {
      admit(request, hosts, most_bytes);
      verdict = httplib::Server::HandlerResponse::Unhandled;
    });
    return verdict;
  });
  add_routes(server, service, most_bytes);
  if (!(std::cout << "http://" << hosts.back() << "/\n" << std::flush))
    throw std::runtime_error("cannot write to standard output.");
  if (!server.listen_after_bind()) throw std::runtime_error("cannot accept connections.");
}

}  // namespace
}  // namespace partitioning

int main(int argc, char** argv) try {
  partitioning::Options options;
  CLI::App app{"Serves a page on which to partition models, and prints its address.",
               "partition_server"};
  app.option_defaults()->always_capture_default();
  app.add_option("--host", options.host,
                 "To listen at. There is no login, so all who reach it may use it");
  app.add_option("--port", options.port, "With 0 the system picks one")
      ->check(CLI::Range(0, 65535));
  app.add_option("--name", options.names,
                 "Other names or addresses by which browsers may ask for it")
      ->default_str("");
  app.add_option("--store", options.store, "The folder for uploads and results");
  app.add_option("--store-mb", options.store_mb,
                 "The store's limit, in MiB. A full store refuses new entries, and deletes none")
      ->check(CLI::Range(1, 1 << 30));
  app.add_option("--upload-mb", options.upload_mb, "The largest upload with its data files, in MiB")
      ->check(CLI::Range(1, 2047));
  app.add_option("--jobs", options.jobs, "The most searches at once")->check(CLI::Range(1, 256));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit("partition_server", app.exit(error) == 0 ? 0 : 2);
  }
  partitioning::serve(options);
  return checked_exit("partition_server", 0);
} catch (const std::exception& error) {
  std::cerr << "partition_server: " << error.what() << '\n';
  return 1;
}
