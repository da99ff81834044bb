#include "frontend/lowering/writing_forms.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include <set>

#include "frontend/fallback/op_traits.h"
#include "frontend/storage/storage.h"
#include "ir/ops/elementwise.h"
#include "runtime/aten_call.h"
#include "support/fork.h"

namespace markstep::frontend {
namespace {

using c10::DispatchKey;
using Destinations = c10::SmallVector<int, 2>;

// The argument that each return is. There are none unless every return is a written tensor.
Destinations destinations_of(const c10::FunctionSchema& schema) {
  Destinations destinations;
  for (const c10::Argument& returned : schema.returns()) {
    const c10::AliasInfo* alias = returned.alias_info();
    if (alias == nullptr || !alias->isWrite() ||
        returned.type()->kind() != c10::TypeKind::TensorType) {
      return {};
    }
    const auto argument = std::ranges::find_if(schema.arguments(), [&](const c10::Argument& each) {
      return each.alias_info() != nullptr && *each.alias_info() == *alias;
    });
    if (argument == schema.arguments().end()) return {};
    destinations.push_back(static_cast<int>(argument - schema.arguments().begin()));
  }
  return destinations;
}

// Whether both take the same arguments, apart from `out=` ones.
bool have_same_inputs(const c10::FunctionSchema& a, const c10::FunctionSchema& b) {
  const auto inputs = [](const c10::FunctionSchema& schema) {
    const auto& all = schema.arguments();
    return std::span(all.begin(), std::ranges::find_if(all, &c10::Argument::is_out));
  };
  return std::ranges::equal(inputs(a), inputs(b), [](const auto& x, const auto& y) {
    return x.name() == y.name() && *x.type() == *y.type();
  });
}

// The overloads called `name` that take the same inputs as `op`.
std::vector<c10::OperatorHandle> variants(const c10::OperatorHandle& op, const std::string& name,
                                          const Overloads& overloads) {
  std::vector<c10::OperatorHandle> found;
  for (auto [each, end] = overloads.equal_range(name); each != end; ++each) {
    if (each->second != op && have_same_inputs(op.schema(), each->second.schema()))
      found.push_back(each->second);
  }
  return found;
}

// "aten::add" gives "aten::add_", and "aten::__lshift__" gives "aten::__ilshift__".
std::string name_of_in_place_op(std::string name) {
  constexpr std::string_view kOperator = "aten::__";
  return name.starts_with(kOperator) ? name.insert(kOperator.size(), "i") : name + "_";
}

// A structured op's overloads share the code that checks its arguments and chooses its strides.
bool is_structured(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

// Whether eager's kernel takes arguments of these dtypes. Some ops convert their result to an
// `out=` tensor's dtype and others refuse to, and no schema says which. So the kernel is asked, on
// tensors of one element.
bool eager_takes_dtypes(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                        DType result) {
  static auto* const kMutex = new LeafMutex;
  static auto* const kTaken = new std::set<std::pair<const void*, Dims>>;
  std::pair<const void*, Dims> key(&op.schema(), {});
  // A number's type or a rounding mode can change the result's dtype too.
  key.second.push_back(static_cast<int64_t>(result));
  for (const c10::IValue& argument : arguments) {
    const bool is_tensor = argument.isTensor() && argument.toTensor().defined();
    key.second.push_back(is_tensor ? static_cast<int64_t>(argument.toTensor().scalar_type()) * 2 +
                                         int64_t{argument.toTensor().dim() == 0}
                                   : -1);
  }
  if (const std::lock_guard lock(*kMutex); kTaken->contains(key)) return true;
  try {
    const PlainDispatch plain;
    torch::jit::Stack stack = arguments.vec();
    for (size_t index = 0; index < stack.size(); ++index) {
      if (!stack[index].isTensor() || !stack[index].toTensor().is_xla()) continue;
      const at::Tensor given = stack[index].toTensor();
      stack[index] = op.schema().arguments()[index].is_out()
                         ? at::empty({0}, given.scalar_type())
                         : at::ones(Dims(given.dim(), 1), given.scalar_type());
    }
    op.callBoxed(stack);
  } catch (const c10::Error&) {
    return false;
  }
  const std::lock_guard lock(*kMutex);
  kTaken->insert(std::move(key));
  return true;
}

}  // namespace

// Runs a lowering, and writes its values into the op's destinations. It declines wherever eager
// would raise or warn, or would give results that depend on the order of its writes.
class WritingForm {
 public:
  WritingForm(const c10::OperatorHandle& op, const Overloads& overloads, Lowering lowering)
      : op_(op),
        lowering_(std::move(lowering)),
        destinations_(destinations_of(op.schema())),
        arity_(static_cast<int>(op.schema().arguments().size())),
        dtype_argument_(op.schema().argumentIndexWithName("dtype").value_or(-1)),
        is_in_place_(!op.schema().arguments()[destinations_[0]].is_out()) {
    auto family = variants(op, op.schema().name(), overloads);
    if (is_in_place_) {
      const std::string& name = op.schema().name();
      family = variants(op, name.substr(0, name.size() - 1), overloads);
    }
    family.push_back(op);
    is_pointwise_ = std::ranges::any_of(
        family, [](const c10::OperatorHandle& each) { return each.hasTag(at::Tag::pointwise); });
    resizes_like_functional_ = is_pointwise_ || std::ranges::any_of(family, is_structured);
    may_write_self_ = !variants(op, name_of_in_place_op(op.schema().name()), overloads).empty();
  }

