"""The pages as a whole: every block has a test, and all that they name exists."""

import json
import re
import subprocess
import tomllib
from collections import Counter
from functools import cache
from typing import Any

import pytest

from pages import FENCE, PAGES, PROGRAMS, RELEASED, TODAY, Edition, blocks, prose
from stage import BINARIES, ROOT

HERE, RECIPES, FORMATS = (f"tests/doors/test_{it}.py" for it in ("manual", "recipes", "formats"))
DOORS, PYTHON = "tests/doors/test_pages.py", "sdk/python/tests/test_docs.py"
AUDIT, SERVE = "sdk/cli/tests/cli/audit.rs", "sdk/cli/tests/cli/serve.rs"
APPROVALS = "sdk/cli/tests/cli/approvals.rs"
SESSIONS = "sdk/cli/tests/cli/sessions.rs"

# For each page and language: how many blocks there are, and the tests that read them.
TESTED = {
    "README": {
        "rust": (3, HERE),
        "sh": (4, HERE, RECIPES),
        "text": (1, "worker-example/tests/demo/readme.rs"),
        "toml": (3, RECIPES, "worker-example/tests/demo/readme.rs", "tests/install"),
    },
    "example": {"sh": (3, HERE, RECIPES)},
    "payables": {"sh": (1, "worker-example/payables/tests/test_payables.py")},
    "adopting": {"rust": (4, HERE), "sh": (2, RECIPES), "toml": (1, RECIPES)},
    "applications": {
        "sh": (1, "tests/doors/test_application.py"),
        "toml": (1, "tests/doors/test_application.py"),
    },
    "approvals": {"sh": (2, SERVE), "text": (1, APPROVALS), "toml": (4, SERVE, APPROVALS)},
    "architecture": {"mermaid": (2, "sdk/core/tests/lifecycle"), "sh": (1, HERE)},
    "auditing": {"sh": (4, AUDIT), "toml": (1, AUDIT)},
    "commands": {"sh": (2, RECIPES)},
    "development": {"sh": (5, HERE)},
    "faults": {"sh": (3, HERE)},
    "formats": {"python": (1, AUDIT), "text": (4, FORMATS)},
    "frameworks": {"python": (15, PYTHON)},
    "hooks": {"json": (2, DOORS), "sh": (1, DOORS), "toml": (2, DOORS)},
    "http": {"sh": (3, DOORS), "toml": (1, DOORS)},
    "injection": {"sh": (1, "tests/injection")},
    "mcp": {"json": (1, DOORS), "sh": (1, DOORS)},
    "notifications": {"json": (1, RECIPES), "toml": (1, "tests/tests/gate/relay.rs")},
    "operations": {"sh": (2, "sdk/cli/tests/fleet/access.rs", RECIPES), "toml": (1, SERVE)},
    "performance": {"sh": (1, HERE)},
    "policies": {"text": (1, RECIPES), "toml": (3, "sdk/gate/tests/policy/docs.rs")},
    "python": {"python": (11, PYTHON), "sh": (2, PYTHON), "toml": (3, PYTHON)},
    "rules": {"text": (1, RECIPES)},
    "sessions": {"text": (1, SESSIONS), "toml": (4, SESSIONS)},
    "stopping": {"python": (1, "tests/doors/test_stopping.py"), "rust": (1, HERE)},
    "telemetry": {"rust": (1, HERE), "sh": (1, "tests/doors/test_telemetry.py")},
    "temporal": {"rust": (2, HERE)},
    "testbed": {"sh": (1, HERE)},
    "testing": {"rust": (3, HERE), "toml": (1, HERE)},
}

# The code that each page quotes. Tests run all of it.
QUOTED = {
    "README": ["worker-example/src/bin/deploy.rs"],
    "adopting": ["tests/tests/e2e/adoption.rs", "worker-example/src/bin/deploy.rs"],
    "stopping": ["worker-example/src/worker.rs"],
    "telemetry": ["worker-example/src/main.rs"],
    "temporal": [f"worker-example/src/{it}.rs" for it in ("agent", "refund", "worker")],
    "testing": ["worker-example/tests/kits.rs"],
}


@pytest.mark.parametrize("page", PAGES)
def test_every_block_has_a_test(page: str) -> None:
    tested = TESTED.get(page, {})
    found = Counter(language for language, _ in FENCE.findall(PAGES[page].read_text()))
    assert found == {language: count for language, (count, *_) in tested.items()}
    assert all((ROOT / test).exists() for _, *tests in tested.values() for test in tests)
    assert ("rust" in found) == (page in QUOTED)


def anchors(page: str) -> set[str]:
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page: str) -> None:
    names = {path: name for name, path in PAGES.items()}
    for link in re.findall(r'(?:\]\(|src=")(?!https://)([^)"]+)', prose(page)):
        file, _, anchor = link.partition("#")
        target = (PAGES[page].parent / file).resolve() if file else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(names[target]), link


def test_the_readme_lists_every_page() -> None:
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose("README"), re.M)
    assert sorted(listed) == sorted(it.name for it in ROOT.glob("docs/*.md"))


