"""What a process makes of a launcher's variables, and where it listens. Nothing here connects."""

import os

import pytest
import torch

import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from markstep._distributed import network

TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": 4, "WORLD_SIZE": 8, "RANK": 6}


@pytest.fixture
def set_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    os.environ.pop("LOCAL_RANK", None)
    return lambda variables: os.environ.update({k: str(v) for k, v in variables.items()})


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (TORCHRUN | {"LOCAL_RANK": 2}, (8, 6, 2)),
        # These two are `--virtual-local-rank`, with a log folder and without.
        (TORCHRUN | {"LOCAL_RANK": 0, "TORCHELASTIC_ERROR_FILE": "/a/1/error.json"}, (8, 6, 1)),
        (TORCHRUN | {"LOCAL_RANK": 0, "GROUP_WORLD_SIZE": 2}, (8, 6, 2)),
        ({"WORLD_SIZE": 3, "RANK": 2, "MASTER_ADDR": "127.0.0.1"}, (3, 2, 2)),
        ({"WORLD_SIZE": 3, "RANK": 2, "MASTER_ADDR": "node0"}, (3, 2, 0)),
        ({"WORLD_SIZE": 1, "RANK": 0}, (1, 0, 0)),
        ({"WORLD_SIZE": "many", "RANK": -1}, (1, 0, 0)),
    ],
)
def test_place_of_a_process(set_variables, variables, place):
    set_variables(variables)
    assert (xr.world_size(), xr.global_ordinal(), xr.local_ordinal()) == place


@pytest.mark.parametrize("name", ["XRT_SHARD_WORLD_SIZE", "WORLD_SIZE"])
def test_shards_that_nothing_reduces_over_are_refused(set_variables, name):
    weight = torch.zeros(1, device="xla", requires_grad=True)
    weight.sum().backward()
    set_variables({name: 2})
    for call in (
        lambda: xm.optimizer_step(torch.optim.SGD([weight], 1.0)),
        lambda: xm.all_reduce("sum", weight),
        lambda: xm.mesh_reduce("loss", 1, sum),
    ):
        with pytest.raises(RuntimeError, match=f"^{name} .*torchrun"):
            call()
    assert weight.item() == 0


@pytest.fixture
def first_host(monkeypatch):
    """A host at 192.0.2.1 that, as Debian does, knows its own name as 127.0.1.1."""
    names = {"own": "127.0.1.1", "own.example": "192.0.2.1", "other": "192.0.2.2"}
    monkeypatch.setattr(network, "resolve", names.get)
    monkeypatch.setattr(network, "source_address", lambda target: "192.0.2.1")
    monkeypatch.setattr(network, "_outward_address", lambda: "192.0.2.1")


@pytest.mark.usefixtures("first_host")
@pytest.mark.parametrize(
    ("master", "is_one_host", "address"),
    [
        ("own", True, "127.0.1.1"),
        ("own.example", True, "127.0.0.1"),
        ("own", False, "192.0.2.1"),
        ("own.example", False, "192.0.2.1"),
    ],
)
def test_store_listens_where_the_job_needs_it(master, is_one_host, address):
    assert network.store_address(master, is_one_host) == address
    assert network.address_to_call(master, is_one_host) in (address, "own.example")


@pytest.mark.usefixtures("first_host")
@pytest.mark.parametrize(
    ("sources", "address"),
    [
        (["127.0.0.1", "127.0.0.1", "192.0.2.2"], "192.0.2.1"),
        (["192.0.2.1", "192.0.2.2"], "192.0.2.1"),
        (["127.0.0.1", "127.0.0.1"], "127.0.0.1"),
        (["192.0.2.1", "192.0.2.1"], "127.0.0.1"),
    ],
)
def test_gloo_listens_where_the_other_ranks_can_reach_it(sources, address):
    assert network.gloo_address(sources, 0) == address
