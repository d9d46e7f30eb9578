"""The public names, what importing them costs, and what a wheel must hold."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value, nn, optim

ROOT = Path(__file__).parents[1]

PROMISED = {
    bp: """Value Tensor no_grad detect_anomaly sigmoid tanh relu softplus gelu softmax log_softmax
        logsumexp squared_error binary_cross_entropy softmax_cross_entropy grad value_and_grad
        jacobian hessian jvp vjp vmap jit primitive fit History save load compare check gradcheck
        check_worksheet explain Report draw Drawing""",
    nn: "Module Linear MLP",
    optim: "SGD Adam AdamW",
    Value: "data grad label backward item exp log tanh relu sigmoid",
    Tensor: "data grad label backward detach item",
    nn.Module: "parameters named_parameters state_dict load_state_dict train eval zero_grad",
}


def fresh_python(program):
    command = [sys.executable, "-W", "error", "-c", program]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("owner", PROMISED, ids=lambda owner: owner.__name__)
def test_the_promised_names_exist(owner):
    assert [name for name in PROMISED[owner].split() if not hasattr(owner, name)] == []


def test_results_have_the_promised_attributes():
    w = Value(2.0, "w")
    loss = w * w
    report = bp.compare(loss, {"w": 4.0})
    results = [
        (report, "ok claims _repr_html_"),
        (report.claims[0], "name line verdict mistake fix"),
        (bp.explain(loss, w), "text latex worksheet"),
        (bp.draw(loss), "svg dot save"),
        (bp.History(), "loss plot"),
        (nn.MLP([2, 1]), "layers"),
        (nn.Linear(2, 1), "weight bias"),
        (optim.SGD([w], 0.1), "lr"),
    ]
    for result, names in results:
        assert [name for name in names.split() if not hasattr(result, name)] == []


def test_a_star_import_and_dir_give_the_public_names():
    namespace = {}
    exec("from tinygrad_bp import *", namespace)
    assert {*PROMISED[bp].split(), *bp._LAZY, "nn", "optim"} <= namespace.keys()
    assert set(dir(bp)) == {*bp.__all__, "__version__"}
    assert not hasattr(bp, "no_such_name")


@pytest.mark.parametrize("module", [bp, nn, optim, bp.errors], ids=lambda module: module.__name__)
def test_the_reference_lists_every_public_name(module):
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(?:\w+\.)*(\w+)", page))
    public = [name for name in dir(module) if name[0] != "_" and callable(getattr(module, name))]
    assert [name for name in public if name not in listed] == []


def test_importing_loads_numpy_and_nothing_else_heavy():
    loaded = fresh_python(
        "import sys, numpy; before = set(sys.modules)\n"
        "import tinygrad_bp; print(*set(sys.modules) - before)"
    ).split()
    packages = {name.partition(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"tinygrad_bp"}
    lazy_parts = {f"tinygrad_bp.{path.partition('.')[0]}" for path in bp._LAZY.values()}
    assert lazy_parts.isdisjoint(loaded)


def test_subpackages_do_not_hide_the_functions_of_the_same_name():
    kinds = fresh_python(
        "import tinygrad_bp.check.report, tinygrad_bp.draw.drawing, tinygrad_bp as bp\n"
        "print(type(bp.check).__name__, type(bp.draw).__name__)"
    )
    assert kinds.split() == ["function", "function"]


def test_every_data_file_is_declared_for_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    patterns = ["*.py", "*.pyc", *project["tool"]["setuptools"]["package-data"]["*"]]
    files = [path for path in (ROOT / "tinygrad_bp").rglob("[!.]*") if path.is_file()]
    assert [path for path in files if not any(map(path.match, patterns))] == []
