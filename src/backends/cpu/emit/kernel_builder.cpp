#include "backends/cpu/emit/kernel_builder.h"

#include "backends/cpu/emit/loop_builder.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

// A prologue, with its place among the kernel's operands.
struct Prologue {
  std::shared_ptr<const kernels::Loop> loop = {};
  int64_t first_operand = 0, operand_count = 0, result = 0;
  int64_t width = 0;  // In floats.

  auto bound_to(Addresses at) const {
    return [this, at](int64_t first, int64_t last, float* to, Scratch& scratch) {
      const Scratch::Frame frame(scratch);
      auto* operands = scratch.take<std::byte*>(operand_count);
      std::copy_n(at + first_operand, operand_count, operands);
      operands[result] = reinterpret_cast<std::byte*>(to - first * width);
      loop->run_rows(operands, first, last, scratch);
    };
  }
};

// Its operands are the product's inputs and results, then the epilogue's, then the prologues'.
struct FusedContraction {
  std::shared_ptr<const kernels::Contraction> contraction;
  OptionalInputs optional;
  size_t input_count, result_count;
  std::shared_ptr<const kernels::Loop> epilogue = {};
  Prologue prologue = {}, input_prologue = {};

  void operator()(Addresses at, ThreadPool& workers) const {
    const Scratch::Frame frame(workers.scratch());
    auto* partials = workers.scratch().take<double>(epilogue ? epilogue->partial_count() : 0);
    const Addresses after_operands = at + input_count + result_count;
    const auto after = [&](int64_t block, Scratch& scratch) {
      epilogue->run_block(after_operands, partials, block, scratch);
    };
    const auto before = prologue.bound_to(at), before_input = input_prologue.bound_to(at);
    kernels::ContractionOperands operands{
        {as<float>(at[0])}, as<float>(at[1]), as<float>(at[input_count])};
    if (optional.image != 0) {
      operands.input = {as<float>(at[optional.image])};
      operands.filter_grad = as<float>(at[input_count + 1]);
    }
    if (optional.bias != 0) operands.bias = at[optional.bias];
    if (optional.wanted_rows != 0) operands.wanted_rows = as<bool>(at[optional.wanted_rows]);
    if (optional.thin_a != 0) {
      operands.thin_a = at[optional.thin_a];
      operands.thin_b = at[optional.thin_a + 1];
    }
    if (prologue.loop) operands.a.prologue = before;
    if (input_prologue.loop) operands.input.prologue = before_input;
    if (epilogue) operands.epilogue = after;
    contraction->run(operands, workers);
    if (epilogue) epilogue->finish(after_operands, partials, workers);
  }
};

EmittedKernel emit_contraction(const FusedKernel& kernel, const Site& site,
                               std::unique_ptr<kernels::Contraction> contraction,
                               std::vector<ValueId> operands) {
  const Plan& plan = site.plan;
  const Op& op = plan.graph.op(site.node);
  const Implementation& implementation = Implementations::of(op);
  const FusionWidths widths = implementation.fusion_widths(op, site);
  FusedContraction fused{std::move(contraction), implementation.optional_inputs(op, site),
                         site.input_count(), operands.size() - site.input_count()};
  if (!kernel.loop.empty()) {
    std::vector<FusedKernel::Overwrite> overwrites = kernel.overwrites;
    if (kernel.staged) overwrites.push_back(*kernel.staged);
    LoopDescription loop =
        describe_loop(plan, kernel.loop, kernel.writes, overwrites, widths.epilogue);
    loop.spec.blocks = fused.contraction->blocks();
    loop.spec.threads = site.threads;
    fused.epilogue = site.kernels.loop(std::move(loop.spec));
    operands.insert(operands.end(), loop.operands.begin(), loop.operands.end());
  }
  for (const auto& [input, nodes] : kernel.prologues) {
    const ValueId result = plan.root(operands[input]);
    LoopDescription loop = describe_loop(plan, nodes, {&result, 1}, {}, widths.before(input));
    const int result_operand = loop.spec.results[0].operand;
    // Named, since GCC 12 miscompiles a braced list assigned to a conditional.
    Prologue& prologue = input == 0 ? fused.prologue : fused.input_prologue;
    prologue = {site.kernels.loop(std::move(loop.spec)), std::ssize(operands),
                std::ssize(loop.operands), result_operand,
                widths.before(input) * size_of(site.type(input).dtype) / int64_t{sizeof(float)}};
    operands.insert(operands.end(), loop.operands.begin(), loop.operands.end());
  }
  if (kernel.staged) {
    for (ValueId& operand : operands) {
      if (site.plan.root(operand) == kernel.staged->read) operand = kernel.staged->written;
    }
  }
  return {std::move(operands), std::move(fused)};
}

}  // namespace

EmittedLoop emit_loop(const Plan& plan, const FusedKernel& kernel) {
  LoopDescription described = describe_loop(plan, kernel.loop, kernel.writes, kernel.overwrites);
  described.spec.threads = plan.target.threads;
  const int64_t elements = product(described.spec.shape);
  return {std::move(described.operands), chosen_kernels().loop(std::move(described.spec)),
          elements};
}

EmittedKernel emit_kernel(const Plan& plan, const FusedKernel& kernel) {
  if (!kernel.core) {
    EmittedLoop built = emit_loop(plan, kernel);
    return {std::move(built.operands),
            [loop = std::move(built.loop)](Addresses at, ThreadPool& workers) {
              loop->run(at, workers);
            }};
  }
  const Site site{plan, *kernel.core};
  const auto inputs = plan.graph.inputs(site.node);
  std::vector<ValueId> operands(inputs.begin(), inputs.end());
  for (const ValueId result : plan.graph.results(site.node)) operands.push_back(result);
  const Op& op = plan.graph.op(site.node);
  const Implementation& implementation = Implementations::of(op);
  if (auto found = implementation.contraction ? implementation.contraction(op, site) : nullptr)
    return emit_contraction(kernel, site, std::move(found), std::move(operands));
  return {std::move(operands), implementation.kernel(op, site)};
}

}  // namespace markstep::cpu
