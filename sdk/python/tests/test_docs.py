"""Every example in the Python pages, as it is printed. Only `model` comes from here."""

import ast
import asyncio
import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pages import TODAY, Edition, editions
from stage import BINARIES, PACKAGE, PATIENCE, ROOT, Stage

LARGE = '{"cents": 9000}'


class Reader:
    """Types examples into one interpreter."""

    def __init__(
        self, edition: Edition, stage: Stage, runner: asyncio.Runner, module: ModuleType
    ) -> None:
        self.stage, self.runner, self.names = stage, runner, vars(module)
        self.python = edition.sections("python", "python")
        self.frameworks = edition.sections("frameworks", "python")

    def runs(self, *examples: str, **given: Any) -> None:
        self.names.update(given)
        for code in examples:
            ran = eval(compile(code, "docs", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), self.names)
            if inspect.iscoroutine(ran):
                self.runner.run(ran)


@pytest.fixture
def reader(edition: Edition, stage: Stage, monkeypatch: pytest.MonkeyPatch) -> Iterator[Reader]:
    [policy] = edition.sections("python", "toml")["Gate a function"]
    stage.revise(stage.policy.read_text(), policy)
    monkeypatch.chdir(stage.folder)
    monkeypatch.setitem(sys.modules, "examples", ModuleType("examples"))
    with asyncio.Runner() as runner:
        yield Reader(edition, stage, runner, sys.modules["examples"])


def printed(code: str) -> list[str]:
    """What an example's comments say that it prints."""
    return re.findall(r"print\(.*\)  # (.*)", code)


def test_no_example_is_left_out() -> None:
    assert list(TODAY.sections("python", "python")) == [
        "Gate a function",
        "Your own agent loop",
        "Facts and failures",
        "Permits",
        "Sessions and delegation",
        "Approvals in your application",
        "Testing",
        "Temporal",
        "Existing activities",
        "Replay",
    ]
    assert list(TODAY.sections("frameworks", "python")) == [
        "",
        *MODELS,
        "CrewAI",
        "OpenAI Agents on Temporal",
    ]
    assert list(TODAY.sections("python", "sh")) == ["Install", "Gate a function"]
    assert TODAY.sections("frameworks", "sh") == {}


@editions("python")
def test_the_package_installs_outside_the_checkout_and_gates_a_function(
    edition: Edition, tmp_path: Path
) -> None:
    """pip builds the wheel with maturin. Only its call of the compiler is answered with the module
    of the workspace's build, which it would otherwise compile again with other features."""
    cargo = shutil.which("cargo")
    build = ["build", "--quiet", "--workspace", "--lib", "--bins", "--test", "python"]
    said = subprocess.check_output([cargo, *build, "--message-format=json"], cwd=ROOT, text=True)
    [module] = [it for it in said.splitlines() if "libpermitslip_native" in it]
    (tmp_path / "built").write_text(module)
    shim = tmp_path / "cargo"
    shim.write_text(
        f'#!/bin/sh\n[ $1 = rustc ] && exec cat "{tmp_path}/built"\nexec "{cargo}" "$@"'
    )
    shim.chmod(0o755)

    home, project = tmp_path / "environment", tmp_path / "project"
    venv.create(home, symlinks=True, with_pip=True)
    project.mkdir()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PATH"] = os.pathsep.join([str(home / "bin"), str(BINARIES), env["PATH"]])
    env |= {"CARGO": str(shim), "MATURIN_PEP517_ARGS": "--compression-method stored"}
    env["XDG_DATA_HOME"] = str(tmp_path)

    def shell(script: str, folder: Path) -> str:
        return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=env, text=True)

    [install], [start] = edition.sections("python", "sh").values()
    shell(install, ROOT)
    [package] = home.glob("lib/*/site-packages/permitslip")
    [wheel] = package.parent.glob("permitslip-*.dist-info/WHEEL")
    assert "cp311-abi3" in wheel.read_text()
    assert {"py.typed", "_native.pyi", "temporal"} < {it.name for it in package.iterdir()}
    assert not (package / "_native.abi3.so").is_symlink()

    [policy] = edition.sections("python", "toml")["Gate a function"]
    [program] = edition.sections("python", "python")["Gate a function"]
    (project / "permitslip.toml").write_text(policy)
    (project / "shop.py").write_text(program)
    assert shell(start, project).splitlines()[-2:] == printed(program)


def test_each_extra_starts_at_the_version_that_is_tested() -> None:
    extras = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    tested = (ROOT / "tests/requirements.txt").read_text().replace("[openai-agents]", "")
    for [floor] in extras["optional-dependencies"].values():
        assert floor.replace("[openai-agents]", "").replace(">=", "==") in tested


@editions("python")
def test_the_examples_without_temporal(reader: Reader, capsys: pytest.CaptureFixture[str]) -> None:
    (ask, again), examples = reader.python["Your own agent loop"], reader.python["Gate a function"]
    reader.runs(*examples, ask)
    reader.stage.approve()
    later = [again, *reader.python["Facts and failures"], *reader.python["Permits"]]
    reader.runs(*later)
    assert capsys.readouterr().out.splitlines() == printed("".join([*examples, ask, *later]))


