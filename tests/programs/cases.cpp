#include "tests/programs/cases.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <array>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "braze/error.h"
#include "runtime/overlap.h"
#include "tests/programs/harness.h"

namespace braze {
namespace {

using Json = nlohmann::json;

std::ifstream open(const std::string& relative) {
  std::ifstream file(source_path(relative));
  if (!file) throw Error("cannot read " + source_path(relative));
  return file;
}

std::vector<Json> records(const std::string& name) {
  std::ifstream file = open("tests/data/" + name);
  std::vector<Json> result;
  for (std::string line; std::getline(file, line);) result.push_back(Json::parse(line));
  return result;
}

Dims dims_of(const Json& list) { return list.get<std::vector<int64_t>>(); }

// From NumPy's spelling: "uint16", "bfloat16".
DType dtype_of(const std::string& name) {
  const std::string width = name.substr(name.find_first_of("123456789"));
  return parse_dtype(name.substr(0, name[0] == 'b' ? 2 : 1) + width).value();
}

Tensor ramp(DType dtype, const Dims& shape, int64_t bias) {
  return tabulate(dtype, shape, [&](int64_t i) { return ((17 * i + bias) % 257 - 128) / 128.0; });
}

// A tensor, with the memory that it is a view of and the ops that make it from that.
struct View {
  Tensor base, tensor;
  std::string ops = "{}";

  explicit View(const Tensor& whole) : base(whole), tensor(whole) {}
  View(Tensor whole, Tensor part, std::string text)
      : base(std::move(whole)), tensor(std::move(part)), ops(std::move(text)) {}
};

View alternate(const Tensor& base, int start) {
  Tensor view = view_of(base, base.shape, base.strides, start);
  view.shape[view.rank() - 1] /= 2;
  view.strides[view.rank() - 1] = 2;
  return {base, view, fmt::format("slice({{}}, -1, start={}, step=2)", start)};
}

Dims doubled(Dims shape) {
  shape[shape.size() - 1] *= 2;
  return shape;
}

Dims exchanged(Dims dims, int a, int b) {
  std::swap(dims[a], dims[b]);
  return dims;
}

View swapped(const Tensor& base, int a, int b) {
  return {base, view_of(base, exchanged(base.shape, a, b), exchanged(base.strides, a, b)),
          fmt::format("transpose({{}}, {}, {})", a, b)};
}

View stretched(const Tensor& base, const Dims& shape) {
  std::vector<int64_t> strides(shape.size() - base.rank());
  strides.insert(strides.end(), base.strides.begin(), base.strides.end());
  return {base, view_of(base, shape, strides), "broadcast_to({}, " + to_string(shape) + ")"};
}

View shifted(const Tensor& base, const Dims& shape) {
  return {base, view_of(base, shape, row_major_strides(shape), 1),
          "reshape(slice({}, 0, start=1), " + to_string(shape) + ")"};
}

int64_t count_of(const Dims& shape) { return Tensor::borrow(nullptr, f32, shape).element_count(); }

class CaseBuilder {
 public:
  CaseBuilder(Form form, const Json& record)
      : form_(form), case_{.name = record.at("kernel"), .hashes = record.at("sha256")} {}

  void input(const std::string& name, const View& view) {
    const Tensor& passed = form_ == Form::view_ops ? view.base : view.tensor;
    const std::string memory = name + "_memory";
    text_ += fmt::format(
        "input {}: {}{}\n{} = {}\n", memory, name_of(passed.dtype), to_string(passed.shape), name,
        form_ == Form::view_ops ? fmt::format(fmt::runtime(view.ops), memory) : memory);
    if (case_.inputs.empty()) case_.x = view.tensor;
    case_.inputs.push_back(passed);
  }

  HashedCase finish(const std::string& statements) {
    case_.graph = Graph::parse(text_ + statements);
    return std::move(case_);
  }