  Outcome operator()(Call& call) const {
    call.needs_strides_ = !is_in_place_;
    Outcome outcome = lowering_(call);
    // A lowering that was written for this very overload may have done its own writing.
    if (!outcome || outcome->empty() || outcome->front().argument == destinations_[0])
      return outcome;
    if (outcome->size() != destinations_.size()) return kDecline;
    c10::SmallVector<AnyTensor, 1> tensors(destinations_.size());
    for (size_t index = 0; index < tensors.size(); ++index) {
      const Value value = (*outcome)[index].value;
      if (!value || product(value.shape()) == 0 || !call.get(destinations_[index], tensors[index]))
        return kDecline;
      if (value.dtype() != tensors[index].dtype() && !convert(call, *outcome, tensors[index]))
        return kDecline;
    }
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (!can_write(call, index, tensors[index], *outcome)) return kDecline;
    }
    for (size_t index = 0; index < tensors.size(); ++index) {
      Result& result = (*outcome)[index];
      if (tensors[index].is_empty()) resize(call, index, tensors[index], *outcome);
      result = tensors[index].write(result.value);
    }
    return outcome;
  }

 private:
  using Results = Outcome::value_type;

  const at::Tensor& destination(const Call& call, size_t index) const {
    return call.arguments_[destinations_[index]].toTensor();
  }

  // A pointwise op converts its result. A reduction or a scan computes in its destination's dtype,
  // as if that were its `dtype` argument.
  bool convert(const Call& call, Results& results, const Tensor& to) const {
    const c10::ArrayRef<c10::IValue> arguments(call.arguments_, arity_);
    const bool takes_dtype = dtype_argument_ >= 0 && call.is_absent(dtype_argument_);
    if (results.size() != 1 || !(is_pointwise_ || takes_dtype) || !is_arithmetic(to.dtype()) ||
        !eager_takes_dtypes(op_, arguments, results[0].value.dtype())) {
      return false;
    }
    if (is_pointwise_) {
      results[0].value = cast(results[0].value, to.dtype());
      return true;
    }
    torch::jit::Stack typed = arguments.vec();
    typed[dtype_argument_] = to_torch(to.dtype());
    Call again(call.trace_, typed.data(), call.device_index_);
    Outcome outcome = lowering_(again);
    if (!outcome || outcome->front().value.dtype() != to.dtype()) return false;
    results = *std::move(outcome);
    return true;
  }

