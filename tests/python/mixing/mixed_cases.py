"""Lines of CPU scripts, in which `dev` marks the tensors that `markstep run` would have moved.

Each case returns what it computed. With `dev` doing nothing, it gives eager's answer.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def parameter(dev, *shape):
    return dev(torch.randn(shape)).requires_grad_()


def gradients(result, *leaves):
    (result.float() * torch.linspace(-1, 2, result.numel()).view(result.shape)).sum().backward()
    assert all(each.grad.device == each.device for each in leaves)
    return result, [each.grad for each in leaves]


def case_layers_take_host_inputs(dev):
    layers = [
        (nn.Linear(5, 3), (4, 5)),
        (nn.Conv2d(2, 3, 3), (2, 2, 5, 5)),
        (nn.ConvTranspose1d(2, 3, 2), (2, 2, 5)),
        (nn.BatchNorm1d(5), (4, 5)),
        (nn.LayerNorm(5), (4, 5)),
        (nn.GroupNorm(2, 4), (2, 4, 3)),
        (nn.RMSNorm(5), (4, 5)),
        (nn.PReLU(), (4, 5)),
        (nn.GRUCell(5, 3), (4, 5)),
        (nn.TransformerEncoderLayer(4, 2, 8, dropout=0), (3, 2, 4)),
    ]
    results = []
    for layer, shape in layers:
        x = leaf(*shape)
        results.append(gradients(dev(layer)(x), x, *layer.parameters()))
        with torch.inference_mode():
            results.append(layer.eval()(x))
    return results


def case_packed_sequences(dev):
    x, state, lstm = leaf(4, 3, 5), leaf(1, 3, 2), dev(nn.LSTM(5, 2))
    results = []
    for steps, lengths in ((x, torch.tensor([2, 4, 1])), (dev(x), dev(torch.tensor([4, 1, 3])))):
        packed = rnn.pack_padded_sequence(steps, lengths, enforce_sorted=False)
        padded, _ = rnn.pad_packed_sequence(lstm(packed, (state, state))[0])
        results.append(gradients(padded, x, state, *lstm.parameters()))
    return results


def case_arguments_that_stay_on_the_host(dev):
    scores, lengths = parameter(dev, 6, 2, 4), dev(torch.tensor([6, 5]))
    loss = F.ctc_loss(scores.log_softmax(2), torch.tensor([[1, 2], [3, 1]]), lengths, lengths - 4)
    return gradients(loss, scores), scores.tensor_split(dev(torch.tensor([1, 4])))


def case_attention_with_an_expanded_mask(dev):
    query, key = parameter(dev, 2, 2, 3, 4), leaf(2, 2, 3, 4)
    mask = torch.ones(3, 3, dtype=torch.bool).tril().expand(2, 2, 3, 3)
    return gradients(F.scaled_dot_product_attention(query, key, key, mask), query, key)


def case_lists_and_indices(dev):
    w, x, rows = parameter(dev, 3, 2), leaf(3, 2), torch.tensor([2, 0])
    parts = [x, w[rows], x[dev(rows)], w[x[:, 0] > 0], x[w[:, 0] > 0], torch.tensor([])]
    return gradients(torch.cat(parts), w, x), torch.einsum("ij,kj", x, w), torch.equal(x, dev(x))


def case_numbers_promote_as_in_eager(dev):
    half, number = dev(torch.randn(3).bfloat16()), torch.tensor(2.0, dtype=torch.float64)
    w, scale = parameter(dev, 3), leaf()
    return (
        half * number,
        torch.arange(3, dtype=torch.int32) + dev(torch.tensor(2)),
        torch.where(torch.tensor([True, False, True]), half, 1.5),
        torch.stack([number, w.sum()]),
        gradients(F.mse_loss((scale * w).sum(), scale), w, scale),
    )


def case_sums_into_host_tensors(dev):
    w, total, rows = parameter(dev, 3), torch.zeros(()), torch.zeros(4, 3)
    same = total
    total += w.sum()
    rows[1] = w * 2
    rows[2:].mul_(w).add_(w)
    rows[dev(torch.tensor([0]))] = w.exp()
    assert total is same
    assert (total.is_cpu, rows.is_cpu) == (True, True)
    return gradients(rows * total, w)


def case_writes_reach_numpy(dev):
    array, w = np.ones((2, 3), np.float32), dev(torch.randn(3))
    average = torch.from_numpy(array)
    average[0].mul_(0.9).add_(w, alpha=0.1)
    torch.mul(w, w, out=average[1])
    grown = torch.empty(0)
    assert torch.sin(w, out=grown) is grown
    return torch.tensor(array), grown


def case_writes_on_both_sides(dev):
    w, host, device = dev(torch.randn(2, 3)), torch.ones(2, 3), dev(torch.ones(2, 3))
    torch._foreach_lerp_([host, device], [w, host.clone()], 0.25)
    values, indices = dev(torch.empty(0)), torch.empty(0, dtype=torch.long)
    assert torch.max(w, 1, out=(values, indices))[1] is indices
    mean, variance = torch.zeros(3), torch.ones(3)
    F.batch_norm(w, mean, variance, training=True)
    return host, device, values, indices, mean, variance, mean._version


def case_later_changes_do_not_count(dev):
    array, number, w = np.ones(3, np.float32), torch.tensor(2.0), dev(torch.randn(3))
    x = torch.from_numpy(array)
    first = w * x * number
    array += 1
    number += 1
    return first, w * x * number


def case_views_stay_views(dev):
    x, w = torch.zeros(2, 3), dev(torch.randn(3, 2))
    x.view_as(w).add_(1)
    x.type_as(w).add_(1)
    torch.broadcast_tensors(x, w.t())[0].add_(1)
    other = dev(torch.empty(0)).set_(x)
    other.add_(w.t())
    return x, other, w.type_as(x.double()), w.new_ones(2) + x[:, 0]


def case_older_ways_of_aliasing(dev):
    x, w = torch.zeros(3), dev(torch.randn(3))
    for alias in (torch.FloatTensor(w), x.new(w), torch.empty(0).set_(w.untyped_storage())):
        alias.mul_(2)
    for alias in (w.new(x), w.new_empty(0).set_(x.untyped_storage(), 1, (2,))):
        alias.add_(w[0])
    kinds = (torch.FloatTensor, torch.LongTensor, torch.sparse.FloatTensor)
    return x, w, torch.LongTensor([1, 2]), [isinstance(w, kind) for kind in kinds]


def case_sparse_operands(dev):
    adjacency, w = torch.randn(4, 4).relu(), parameter(dev, 4, 3)
    table = nn.Embedding(5, 3, sparse=True)
    looked_up = table(dev(torch.tensor([1, 3, 1, 0])))
    product = torch.spmm(adjacency.to_sparse(), w) + adjacency.to_sparse_csr() @ w
    values = torch.sparse_coo_tensor([[0, 2], [1, 1]], w[0, :2], (4, 3)).to_dense()
    result = gradients(product * looked_up + values + w.to_sparse().to_dense(), w)
    with torch.inference_mode():
        summed = dev(torch.ones(5, 3)).add_(table.weight.grad)
        return result, summed, torch.mm(adjacency.to_sparse(), w)


def case_second_derivatives_and_checkpoints(dev):
    x, layer = leaf(4, 3), dev(nn.Linear(3, 2))
    (slope,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
    again = [checkpoint(layer, x, use_reentrant=flag) for flag in (False, True)]
    return gradients(torch.cat([slope, *again], 1), x, *layer.parameters())


def case_function_transforms(dev):
    x, w = torch.randn(4, 3), dev(torch.randn(3))

    def loss(w, row):
        return (w * row).sin().sum()

    return (
        torch.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(w, x),
        torch.func.jvp(loss, (w, x[0]), (w, x[1])),
        torch.func.hessian(loss, 1)(w, x[0]),
    )


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor, w):
        context.save_for_backward(x, w)
        context.factor = factor
        return x * w * factor

    @staticmethod
    def backward(context, gradient):
        x, w = context.saved_tensors
        gradient = gradient * context.factor
        return gradient * w, None, torch.tensor((gradient * x).tolist())


def case_gradients_that_the_script_hands_over(dev):
    x, w, layer = leaf(3), parameter(dev, 3), dev(nn.Linear(3, 3))
    x.register_hook(lambda gradient: gradient * w.detach())
    w.register_hook(lambda gradient: torch.tensor(gradient.tolist()) * 2)
    layer.register_full_backward_hook(lambda *_: (torch.arange(3.0),))
    (Product.apply(x, 3, w) + layer(w)).backward(torch.randn(3))
    return x.grad, w.grad, layer.weight.grad


def case_assigned_gradients_and_data(dev):
    layer, flat, x = dev(nn.Linear(3, 2)), torch.zeros(8), torch.randn(4, 3)
    optimizer = torch.optim.Adam(layer.parameters(), foreach=True)
    layer.weight.grad = flat[:6].view(2, 3)
    for _ in range(2):
        layer(x).square().sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1)
        optimizer.step()
        layer.bias.data = flat[6:]
    return flat, layer.weight, layer.bias


def case_distributions(dev):
    mean = parameter(dev, 3)
    normal = torch.distributions.Normal(mean, torch.ones(3))
    chosen = torch.distributions.Categorical(logits=mean).log_prob(torch.tensor(1))
    divergence = torch.distributions.kl_divergence(normal, torch.distributions.Normal(0, 1))
    listed = torch.tensor([mean[0].detach(), mean[1].detach()])
    return gradients(normal.log_prob(torch.randn(3)) + chosen + divergence, mean), listed


def case_errors_are_eagers(dev):
    w, errors = parameter(dev, 3), []
    for line in (
        lambda: leaf(3).add_(w),
        lambda: torch.zeros(2) + w,
        lambda: torch.zeros(3, dtype=torch.long).add_(w),
        lambda: torch.zeros(1).expand(3).add_(w),
        lambda: F.cross_entropy(w[None], torch.tensor([3])),
        lambda: setattr(w, "grad", torch.zeros(4)),
    ):
        try:
            line()
        except (RuntimeError, IndexError) as error:
            errors.append(type(error).__name__)
    assert len(errors) == 6
    return errors


class InFloat32(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(context, x):
        return x @ x.t()


def case_autocast_gives_the_hosts_dtypes(dev):
    x, layer = torch.randn(4, 4), dev(nn.Linear(4, 4))
    layers = [dev(each) for each in (nn.BatchNorm1d(4), nn.LayerNorm(4), nn.GRU(4, 2))]
    results = []
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            y = layer(x)
            results += [y, y.softmax(0), y @ x, F.mse_loss(y, x), y.prod(), InFloat32.apply(y)]
            results += [torch.cat([y, x]), torch.stack([y, y]), *(each(y)[0] for each in layers)]
            for side in ("cpu", y.device.type):
                with torch.autocast(side, enabled=False):
                    results += [layer(x), x @ x]
    return [each.dtype for each in (*results, layer(x))]


def case_autocast_in_torchscript(dev):
    source = "def f(x, w):\n    return x @ w, (x @ w).prod()\n"
    x, w = torch.randn(2, 2), dev(torch.randn(2, 2))
    with torch.autocast("cpu"):
        return [each.dtype for each in torch._C.CompilationUnit(source).f(x, w)]


def case_autocast_in_training(dev):
    x, layer, scaler = leaf(4, 4), dev(nn.Linear(4, 4)), torch.amp.GradScaler("cpu", 4.0)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for factor in (1, torch.inf):
        with torch.autocast("cpu"):
            # Both uses share one cast of the weights.
            assert len({layer(x).grad_fn.next_functions[0][0] for _ in range(2)}) == 1
            y = checkpoint(layer, x, use_reentrant=False)
        scaler.scale(y.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return y, layer.weight.bfloat16(), scaler.get_scale()