 private:
  Form form_;
  HashedCase case_;
  std::string text_;
};

View sliced_tensor(const std::string& kind, DType dtype, const Dims& shape) {
  const int last = shape.size() - 1;
  if (kind == "stride") return alternate(ramp(dtype, doubled(shape), 46), 0);
  if (kind == "transpose")
    return swapped(ramp(dtype, exchanged(shape, last - 1, last), 46), last - 1, last);
  if (kind == "broadcast") return stretched(ramp(dtype, {shape[last]}, 46), shape);
  const Tensor base = ramp(dtype, shape, 46);
  if (kind != "reverse") return View(base);
  Tensor view = view_of(base, shape, base.strides, (shape[1] - 1) * base.strides[1]);
  view.strides[1] *= -1;
  return {base, view, "slice({}, 1, step=-1)"};
}

// Holds `value_at(i)` at flat index i. If `spaced`, other values lie between its elements.
template <typename Function>
View spaced_if(bool spaced, DType dtype, const Dims& shape, const Function& value_at) {
  if (!spaced) return View(tabulate(dtype, shape, value_at));
  return alternate(
      tabulate(dtype, doubled(shape), [&](int64_t i) { return value_at(i / 2 + i % 2); }), 0);
}

double every_third(int64_t i) { return i % 3 == 0 ? 1 : 0; }

View scattered_tensor(const std::string& layout, DType dtype, const Dims& shape) {
  if (layout == "scalar") return stretched(tensor_of(dtype, {}, {0}), shape);
  if (layout == "offset")
    return shifted(tabulate(dtype, {count_of(shape) + 1}, every_third), shape);
  return spaced_if(layout == "strided", dtype, shape, every_third);
}

View softmax_tensor(const std::string& layout, DType dtype, int64_t n) {
  if (layout == "strided") return alternate(ramp(dtype, {2, 3, 2 * n}, 220), 1);
  if (layout == "offset") return shifted(ramp(dtype, {6 * n + 1}, 220), {2, 3, n});
  const Tensor plain = ramp(dtype, {2, 3, n}, 220);
  return layout == "swapped" ? swapped(plain, 0, 1) : View(plain);
}

Json manifest() { return Json::parse(open("benchmarks/suite/manifest.json")); }

}  // namespace

std::vector<HashedCase> slice_cases(Form form) {
  std::vector<HashedCase> cases;
  for (const Json& record : records("dynamic_slice.jsonl")) {
    const DType dtype = dtype_of(record.at("dtype"));
    const Dims size = dims_of(record.at("size"));
    const std::vector<double> starts = record.at("values");
    const std::string kind = record.at("kind");
    CaseBuilder builder(form, record);
    builder.input("x", sliced_tensor(kind, dtype, dims_of(record.at("shape"))));
    builder.input("update", View(kind == "scalar_update" ? tensor_of(dtype, {}, {0.5})
                                                         : ramp(dtype, size, 59)));
    builder.input("starts",
                  View(tensor_of(dtype_of(record.at("idx_dtype")), {std::ssize(starts)}, starts)));
    cases.push_back(builder.finish(fmt::format(R"(
        output before = dynamic_slice(x, starts, {0}, {1})
        y = dynamic_slice_update(x, update, starts, {0})
        output y
        output after = dynamic_slice(y, starts, {0}, {1}))",
                                               record.at("axes").dump(), to_string(size))));
  }
  return cases;
}

std::vector<HashedCase> scatter_cases(Form form, DType dtype) {
  std::vector<HashedCase> cases;
  for (const Json& record : records("scatter.jsonl")) {
    const Dims shape = dims_of(record.at("shape"));
    const int axis = record.at("axis");
    Dims index_shape = shape;
    index_shape[axis] = 2;
    CaseBuilder builder(form, record);
    builder.input("x", scattered_tensor(record.at("src_layout"), dtype, shape));
    builder.input("index", spaced_if(record.at("strided"), i32, index_shape,
                                     [](int64_t i) { return i % 2 - 1.0; }));
    builder.input("updates", View(record.at("scalar") ? tensor_of(dtype, {}, {1})
                                                      : tabulate(dtype, index_shape, every_third)));
    cases.push_back(builder.finish(fmt::format("output y = scatter(x, index, updates, {})", axis)));
  }
  return cases;
}

