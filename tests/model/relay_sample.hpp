#pragma once

#include <string_view>

namespace sennit::test {

/// A Relay program that adds the constant [10, -1], whose value is in its `#[metadata]`.
inline constexpr std::string_view relay_with_metadata = R"(#[version = "0.0.5"]
def @main(%x: Tensor[(2), float32]) {
  add(%x, meta[relay.Constant][0] /* ty=Tensor[(2), float32] */)
}

#[metadata]
{
  "root": 1,
  "nodes": [
    {"type_key": ""},
    {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]},
    {"type_key": "Array", "data": [3]},
    {"type_key": "relay.Constant", "attrs": {"data": "0", "span": "0"}}
  ],
  "b64ndarrays": ["P6G0lvBAXt0AAAAAAAAAAAEAAAAAAAAAAQAAAAIgAQACAAAAAAAAAAgAAAAAAAAAAAAgQQAAgL8="],
  "attrs": {"tvm_version": "0.14.0"}
})";

}  // namespace sennit::test
