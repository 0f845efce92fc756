// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "braze/export.h"

namespace braze {

enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };
using enum DType;

// Bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case boolean:
    case i8:
    case u8: return 1;
    case i16:
    case u16:
    case f16:
    case bf16: return 2;
    case i32:
    case u32:
    case f32: return 4;
    default: return 8;
  }
}

constexpr bool is_float(DType dtype) { return dtype >= f16; }
constexpr bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }
constexpr bool is_integer(DType dtype) { return dtype >= i8 && dtype <= u64; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= i8 && dtype <= i64; }

// The spelling in the text format: "bool", "i8", ..., "f64".
BRAZE_API std::string_view name_of(DType dtype);
BRAZE_API std::optional<DType> parse_dtype(std::string_view name);

}  // namespace braze
