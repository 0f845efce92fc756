// A small engine that keeps its own memory and matrix products, and runs the rest of a decoder
// layer through Braze, with a KV cache that is updated in place. It checks each token against
// plain loops.
#include <braze/braze.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>
#include <vector>

namespace {

constexpr int64_t heads = 4, head_size = 16, width = heads * head_size, hidden = 128, capacity = 24;

using Array = std::vector<float>;

Array random_array(int64_t count, float scale) {
  static std::mt19937 generator(1);
  std::normal_distribution<float> normal(0, scale);
  Array values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

struct Weights {
  Array attention_norm = random_array(width, 1), feed_norm = random_array(width, 1);
  Array qkv = random_array(3 * width * width, 0.1F), out = random_array(width * width, 0.1F);
  Array up = random_array(2 * hidden * width, 0.1F), down = random_array(width * hidden, 0.1F);
};

// The engine's matrix products. A cache is [heads, capacity, head_size].

Array multiply(const Array& matrix, const Array& x) {
  Array y(matrix.size() / x.size());
  for (size_t i = 0; i < matrix.size(); ++i) y[i / x.size()] += matrix[i] * x[i % x.size()];
  return y;
}

Array score(const Array& query, const Array& keys, int64_t length) {
  Array scores(heads * length);
  for (int64_t i = 0; i < width; ++i) {
    const int64_t head = i / head_size;
    for (int64_t t = 0; t < length; ++t) {
      scores[head * length + t] +=
          query[i] * keys[(head * capacity + t) * head_size + i % head_size];
    }
  }
  return scores;
}

Array mix(const Array& weights, const Array& values, int64_t length) {
  Array mixed(width);
  for (int64_t i = 0; i < width; ++i) {
    const int64_t head = i / head_size;
    for (int64_t t = 0; t < length; ++t) {
      mixed[i] +=
          weights[head * length + t] * values[(head * capacity + t) * head_size + i % head_size];
    }
  }
  return mixed;
}

// Everything between the matrix products.
struct FusedOps {
  static braze::Tensor view(Array& array, const braze::Dims& shape) {
    return braze::Tensor::borrow(array.data(), braze::f32, shape);
  }

  Array add_and_norm(Array& x, Array delta, Array weight) const {
    Array y(width);
    norm.run({view(x, {width}), view(delta, {width}), view(weight, {width})},
             {{}, view(y, {width})});
    return y;
  }

  Array rotate_and_store(Array qkv, int32_t position, Array& keys, Array& values) const {
    Array query(width);
    const braze::Dims cache = {heads, capacity, head_size};
    rotary.run({view(qkv, {3, heads, head_size}), braze::Tensor::borrow(&position, braze::i32, {1}),
                view(keys, cache), view(values, cache)},
               {view(query, {heads, head_size}), {}, {}});
    return query;
  }

  void normalise(Array& scores, int64_t length) const {
    softmax({view(scores, {heads, length})}, {.scalars = {{"scale", 1 / std::sqrt(head_size)}}});
  }

  Array activate(Array both) const {
    Array y(hidden);
    swiglu.run({view(both, {2 * hidden})}, {view(y, {hidden})});
    return y;
  }

  braze::CompiledGraph norm = compile(braze::Graph::parse(R"(
    input x: f32[D]
    input delta: f32[D]
    input weight: f32[D]
    total = add(x, delta)
    y = rms_norm(total, weight)
    output total into x
    output y
  )"));

  braze::CompiledGraph rotary = compile(braze::Graph::parse(R"(
    input qkv: f32[3, H, 2 * E]
    input position: i32[1]
    input key_cache: f32[H, Capacity, 2 * E]
    input value_cache: f32[H, Capacity, 2 * E]
    angle = mul(position, pow(10000.0, neg(div(iota([E], 0, f32), E))))
    a = slice(slice(qkv, 0, stop=2), 2, stop=E)
    b = slice(slice(qkv, 0, stop=2), 2, start=E)
    first = sub(mul(a, cos(angle)), mul(b, sin(angle)))
    second = add(mul(b, cos(angle)), mul(a, sin(angle)))
    turned = concat([first, second], 2)
    query = squeeze(slice(turned, 0, stop=1), 0)
    key = transpose(slice(turned, 0, start=1), 0, 1)
    value = transpose(slice(qkv, 0, start=2), 0, 1)
    keys = dynamic_slice_update(key_cache, key, position, axes=[1])
    values = dynamic_slice_update(value_cache, value, position, axes=[1])
    output query
    output keys into key_cache
    output values into value_cache
  )"));

  braze::CompiledGraph softmax = compile(braze::Graph::parse(R"(
    input scores: f32[H, Length]
    scalar scale: f32
    weights = softmax(mul(scores, scale))
    output weights into scores
  )"));

  braze::CompiledGraph swiglu = compile(braze::Graph::parse(R"(
    input both: f32[2 * F]
    y = mul(silu(slice(both, 0, stop=F)), slice(both, 0, start=F))
    output y
  )"));
};

// The same as loops, for the check.
struct PlainOps {
  static Array add_and_norm(Array& x, const Array& delta, Array weight) {
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += std::pow(x[i] += delta[i], 2);
    for (int64_t i = 0; i < width; ++i) weight[i] *= x[i] / std::sqrt(squares / width + 1e-6);
    return weight;
  }

  static Array rotate_and_store(const Array& qkv, int32_t position, Array& keys, Array& values) {
    constexpr int64_t half = head_size / 2;
    const auto turned = [&](int64_t i) {
      const double angle = position * std::pow(10000, -static_cast<double>(i % half) / half);
      const float partner = i % head_size < half ? -qkv[i + half] : qkv[i - half];
      return qkv[i] * std::cos(angle) + partner * std::sin(angle);
    };
    Array query(width);
    for (int64_t i = 0; i < width; ++i) {
      const int64_t place = (i / head_size * capacity + position) * head_size + i % head_size;
      query[i] = turned(i);
      keys[place] = turned(width + i);
      values[place] = qkv[2 * width + i];
    }
    return query;
  }

  static void normalise(Array& scores, int64_t length) {
    Array sums(heads);
    for (size_t i = 0; i < scores.size(); ++i) {
      sums[i / length] += scores[i] = std::exp(scores[i] / std::sqrt(head_size));
    }
    for (size_t i = 0; i < scores.size(); ++i) scores[i] /= sums[i / length];
  }

  static Array activate(Array both) {
    for (int64_t i = 0; i < hidden; ++i) both[i] *= both[hidden + i] / (1 + std::exp(-both[i]));
    both.resize(hidden);
    return both;
  }
};

template <typename Ops>
struct Layer {
  // Takes the residual stream and the last layer's addition to it, and returns its own addition.
  Array decode(Array& x, const Array& delta, int32_t position) {
    const Array normed = ops.add_and_norm(x, delta, weights.attention_norm);
    const Array query = ops.rotate_and_store(multiply(weights.qkv, normed), position, keys, values);
    Array scores = score(query, keys, position + 1);
    ops.normalise(scores, position + 1);
    const Array attended = multiply(weights.out, mix(scores, values, position + 1));
    const Array fed = ops.add_and_norm(x, attended, weights.feed_norm);
    return multiply(weights.down, ops.activate(multiply(weights.up, fed)));
  }

  const Weights& weights;
  Ops ops{};
  Array keys = Array(capacity * width), values = Array(capacity * width);
};

}  // namespace

int main() try {
  const Weights weights;
  Layer<FusedOps> fused{weights};
  Layer<PlainOps> plain{weights};
  for (int32_t position = 0; position < capacity; ++position) {
    Array x = random_array(width, 1);
    Array same_x = x;
    const Array delta = random_array(width, 1);
    const Array actual = fused.decode(x, delta, position);
    const Array expected = plain.decode(same_x, delta, position);
    if (!std::ranges::equal(actual, expected,
                            [](float a, float b) { return std::abs(a - b) < 1e-4; })) {
      std::cerr << "Token " << position << " differs from the plain loops.\n";
      return 1;
    }
  }
  const braze::Counters counters = braze::counters();
  std::cout << "Decoded " << capacity << " tokens with " << counters.misses + counters.disk_hits
            << " kernels. All match the plain loops.\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