  // How a destination will see its storage. An empty one takes the result's sizes and strides.
  Geometry final_geometry(const Call& call, size_t index, const Results& results) const {
    Geometry geometry = geometry_of(destination(call, index));
    if (geometry.numel() == 0) {
      geometry.sizes = results[index].value.shape();
      geometry.strides = results[index].strides;
    }
    return geometry;
  }

  bool can_write(const Call& call, size_t index, const AnyTensor& to,
                 const Results& results) const {
    const Result& result = results[index];
    const c10::Storage& storage = destination(call, index).storage();
    if (to.is_empty()) {
      if (is_in_place_ || !storage.resizable() ||
          !(resizes_like_functional_ ||
            result.strides == row_major_strides(result.value.shape()))) {
        return false;
      }
    } else if (to.shape() != result.value.shape() || !to.is_writable()) {
      return false;
    }
    bool is_safe = true;
    for (int argument = 0; argument < arity_; ++argument) {
      if (argument == destinations_[index]) continue;
      for_each_tensor(call.arguments_[argument], [&](const at::Tensor& other) {
        if (!other.defined() || !other.unsafeGetTensorImpl()->unsafe_storage().is_alias_of(storage))
          return;
        const Geometry written = final_geometry(call, index, results), read = geometry_of(other);
        const bool may_be_same = is_pointwise_ || (argument == 0 && may_write_self_);
        const bool is_input = std::ranges::count(destinations_, argument) == 0;
        is_safe &= is_input && other.numel() != 0 &&
                   (!may_overlap(written, read) || (may_be_same && written == read));
      });
    }
    return is_safe;
  }

  void resize(const Call& call, size_t index, AnyTensor& to, const Results& results) const {
    const at::Tensor& tensor = destination(call, index);
    const Geometry geometry = final_geometry(call, index, results);
    grow_storage(tensor.storage(), geometry.end_byte());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(geometry.sizes),
                                                        c10::IntArrayRef(geometry.strides));
    call.get(destinations_[index], to);
  }

  c10::OperatorHandle op_;
  Lowering lowering_;
  Destinations destinations_;
  int arity_, dtype_argument_;
  bool is_in_place_, is_pointwise_;
  // Other ops may give an empty `out=` tensor other strides than their functional form chooses.
  bool resizes_like_functional_;
  // Whether `out=self` is the op's in-place form.
  bool may_write_self_;
};

Overloads all_aten_overloads() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  Overloads overloads;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "aten") continue;
    if (const auto op = dispatcher.findSchema(name)) overloads.emplace(name.name, *op);
  }
  return overloads;
}

std::vector<c10::OperatorHandle> writing_forms_of(const c10::OperatorHandle& functional,
                                                  const Overloads& overloads) {
  // A lowering that has written a batch norm's statistics could no longer be declined.
  if (std::ranges::count(written_arguments(functional.schema()), true) != 0) return {};
  const std::string& name = functional.schema().name();
  std::vector<c10::OperatorHandle> forms;
  for (const std::string& each : {name, name_of_in_place_op(name)}) {
    for (const c10::OperatorHandle& op : variants(functional, each, overloads)) {
      // Autograd differentiates an implicit composite by its parts, which a kernel would hide. An
      // `out=` overload with no CPU kernel calls other ops, on the device as in eager.
      const bool is_composite =
          op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) ||
          (each == name && !op.hasKernelForDispatchKey(DispatchKey::CPU));
      if (!is_composite && !op.hasTag(at::Tag::inplace_view) &&
          !destinations_of(op.schema()).empty()) {
        forms.push_back(op);
      }
    }
  }
  return forms;
}

Lowering writing_results(const c10::OperatorHandle& op, const Overloads& overloads,
                         Lowering lowering) {
  if (destinations_of(op.schema()).empty()) return lowering;
  return WritingForm(op, overloads, std::move(lowering));
}

}  // namespace markstep::frontend