def test_the_example_of_a_session(
    stage: Stage, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    [policy] = TODAY.sections("python", "toml")["Sessions and delegation"]
    [program] = TODAY.sections("python", "python")["Sessions and delegation"]
    stage.revise(stage.policy.read_text(), policy)
    monkeypatch.chdir(stage.folder)
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == printed(program)


def test_the_example_of_an_application(
    stage: Stage, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    [policy] = TODAY.sections("python", "toml")["Approvals in your application"]
    [program] = TODAY.sections("python", "python")["Approvals in your application"]
    [command] = re.findall("`permitslip (api-key add .*?)`", (ROOT / "docs/python.md").read_text())
    stage.revise(stage.policy.read_text(), policy)
    monkeypatch.chdir(stage.folder)
    exec(program, {"key": stage.cli(*command.split())["secret"]})
    assert capsys.readouterr().out.splitlines() == printed(program)


@pytest.mark.parametrize("edition", [TODAY], ids=["today"])
def test_the_example_of_a_test(reader: Reader) -> None:
    for title, file in [("Gate a function", "shop.py"), ("Testing", "test_shop.py")]:
        (reader.stage.folder / file).write_text(*reader.python[title])
    env = os.environ | {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    said = subprocess.check_output([sys.executable, "-m", "pytest"], env=env, text=True)
    assert "1 passed" in said


def adk() -> Any:
    from drivers.adk import Scripted

    return Scripted()


def semantic_kernel() -> Any:
    from drivers.semantic_kernel import Scripted

    return Scripted()


def pydantic_ai() -> Any:
    from pydantic_ai.models.function import FunctionModel

    from drivers.pydantic_ai import scripted

    return FunctionModel(scripted)


def langchain() -> Any:
    from drivers.langchain import Scripted

    return Scripted()


MODELS = {
    "Google ADK": adk,
    "Semantic Kernel": semantic_kernel,
    "pydantic-ai": pydantic_ai,
    "LangChain and LangGraph": langchain,
}


@pytest.mark.parametrize("title", MODELS)
@editions("python", "frameworks")
def test_a_framework_pauses_and_resumes(
    reader: Reader, title: str, capsys: pytest.CaptureFixture[str]
) -> None:
    if title == "Semantic Kernel":
        reader.stage.revise(
            '["refund"]\n\n[tools.refund]', '["shop-refund"]\n\n[tools.shop-refund]'
        )
    add, ask, resume = reader.frameworks[title]
    reader.runs(*reader.frameworks[""], add, ask, model=MODELS[title](), prompt=LARGE)
    assert reader.names["request"] == reader.stage.request()
    reader.stage.approve()
    reader.runs(resume)
    assert "paid 9000" in capsys.readouterr().out


@editions("python", "frameworks")
def test_crewai(reader: Reader, capsys: pytest.CaptureFixture[str]) -> None:
    from drivers.crewai import Scripted

    model = Scripted(model="scripted", args={"cents": 200_000})
    try:
        reader.runs(*reader.frameworks[""], *reader.frameworks["CrewAI"], model=model, prompt=LARGE)
    finally:
        reader.names["guard"].remove()
    assert "Refused, so nothing was done" in capsys.readouterr().out


def run_program(reader: Reader, code: str) -> list[str]:
    """Runs a worker's program from a file, as the sandbox needs, and approves what it asks for."""
    import cluster

    (reader.stage.folder / "worker.py").write_text(code)
    env = os.environ | {"TEMPORAL_ADDRESS": cluster.address(), "XDG_CONFIG_HOME": os.getcwd()}
    command = [sys.executable, "worker.py"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as program:
        try:
            reader.stage.approve()
            said = program.communicate(timeout=PATIENCE)[0]
        finally:
            program.kill()
    assert program.returncode == 0
    return said.splitlines()


@editions("python")
def test_the_temporal_worker_and_its_replay(reader: Reader) -> None:
    [program], [replay] = reader.python["Temporal"], reader.python["Replay"]
    assert run_program(reader, program) == printed(program)
    (reader.stage.folder / "replay.py").write_text(replay)
    subprocess.run([sys.executable, "replay.py"], check=True, timeout=PATIENCE)


@editions("python")
def test_the_existing_activity(reader: Reader) -> None:
    [program] = reader.python["Existing activities"]
    assert run_program(reader, program) == printed(program)


@editions("python", "frameworks")
def test_the_openai_agent(reader: Reader) -> None:
    [program] = reader.frameworks["OpenAI Agents on Temporal"]
    scripted = "__import__('drivers.openai_agents').openai_agents.scripted()"
    assert "OpenAIAgentsPlugin()" in program
    program = program.replace("OpenAIAgentsPlugin()", scripted)
    program = re.sub(r'"Refund .*?"', repr(LARGE), program)
    assert run_program(reader, program) == ['"paid 9000"']
