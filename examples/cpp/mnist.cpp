// Trains a small convolutional net for one epoch: mnist FOLDER [TRACE.json]
// The folder holds the four unpacked IDX files of MNIST, or of Fashion-MNIST.
#include <markstep/markstep.h>
#include <torch/data/datasets/mnist.h>
#include <torch/nn.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <fstream>
#include <iostream>

namespace {

namespace nn = torch::nn;
using torch::data::datasets::MNIST;

constexpr int64_t kBatchSize = 100;

void train(nn::Sequential& model, const MNIST& data, const char* trace_path) {
  const torch::Device device = markstep::xla_device();
  torch::optim::Adam optimizer(model->parameters(), 3e-3);
  for (int step = 0;
       const torch::Tensor& rows : torch::randperm(data.targets().size(0)).split(kBatchSize)) {
    const bool is_traced = trace_path != nullptr && step++ == 10;
    if (is_traced) markstep::start_trace();
    optimizer.zero_grad();
    {
      const markstep::TraceScope scope("gradients");
      const torch::Tensor logits = model->forward(data.images().index_select(0, rows).to(device));
      nn::functional::cross_entropy(logits, data.targets().index_select(0, rows).to(device))
          .backward();
    }
    optimizer.step();
    markstep::mark_step();
    if (is_traced) std::ofstream(trace_path) << markstep::trace_json(markstep::stop_trace());
  }
}

double accuracy(nn::Sequential& model, const MNIST& data) {
  const torch::NoGradGuard no_gradients;
  model->eval();
  const torch::Tensor logits = model->forward(data.images().to(markstep::xla_device())).cpu();
  return logits.argmax(1).eq(data.targets()).to(torch::kFloat).mean().item<double>();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2) throw std::invalid_argument("usage: mnist FOLDER [TRACE.json]");
  torch::manual_seed(0);
  nn::Sequential model(nn::Conv2d(1, 16, 5), nn::MaxPool2d(2), nn::ReLU(), nn::Conv2d(16, 32, 5),
                       nn::MaxPool2d(2), nn::ReLU(), nn::Flatten(), nn::Linear(512, 10));
  model->to(markstep::xla_device());
  train(model, MNIST(arguments[1]), count > 2 ? arguments[2] : nullptr);
  const double score = accuracy(model, MNIST(arguments[1], MNIST::Mode::kTest));
  std::cout << "steps: " << markstep::read_counter("MarkStep")
            << "\ncompiles: " << markstep::read_metric("CompileTime").samples
            << "\ntest accuracy: " << 100 * score << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