std::vector<HashedCase> softmax_cases(Form form) {
  std::vector<HashedCase> cases;
  for (const Json& record : records("softmax.jsonl")) {
    const bool precise = record.at("precise");
    CaseBuilder builder(form, record);
    builder.input(
        "x", softmax_tensor(record.at("layout"), dtype_of(record.at("dtype")), record.at("cols")));
    cases.push_back(builder.finish(fmt::format("output y = softmax(x, precise={})", precise)));
    cases.back().precise = precise;
  }
  return cases;
}

std::string recorded_hash(const Tensor& tensor) {
  const std::vector<double> wide = elements(tensor);
  const std::vector<float> values(wide.begin(), wide.end());
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(values.data()), values.size() * sizeof(float),
         digest.data());
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

Graph DivCase::graph(int rank) const {
  const std::string extents = std::string("A, B, C, D").substr(0, 3 * rank - 2);
  std::string text = fmt::format("input a: {0}[{1}]\ninput b: f32[{1}]\n", name_of(dtype), extents);
  for (const std::string& rounding : roundings) {
    text += fmt::format("output by_{0} = div(a, b, rounding={0})\n", rounding);
  }
  return Graph::parse(text);
}

std::vector<DivCase> div_cases() {
  constexpr std::array roundings = {"none", "trunc", "floor"};
  std::vector<DivCase> cases;
  for (const Json& record : records("div.jsonl")) {
    cases.push_back(
        {parse_dtype(record.at("dtype").get<std::string>()).value(), dims_of(record.at("shape"))});
    for (const int mode : record.at("modes"))
      cases.back().roundings.emplace_back(roundings.at(mode));
  }
  return cases;
}

std::string TransposeFamily::text() const {
  return fmt::format(
      "input x: {0}[{1}]\ninput y: {0}[{2}]\n"
      "output z = relu(add(transpose(cast(x, f32), {3}, {4}), cast(y, f32)))",
      name_of(dtype), x_shape, y_shape, p, q);
}

std::vector<TransposeFamily> transpose_families() {
  std::vector<TransposeFamily> families;
  for (const DType dtype : {f32, f16}) {
    families.push_back({dtype, "Inner_2D_01", "A, B", "B, A", 0, 1});
    families.push_back({dtype, "Inner_3D_02", "A, C, B", "B, C, A", 0, 2});
    families.push_back({dtype, "Inner_3D_12", "C, A, B", "C, B, A", 1, 2});
    families.push_back({dtype, "Outer_3D_01", "A, B, C", "B, A, C", 0, 1});
  }
  std::ifstream file = open("tests/data/transpose.csv");
  for (std::string line; std::getline(file, line);) {
    for (TransposeFamily& family : families) {
      const std::string head = fmt::format("{},{},", name_of(family.dtype), family.kind);
      if (!line.starts_with(head)) continue;
      TransposeFamily::Row& row = family.rows.emplace_back();
      char comma = 0;
      std::istringstream fields(line.substr(head.size(), line.rfind(',') - head.size()));
      std::getline(fields >> row.a >> comma >> row.b >> comma, row.label);
      std::erase(row.label, '"');
    }
  }
  return families;
}

SizeValues suite_sizes(const std::string& workload, const std::string& kind) {
  for (const Json& entry : manifest()) {
    if (entry.at("name") != workload) continue;
    const std::map<std::string, int64_t> sizes = entry.at("sizes").at(kind);
    return {sizes.begin(), sizes.end()};
  }
  throw Error("the suite has no workload " + workload);
}

std::vector<std::string> suite_workloads() {
  std::vector<std::string> names;
  for (const Json& entry : manifest()) names.push_back(entry.at("name"));
  return names;
}

}  // namespace braze
