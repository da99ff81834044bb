#include "cpu/step_kernel.h"

#include "cpu/loop_builder.h"
#include "cpu/step_parts.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

// A prologue, with its place among the step's operands.
struct Prologue {
  std::shared_ptr<const kernels::Loop> loop = {};
  int64_t first_operand = 0, operand_count = 0, result = 0, width = 0;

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
struct HookedProduct {
  std::shared_ptr<const kernels::Product> product;
  bool has_image;  // A third input, and a second result.
  std::shared_ptr<const kernels::Loop> epilogue = {};
  Prologue prologue = {}, image_prologue = {};

  void operator()(Addresses at, Workers& workers) const {
    const Scratch::Frame frame(workers.scratch());
    auto* partials = workers.scratch().take<double>(epilogue ? epilogue->partial_count() : 0);
    const Addresses after_operands = at + (has_image ? 5 : 3);
    const auto after = [&](int64_t block, Scratch& scratch) {
      epilogue->run_block(after_operands, partials, block, scratch);
    };
    const auto before = prologue.bound_to(at), before_image = image_prologue.bound_to(at);
    kernels::ProductOperands operands{
        {as<float>(at[0])}, as<float>(at[1]), as<float>(at[has_image ? 3 : 2])};
    if (has_image) {
      operands.image = {as<float>(at[2])};
      operands.filter_grad = as<float>(at[4]);
    }
    if (prologue.loop) operands.a.prologue = before;
    if (image_prologue.loop) operands.image.prologue = before_image;
    if (epilogue) operands.epilogue = after;
    product->run(operands, workers);
    if (epilogue) epilogue->finish(after_operands, partials, workers.scratch());
  }
};

StepKernel build_product(const Step& step, const StepParts& parts, const Site& site,
                         std::vector<ValueId> operands) {
  const Plan& plan = site.plan;
  const Op& op = plan.graph.op(site.node);
  const Implementation& implementation = Implementations::of(op);
  const HookWidths widths = implementation.hooks(op, site);
  HookedProduct kernel{implementation.product(op, site), site.input_count() == 3};
  if (!parts.loop.empty()) {
    std::vector<Step::Overwrite> overwrites = step.overwrites;
    if (step.staged) overwrites.push_back(*step.staged);
    LoopDescription loop =
        describe_loop(plan, parts.loop, step.writes, overwrites, widths.epilogue);
    loop.spec.blocks = kernel.product->blocks();
    kernel.epilogue = site.kernels.loop(loop.spec);
    operands.insert(operands.end(), loop.operands.begin(), loop.operands.end());
  }
  for (const auto& [input, nodes] : parts.prologues(plan)) {
    const ValueId result = plan.root(operands[input]);
    const LoopDescription loop = describe_loop(plan, nodes, {&result, 1}, {}, widths.before(input));
    // Named, since GCC 12 miscompiles a braced list assigned to a conditional.
    Prologue& prologue = input == 0 ? kernel.prologue : kernel.image_prologue;
    prologue = {site.kernels.loop(loop.spec), std::ssize(operands), std::ssize(loop.operands),
                loop.spec.results[0].operand, widths.before(input)};
    operands.insert(operands.end(), loop.operands.begin(), loop.operands.end());
  }
  if (step.staged) {
    for (ValueId& operand : operands) {
      if (site.plan.root(operand) == step.staged->read) operand = step.staged->written;
    }
  }
  return {std::move(operands), std::move(kernel)};
}

}  // namespace

StepLoop build_loop(const Plan& plan, const Step& step) {
  LoopDescription described = describe_loop(plan, step.nodes, step.writes, step.overwrites);
  described.spec.threads = plan.target.threads;
  return {std::move(described.operands), chosen_kernels().loop(described.spec),
          product(described.spec.shape)};
}

StepKernel build_step(const Plan& plan, const Step& step) {
  const StepParts parts(plan.graph, step);
  if (!parts.core) {
    StepLoop built = build_loop(plan, step);
    return {
        std::move(built.operands),
        [loop = std::move(built.loop)](Addresses at, Workers& workers) { loop->run(at, workers); }};
  }
  const Site site{plan, *parts.core};
  const auto inputs = plan.graph.inputs(site.node);
  std::vector<ValueId> operands(inputs.begin(), inputs.end());
  for (const ValueId result : plan.graph.results(site.node)) operands.push_back(result);
  const Op& op = plan.graph.op(site.node);
  const Implementation& implementation = Implementations::of(op);
  if (implementation.product) return build_product(step, parts, site, std::move(operands));
  return {std::move(operands), implementation.kernel(op, site)};
}

}  // namespace markstep::cpu