def tokens(rust: str) -> str:
    """Code without its comments, and without all that depends on where lines break."""
    return re.sub(r"//.*|\s|,(?=\s*[)}])", "", rust)


@pytest.mark.parametrize("page", QUOTED)
def test_each_rust_snippet_is_quoted_from_code_that_runs(page: str) -> None:
    code = tokens("".join((ROOT / file).read_text() for file in QUOTED[page]))
    for paragraph in "\n".join(blocks(page, "rust")).split("\n\n"):
        assert tokens(paragraph) in code, paragraph


@pytest.mark.parametrize("page", [it for it in RELEASED.files if RELEASED.blocks(it, "rust")])
def test_each_released_rust_snippet_is_quoted_from_code_that_runs(page: str) -> None:
    code = tokens("".join(file.read_text() for file in PROGRAMS.rglob("*.rs")))
    for paragraph in "\n".join(RELEASED.blocks(page, "rust")).split("\n\n"):
        assert tokens(paragraph) in code, paragraph


def test_the_test_kits_dependency_is_the_readmes_with_a_feature_that_exists() -> None:
    kit = tomllib.loads(*blocks("testing", "toml"))["dev-dependencies"]["permitslip"]
    crate = tomllib.loads(blocks("README", "toml")[-1])["dependencies"]["permitslip"]
    assert kit["path"] == crate["path"]
    manifest = ROOT / kit["path"].removeprefix("../permitslip/") / "Cargo.toml"
    assert set(kit["features"]) <= set(tomllib.loads(manifest.read_text())["features"])


def scripted(edition: Edition, page: str) -> list[str]:
    lines = "".join(edition.blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [it.split(" #")[0].strip() for it in lines]


def commands(page: str) -> list[str]:
    """The lines of a page's scripts, and all that it writes as code in a sentence."""
    return scripted(TODAY, page) + re.findall("`([^`]+)`", prose(page))


@cache
def usage(*command: str) -> str:
    return subprocess.check_output([BINARIES / "permitslip", *command, "--help"], text=True)


def subcommands(*command: str) -> list[str]:
    listed = re.search(r"^Commands:\n(.*?)\n\n", usage(*command), re.S | re.M)
    return re.findall(r"^  (\S+)", listed[1], re.M) if listed else []


@pytest.mark.parametrize("page", PAGES)
def test_every_permitslip_command_and_option_exists(page: str) -> None:
    assert_commands_exist(commands(page))


def test_every_released_command_and_option_still_exists() -> None:
    assert_commands_exist([line for page in RELEASED.files for line in scripted(RELEASED, page)])


def assert_commands_exist(lines: list[str]) -> None:
    for line in lines:
        words = re.split(r" \| | -- |\)", line.removeprefix("permitslip "))[0].split()
        if not line.startswith("permitslip ") and (not words[1:] or words[0] not in subcommands()):
            continue
        command: list[str] = []
        while words and subcommands(*command) and re.fullmatch("[a-z][a-z-]*", words[0]):
            assert words[0] in subcommands(*command), line
            command.append(words.pop(0))
        if "\\|" not in "".join(words[:1]):
            for option in re.findall(r"--[a-z-]+", " ".join(words)):
                assert re.search(rf"{option}\s", usage(*command)), line


@cache
def packages() -> list[dict[str, Any]]:
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]


@cache
def sources(target: str) -> str:
    """The text of a test target's modules."""
    targets = (it for package in packages() for it in package["targets"] if "test" in it["kind"])
    [main] = [ROOT / it["src_path"] for it in targets if it["name"] == target]
    files = main.parent.rglob("*.rs") if main.name == "main.rs" else [main]
    return "".join(file.read_text() for file in files)


@pytest.mark.parametrize("page", PAGES)
def test_what_builds_or_measures_names_things_that_exist(page: str) -> None:
    """These commands would run the tests inside the tests, or take many minutes."""
    for line in commands(page):
        if found := re.search(r"cargo test --workspace((?: --test \S+)+)(?: ([a-z_]+))?", line):
            code = "".join(map(sources, found[1].split()[1::2]))
            assert not found[2] or re.search(rf"(mod|fn) \w*{found[2]}", code), line
        elif found := re.match(r"cargo run -p (\S+)", line):
            assert found[1] in [it["default_run"] for it in packages()], line
        elif found := re.match(r"npm ci --prefix (\S+)", line):
            assert (ROOT / found[1] / "package-lock.json").exists(), line
        elif found := re.match(r"fuzz/run (\S+)", line):
            assert (ROOT / f"fuzz/targets/{found[1]}.rs").exists(), line
        elif found := re.match(r"tests/compare (\S+)", line):
            assert f'"{found[1]}"' in (ROOT / "tests/compare").read_text(), line


def test_every_variable_is_read_somewhere() -> None:
    folders = ("approval-ui/src", "sdk", "tests/src", "tests/tests", "worker-example")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.rs")]
    files.append(ROOT / "tests/browser/driver.js")
    read = set(re.findall(r'[".](PERMITSLIP_\w+)', "".join(it.read_text() for it in files)))
    named = re.findall(r"PERMITSLIP_\w+", "".join(it.read_text() for it in PAGES.values()))
    assert set(named) - read == set()
