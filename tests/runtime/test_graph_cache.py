"""Stored graphs. MindSpore counts its compilations for each process, so these run real commands."""

import shutil
import sys

import pytest

from mindyolo.config import registry
from mindyolo.config.load import load_config
from mindyolo.jobs import build
from mindyolo.runtime.graph_cache import can_cache
from tests.running import ROOT, TINY, mpirun, outcome, run, train_command

pytestmark = pytest.mark.skipif(not can_cache(), reason="needs a newer MindSpore")


@pytest.mark.slow
def test_a_stored_graph_gives_the_same_bytes_and_never_serves_other_settings(shapes, tmp_path):
    def trained(name, *flags):
        short = ["--epochs", 1, "--limit_train_batches", 3, "--run_eval", "--data.cache_dir", tmp_path / "cache"]
        output = run(train_command(shapes, tmp_path / name, *short, "--optimizer.optimizer", "muon", *flags))
        return output.count("from the cache"), outcome(tmp_path / name)

    assert trained("first", "--seed", 5)[0] == 0
    served, plain = trained("plain", "--compile_cache", False)
    assert served == 0 and trained("warm") == (3, plain)
    for path in (tmp_path / "cache" / "graphs").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert trained("damaged") == (0, plain)
    served, other = trained("other", "--loss.box", 0.5)
    assert served == 0 and other != plain


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ranks_give_the_same_bytes_whether_all_or_some_of_their_graphs_are_stored(shapes, tmp_path):
    def trained(name):
        short = ["--epochs", 1, "--limit_train_batches", 3, "--sync_bn", "--data.cache_dir", tmp_path / "cache"]
        output = run([*mpirun(2), *train_command(shapes, tmp_path / name, *short)])
        return output.count("from the cache"), outcome(tmp_path / name)

    served, cold = trained("cold")
    graphs = sorted((tmp_path / "cache" / "graphs").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    assert served == 0 and len(graphs) == 4
    assert trained("warm") == (2, cold)
    graphs[0].unlink()  # one rank's backward pass, whose collectives the other then waits in
    assert trained("mixed")[1] == cold


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_full_temporary_folder_costs_only_the_cache(shapes, tmp_path, small_disk):
    """It has room for the update's graph, but not for the backward pass's."""

    def trained(name, **env):
        flags = ["--epochs", 1, "--limit_train_batches", 1, "--plots", False, "--data.cache_dir", tmp_path / "cache"]
        output = run(train_command(shapes, tmp_path / name, *flags), env=env)
        return output.count("from the cache"), len(list(tmp_path.glob("cache/graphs/*"))), outcome(tmp_path / name)

    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 200_000))
    served, stored, weights = trained("cold", TMPDIR=str(small_disk))
    assert (served, stored) == (0, 1)
    assert trained("roomy") == (1, 2, weights)
    assert trained("warm", TMPDIR=str(small_disk)) == (1, 2, weights)


_HIDDEN = """
import pathlib, sys, types
from mindyolo.engine.graph import Graph
from mindyolo.runtime.compile import Compiler
from mindyolo.runtime.ms import Parameter, Tensor, ms, nn
from mindyolo.runtime.graph_cache import GraphCache
ms.set_device("CPU")
weight = Parameter(Tensor([3.0]), name="weight")
class Hidden(nn.Cell):
    def construct(self, x):
        return x * weight
Graph("it", Hidden(), Compiler(cache=GraphCache(pathlib.Path(sys.argv[1]), "")), lambda *_: None)(Tensor([2.0]))
"""


@pytest.mark.slow
def test_a_graph_with_a_parameter_that_could_not_be_found_again_is_not_stored(tmp_path):
    (tmp_path / "hidden.py").write_text(_HIDDEN)
    (tmp_path / "held.py").write_text(
        _HIDDEN.replace("Graph(", "cell = Hidden(); cell.held = [(weight,)]\nGraph(").replace(", Hidden(),", ", cell,")
    )
    for name, count in (("hidden", 0), ("held", 1)):
        run([sys.executable, tmp_path / f"{name}.py", tmp_path / name], cwd=ROOT)
        assert len(list(tmp_path.glob(f"{name}/*.graph"))) == count


def test_registered_code_turns_the_cache_off(monkeypatch, caplog):
    config = load_config(TINY, {"compile_cache": True})
    monkeypatch.setattr(registry, "LAYERS", {})
    monkeypatch.setattr(registry, "LOSSES", {})
    assert build._graph_cache(config, ()) is not None
    registry.LAYERS["Own"] = object
    assert build._graph_cache(config, ()) is None and "may change unseen" in caplog.text
