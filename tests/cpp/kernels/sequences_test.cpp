// Attention and recurrent layers. Forward is checked against plain sums, and each gradient against
// how those sums change along a random direction.
#include <numeric>
#include <span>

#include "kernels/fixture.h"

namespace markstep::test {
namespace {

double dot(const auto& a, const auto& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

class Sequences : public KernelTest {
 protected:
  using Operands = std::vector<Doubles>;

  static Operands widened(std::initializer_list<Floats> operands) {
    Operands all;
    for (const Floats& each : operands) all.emplace_back(each.begin(), each.end());
    return all;
  }

  void check_gradients(const auto& plain, const Operands& operands, const Floats& output_grad,
                       const std::vector<Floats>& gradients) {
    constexpr double kStep = 1e-6;
    const double start = dot(plain(operands), output_grad);
    for (size_t index = 0; index < gradients.size(); ++index) {
      const Floats direction = random_floats(std::ssize(gradients[index]));
      Operands moved = operands;
      for (size_t at = 0; at < direction.size(); ++at) moved[index][at] += kStep * direction[at];
      EXPECT_NEAR(dot(gradients[index], direction),
                  (dot(plain(moved), output_grad) - start) / kStep, 2e-3)
          << "operand " << index;
    }
  }
};

TEST_P(Sequences, Attention) {
  for (int round = 0; round < 24; ++round) {
    const int64_t key_heads = between(1, 2), heads = key_heads * between(1, 2),
                  queries = between(1, round % 3 == 1 ? 150 : 60), keys = between(1, 80),
                  width = between(1, 70);
    const kernels::AttentionSpec::Strides by_query{0, width, heads * width},
        by_key{0, width, key_heads * width};
    const kernels::AttentionSpec spec{
        1,        heads,  key_heads, queries,      keys,     width,    round % 2 == 0,
        by_query, by_key, by_key,    {0, 0, keys}, by_query, by_query, any_machine()};
    const Floats query = random_floats(queries * heads * width),
                 key = random_floats(keys * key_heads * width),
                 value = random_floats(std::ssize(key));
    const Floats mask = random_floats(queries * keys), gradients = random_floats(std::ssize(query));
    const kernels::AttentionInputs in{query.data(),
                                      key.data(),
                                      value.data(),
                                      round % 3 == 0 ? mask.data() : nullptr,
                                      0.3F,
                                      round % 4 < 2 ? 1 : 0.75F,
                                      5};
    std::vector<uint8_t> kept(heads * queries * keys);
    kernels.bernoulli(in.random_key, in.kept_share, std::ssize(kept), kept.data(), workers);
    const auto plain = [&](const Operands& x) {
      Doubles result(query.size());
      for (int64_t row = 0; row < queries * heads; ++row) {
        const int64_t position = row / heads, head = row % heads,
                      seen = spec.is_causal ? std::min(position + 1, keys) : keys;
        double total = 0;
        for (int64_t other = 0; other < seen; ++other) {
          const int64_t start = (other * key_heads + head / (heads / key_heads)) * width;
          const double score = dot(std::span(x[0]).subspan(row * width, width),
                                   std::span(x[1]).subspan(start, width));
          const double weight =
              std::exp(in.scale * score + (in.mask != nullptr ? mask[position * keys + other] : 0));
          total += weight;
          for (int64_t at = 0; at < width; ++at)
            result[row * width + at] +=
                weight * kept[(head * queries + position) * keys + other] * x[2][start + at];
        }
        for (int64_t at = 0; at < width; ++at) result[row * width + at] /= total * in.kept_share;
      }
      return result;
    };
    Floats result = unwritten(std::ssize(query)), totals = unwritten(queries * heads);
    std::vector<Floats> grads{result, unwritten(std::ssize(key)), unwritten(std::ssize(key))};
    kernels.attend(spec, in, result.data(), totals.data(), workers);
    kernels.attend_backward(spec, in, {result.data(), totals.data(), gradients.data()},
                            {grads[0].data(), grads[1].data(), grads[2].data()}, workers);
    ASSERT_TRUE(is_close(result, plain(widened({query, key, value}))));
    check_gradients(plain, widened({query, key, value}), gradients, grads);
  }
}

// The outputs, from the inputs and the first hidden state and cell.
Doubles plain_recurrence(const kernels::RecurrenceSpec& spec, const kernels::Sizes& running,
                         const Floats& weights, const Floats& bias, std::vector<Doubles> x) {
  const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
  const int64_t width = spec.width, gates = spec.gates() * width;
  Doubles outputs(x[0].size() / spec.gates()), products(gates);
  for (int64_t turn = 0; turn < spec.steps; ++turn) {
    const int64_t step = spec.is_reversed ? spec.steps - 1 - turn : turn;
    int64_t row = std::accumulate(running.begin(), running.begin() + step, int64_t{0});
    for (int64_t sequence = 0; sequence < running[step]; ++sequence, ++row) {
      const auto hidden = std::span(x[1]).subspan(sequence * width, width);
      for (int64_t at = 0; at < gates; ++at)
        products[at] = bias[at] + dot(hidden, std::span(weights).subspan(at * width, width));
      for (int64_t unit = 0; unit < width; ++unit) {
        const auto sum = [&](int gate, double share = 1) {
          return x[0][row * gates + gate * width + unit] + share * products[gate * width + unit];
        };
        double& cell = x[2][sequence * width + unit];
        if (spec.is_lstm) cell = sigmoid(sum(1)) * cell + sigmoid(sum(0)) * std::tanh(sum(2));
        outputs[row * width + unit] = hidden[unit] =
            spec.is_lstm
                ? sigmoid(sum(3)) * std::tanh(cell)
                : std::lerp(std::tanh(sum(2, sigmoid(sum(0)))), hidden[unit], sigmoid(sum(1)));
      }
    }
  }
  return outputs;
}

TEST_P(Sequences, Recurrence) {
  for (int round = 0; round < 16; ++round) {
    const int64_t batch = between(1, 15), width = round < 12 ? between(1, 70) : between(150, 170);
    const kernels::RecurrenceSpec spec{round % 2 == 0, round % 4 < 2, between(1, 6),
                                       batch,          width,         any_machine()};
    kernels::Sizes running{batch};
    while (std::ssize(running) < spec.steps)
      running.push_back(between((running.back() + 1) / 2, running.back()));
    const int64_t all = std::accumulate(running.begin(), running.end(), int64_t{0}) * width,
                  state = batch * width;
    Floats weights = random_floats(spec.gates() * width * width);
    for (float& weight : weights) weight /= 8;
    const Floats inputs = random_floats(spec.gates() * all),
                 bias = random_floats(spec.gates() * width), hidden = random_floats(state),
                 cell = random_floats(state), gradients = random_floats(all), zeros(state);
    Floats outputs = unwritten(all), gates = unwritten(4 * all),
           products = unwritten(spec.gates() * all);
    std::vector<Floats> last(2, unwritten(state)), before(2, outputs),
        grads{products, last[0], last[0]};
    kernels.recur(spec,
                  {running.data(),
                   weights.data(),
                   inputs.data(),
                   bias.data(),
                   {hidden.data(), cell.data()},
                   outputs.data(),
                   {last[0].data(), last[1].data()},
                   {gates.data(), {before[0].data(), before[1].data()}}},
                  workers);
    kernels.recur_backward(spec,
                           {running.data(),
                            weights.data(),
                            {gates.data(), {before[0].data(), before[1].data()}},
                            gradients.data(),
                            {zeros.data(), zeros.data()},
                            grads[0].data(),
                            (spec.is_lstm ? grads[0] : products).data(),
                            {grads[1].data(), grads[2].data()}},
                           workers);
    if (!spec.is_lstm) grads.pop_back();
    const auto plain = [&](const Operands& x) {
      return plain_recurrence(spec, running, weights, bias, x);
    };
    ASSERT_TRUE(is_close(outputs, plain(widened({inputs, hidden, cell}))));
    check_gradients(plain, widened({inputs, hidden, cell}), gradients, grads);
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Sequences);

}  // namespace
}  // namespace markstep::test
