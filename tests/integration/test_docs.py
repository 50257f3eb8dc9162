"""The manual's examples run, its links resolve, and it documents every setting."""

import re
import shlex
import shutil
from contextlib import chdir

import mlflow
import pytest
from ruamel.yaml import YAML

from heldout.config.keys import flatten_keys, list_setting_keys
from in_process import run_dvc
from support import QUICK_AUTO_OVERRIDES, ROOT, make_settings, replace_in_file, run_command

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"(<!-- not run[^\n]*-->\n)?```(sh|python)\n(.*?)```", re.DOTALL)
QUICK_CONFIG_EDITS = {
    "kfold:\n  folds: 10": "kfold:\n  folds: 4",
    "inner:\n  folds: 5": "inner:\n  folds: 2",
    "trees: 300": "trees: 20",
}
QUICK_CONFIG_EDITS |= {"trees: null": "trees: 60", "steps: 40": "steps: 8", "epochs: 1000": "epochs: 20"}


def extract_examples(page):
    return [(language, code) for skipped, language, code in CODE_BLOCK_PATTERN.findall(page.read_text()) if not skipped]


@pytest.fixture(scope="module")
def example_project(tmp_path_factory, cli, copy_empty_store):
    """Return the example project after `dvc repro`, with fewer rows and splits, and smaller models."""
    directory = tmp_path_factory.mktemp("docs")
    cli(directory, "init", "example")
    copy_empty_store(directory / "example")
    data_path = directory / "example" / "data" / "auto-mpg.csv"
    data_path.write_text("".join(data_path.read_text().splitlines(keepends=True)[::2]))
    replace_in_file(directory / "example" / "params.yaml", "runs: null", "runs: 20")
    for old, new in QUICK_CONFIG_EDITS.items():
        replace_in_file(directory / "example" / "conf" / "config.yaml", old, new)
    for recipe, old, new in (("bayes", "epochs: 100", "epochs: 20"), ("custom", "epochs: 500", "epochs: 5")):
        replace_in_file(directory / "example" / "conf" / "recipe" / f"{recipe}.yaml", old, new)
    run_dvc(directory / "example", "repro")
    return directory / "example"


@pytest.mark.parametrize("page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name)
def test_page_examples_run_in_order(page, example_project, cli, tmp_path, request):
    if page.stem not in ("studies", "spectra", "two-classes", "surrogate"):  # these cover every figure type
        request.getfixturevalue("blank_figures")
    directory, namespace = shutil.copytree(example_project, tmp_path / "example"), {}
    for language, code in extract_examples(page):
        if language == "python":
            with chdir(directory):
                exec(code, namespace)
            mlflow.set_tracking_uri(None)
            continue
        for program, *arguments in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
            if program == "cd":
                directory /= arguments[0]
            elif program == "heldout":
                assert cli(
                    directory,
                    *arguments,
                    *(QUICK_AUTO_OVERRIDES if re.search("recipe=.*auto", " ".join(arguments)) else []),
                )
            elif program == "dvc":
                run_dvc(directory, *arguments)
            else:
                run_command(directory, program, *arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    sections = "|".join({key.partition(".")[0] for key in list_setting_keys() if "." in key})
    mentioned_keys = set(re.findall(rf"`((?:{sections})\.\w+)(?<!\.safetensors)[`=]", text))
    assert mentioned_keys <= set(list_setting_keys())


def test_every_setting_is_documented_with_its_default():
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| `(.*?)` \| \S.*\|$", (ROOT / "docs" / "settings.md").read_text())
    defaults = flatten_keys(make_settings().model_dump(mode="json")) | {"data.target": "mpg"}
    assert {key: YAML(typ="safe").load(default) for key, default in rows} == defaults


def test_every_recipe_is_documented():
    text = (ROOT / "docs" / "recipes.md").read_text()
    assert [path.stem for path in (ROOT / "conf" / "recipe").glob("*.yaml") if f"| `{path.stem}` |" not in text] == []
