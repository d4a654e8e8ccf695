#pragma once

#include <sennit/io.hpp>

#include "surface/pin.hpp"

namespace surface {

using namespace sennit;
using std::int64_t;
using Floats = std::span<const float>;
using Raw = std::span<const std::byte>;
using Path = std::filesystem::path;

struct OwnTeam {
  static int size() { return 1; }
  static void run(Task task) { task(0); }
};

static_assert(Team<OwnTeam> && Team<Serial> && Team<OpenMp> && Team<ThreadPool>);
static_assert(std::derived_from<Error, std::runtime_error>);
static_assert(SENNIT_VERSION_MAJOR + SENNIT_VERSION_MINOR + SENNIT_VERSION_PATCH > 0);
static_assert(TensorValue<float> && TensorValue<std::int32_t> && TensorValue<int64_t> &&
              TensorValue<bool>);

inline void errors() {
  const Error error{ErrorCode::io, "text"};
  are<ErrorCode>(error.code(), Error{"text"}.code(), ErrorCode::invalid_argument,
                 ErrorCode::unsupported, ErrorCode::malformed_file, ErrorCode::limit_exceeded,
                 ErrorCode::out_of_memory, ErrorCode::device, ErrorCode::network,
                 ErrorCode::stopped);
  are<DataType>(DataType::float16, DataType::bfloat16, DataType::float64, DataType::int8,
                DataType::int16, DataType::uint8, DataType::uint16, DataType::uint32,
                DataType::uint64);
  are<std::string_view>(to_string(error.code()));
}

inline void teams() {
  const auto body = [](int /*worker*/) noexcept {};
  ThreadPool pool;
  pool.run(Task{body});
  use(Context{}, Context{Serial{}}, Context{OpenMp{}}, Context{OpenMp{2}}, Context{OwnTeam{}});
  const Context context{ThreadPool{2}};
  are<int64_t>(pool.size(), context.workers(), context.workspace_bytes());
  are<Isa>(Isa::portable, Isa::avx2, Isa::avx512, Isa::neon, supported_isas()[0]);
  are<std::string_view>(to_string(Isa::avx2), to_string(DataType::boolean));
  are<std::chrono::duration<double>>(Seconds{1});
  are<float>(f16{}, f16{1.0F}, f16::from_bits(f16{}.bits()), bf16{}, bf16{1.0F},
             bf16::from_bits(bf16{}.bits()));
}

inline void tensors(std::vector<float> values, Raw bytes) {
  const View<float, 2> view{values, View<float, 2>::Shape{1, 2}};
  are<View<const float, 2>>(view, view.slice(0, 0, 1), view.transposed(0, 1),
                            View<float, 2>{values, view.shape(), view.strides()});
  are<float&>(view(0, 1), *view.data());

  Array<float> array{values, {1, 2}};
  are<Array<float>>(Array<float>{}, Array<float>{array.shape()}, Array<float>{view.shape()});
  are<float&>(array[array.size() - 1], *array.data(), *array.begin(), array.end()[-1],
              array.view<2>()(0, 0));

  Tensor tensor{values, Shape{1, 2}};
  tensor.reset(tensor.type(), tensor.shape());
  are<Tensor>(Tensor{}, Tensor{DataType::float32, Shape{tensor.size()}}, Tensor{array},
              Tensor::scalar(1.0F));
  are<std::span<float>>(tensor.values());
  are<std::vector<int64_t>>(Tensor{}.values<int64_t>());
  const TensorType type{.type = DataType::int32, .shape = {1}};
  are<bool>(array == Array<float>{}, tensor == Tensor{}, type == TensorType{DataType::int64, {}});

  const TensorRef ref{"name", {values, {1, 2}}};
  are<TensorRef>(tensor, array, TensorRef{}, TensorRef{ref.type(), ref.shape(), bytes});
  are<Raw>(ref.bytes(), tensor.bytes());
  are<Floats>(ref.values());
  are<std::string_view>(ref.name());
}

inline void files(const Path& path, Raw bytes, Array<float> array) {
  are<Array<float>>(read_npy<float>(path), parse_npy<float>(bytes), nchw_to_nhwc(array),
                    nhwc_to_nchw(array), oihw_to_hwio(array), hwio_to_oihw(array));
  nchw_to_nhwc({1, 1, 1, 1}, array, array);
  nhwc_to_nchw({1, 1, 1, 1}, array, array);
  oihw_to_hwio({1, 1, 1, 1}, array, array);
  hwio_to_oihw({1, 1, 1, 1}, array, array);
  replace_file(path, "text");
  write_npy(path, array);
  write_npy(path, Floats{array}, {1, 2});
  write_npy(path, read_npy_tensor(path));

  TensorDict dict = read_safetensors(path);
  dict.metadata["key"] = dict.dtype(dict.names()[0]);
  dict.set("a", dict.get<float>("b"));
  dict.set("a", Floats{array}, dict.shape("b"));
  are<bool>(dict.contains("a"), dict.erase("a"), dict == parse_safetensors(bytes));
  const FileFormat format{.name = "mine", .version = 2, .checksummed_since = 2};
  format.mark(dict);
  are<int>(format.version_of(dict));
  write_safetensors(path, dict);
  are<Audio>(read_wav(path), parse_wav(bytes), Audio{.sample_rate = 8000, .samples = array});
}

}  // namespace surface
