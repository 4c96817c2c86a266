"""Runs the manual's commands and examples as they are written, in a folder where their names mean small things."""

import os
import re
import shlex
import shutil
import sys

import cv2
import pytest

from mindyolo.cli import main
from mindyolo.config.multi_model import load_job
from mindyolo.data.video import video_writer
from tests.running import ROOT, TINY, mpirun, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a server or an install, which the file beside each has. Scripts are run by their readers.
ELSEWHERE = {
    "pip install": ("scripts/setup.sh", 'pip" install'),
    "obs://": ("tests/cloud/test_jobs.py", "train_url"),
    "--weight coco": ("tests/jobs/test_fetching.py", "coco"),
}


def commands(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return [shlex.split(line, comments=True) for line in re.findall(r"^    (\S.*)", text, re.MULTILINE)]


@pytest.fixture
def workshop(shapes, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for recipe in ("yolov5s.yaml", "yolov5n.yaml", "yolov8n"):  # a file on the disk wins over a shipped recipe
        small = "ms_jit: false\nepochs: 1\nlimit_train_batches: 1\n"
        (tmp_path / recipe).write_text(f"__BASE__: [{TINY}]\n{small}data: {{path: {shapes}}}\n")
    for name in ("path/to/dataset", "bccd"):
        shutil.copytree(shapes, name)
    shutil.copytree(shapes / "images" / "test", "photos")
    shutil.copy("photos/shapes-0000.png", "aerial.png")
    with video_writer(tmp_path / "clip.mp4", 10, 64, 64) as write:
        write(cv2.imread("aerial.png"))
    return lambda name: shutil.copytree(trained.folder, f"runs/{name}", dirs_exist_ok=True)


def follow(words, stand_in):
    for name in re.findall(r"runs/(\w+)", " ".join(words)):
        if not os.path.exists(f"runs/{name}"):
            stand_in(name)
    launcher, words = (words[:3], words[3:]) if words[0] == "mpirun" else ([], words)
    arguments = words[1:] if words[0] == "mindyolo" else [words[1].removesuffix(".py"), *words[2:]]
    arguments += ["--epochs", "1", "--img_size", "64"] * ("--epochs" in arguments)
    if launcher:
        run([*mpirun(2), sys.executable, "-m", "mindyolo", *arguments], env={"PYTHONPATH": str(ROOT)})
    else:
        assert main(arguments) == 0, words


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands(page, workshop):
    for words in commands(page):
        line = " ".join(words)
        if elsewhere := next((place for mark, place in ELSEWHERE.items() if mark in line), None):
            assert elsewhere[1] in (ROOT / elsewhere[0]).read_text()
        elif script := re.search(r"(scripts|benchmarks)[/.](\w+)", line):
            (path,) = (ROOT / script[1]).glob(f"{script[2]}.[ps][yh]")
            assert all(flag in path.read_text() for flag in re.findall(r"--\w+", line))
        else:
            follow(words, workshop)


@pytest.mark.slow
def test_the_python_examples(workshop, capsys):
    for page in ("python.md", "hooks.md"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
            exec(code.replace("epochs=30", "epochs=1"), {})
    assert capsys.readouterr().out.count("Finished") == 2


def test_the_example_of_members(tmp_path):
    (tmp_path / "a.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/members.md").read_text(), re.DOTALL)[1]
    )
    recipes = [config.recipe_name for config in load_job([tmp_path / "a.yaml"]).members.values()]
    assert recipes == ["yolov5n", "yolov5n", "yolov8n", "yolov5n"]


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles], page.name
