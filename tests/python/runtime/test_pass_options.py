"""MARKSTEP_SKIP and MARKSTEP_DUMP. `pjrt/test_on_plugin.py` runs these on a plugin too."""

import pytest
import torch

import torch_xla

RELEASED_PASSES = "simplify,fold,pair,recompute,layout,join,fuse,schedule,memory"


def dump_of_two_permutes(capfd, length):
    x = torch.ones(length, 2, 3).to("xla")
    torch_xla.sync(wait=True)
    capfd.readouterr()
    assert x.permute(1, 2, 0).clone().permute(2, 0, 1).contiguous().exp().cpu().shape == x.shape
    return capfd.readouterr().err


def test_a_skipped_pass_changes_nothing(monkeypatch, capfd):
    monkeypatch.setenv("MARKSTEP_DUMP", "simplify")
    dump = dump_of_two_permutes(capfd, 41)
    assert "== after simplify" in dump
    monkeypatch.setenv("MARKSTEP_SKIP", "simplify")
    assert dump_of_two_permutes(capfd, 41).count("permute") > dump.count("permute")


def test_every_pass_can_be_named_on_any_back_end(monkeypatch):
    monkeypatch.setenv("MARKSTEP_SKIP", f"legalise,{RELEASED_PASSES}")
    x = torch.randn(3, 43)
    torch.testing.assert_close(x.to("xla").softmax(1).cpu(), x.softmax(1))


def test_an_unknown_pass_is_refused(monkeypatch):
    monkeypatch.setenv("MARKSTEP_SKIP", "fusion")
    with pytest.raises(ValueError, match="'fusion', which is no pass"):
        torch.ones(47).to("xla").exp().cpu()
