import json
import sys

import pytest

from tests.running import EAGER, ROOT, mpirun, run, train

pytestmark = pytest.mark.slow


def scores(launch, folder, *flags):
    run(
        [*launch, sys.executable, ROOT / "eval.py", *flags, "--plots", False, "--json", folder / "scores.json"],
        cwd=folder,
    )
    return json.loads((folder / "scores.json").read_text())


def test_upstreams_weights_get_upstreams_score_on_any_number_of_ranks(shared, tmp_path):
    flags = ["--weight", shared / "reference/yolov5n-bccd-ema.ckpt", "--data", shared / "data/bccd", "--img_size", 320]
    alone = scores([], tmp_path, *flags, "--per_batch_size", 8)
    assert (alone["map"], alone["map50"]) == pytest.approx((0.350, 0.662), abs=0.01)
    assert (alone["images"], list(alone["classes"])) == (87, ["Platelets", "RBC", "WBC"])
    for ranks in (2, 3):
        assert scores(mpirun(ranks), tmp_path, *flags, "--per_batch_size", 8) == alone


@pytest.mark.exhaustive
def test_more_ranks_than_images(shapes, tmp_path):
    (tmp_path / "two.txt").write_text("".join(f"{path}\n" for path in sorted(shapes.glob("images/val/*"))[:2]))
    result = train(shapes, tmp_path / "a", epochs=1, run_eval=True, **{"data.val_set": str(tmp_path / "two.txt")})
    found = scores(mpirun(3), tmp_path, "--weight", result.weights, *EAGER)
    assert (found["images"], found["classes"]) == (2, result.scores["classes"])
