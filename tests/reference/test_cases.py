"""Edge cases, compared with answers from Clarabel, a direct solve or exact arithmetic."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest

CASES = json.loads((Path(__file__).parents[1] / "cases" / "cases.json").read_text())


@pytest.mark.parametrize("solver_flag", ["--form=dual", "--form=primal", "--route=working-set"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, solver_flag, cases, svmcli, report, tmp_path):
    case, model = CASES[name], tmp_path / "model.json"
    arguments = ["fit", cases / case["file"], *case["args"].split(), solver_flag, "-o", model]
    if "error" in case:
        result = svmcli(*arguments, code=1)
        assert all(word in result.stderr for word in case["error"])
        assert not result.stdout and not model.exists()
        return

    machine = report(*arguments)["machines"][0]
    assert machine["gap"] <= 1e-8
    assert machine["form"] == ("primal" if "primal" in solver_flag else "dual")
    if "primal" in case:
        assert machine["primal"] == pytest.approx(case["primal"], rel=1e-6, abs=0)
    for field in {"b", "b_interval"} & set(case):
        assert machine[field] == pytest.approx(case[field], rel=1e-5, abs=1e-9)
    if "support_rows" in case:
        assert [vector["row"] for vector in machine["support_vectors"]] == case["support_rows"]
    if "new" in case:
        output = svmcli("predict", model, cases / case["new"], "--decision").stdout
        predicted = pd.read_csv(io.StringIO(output), dtype={"prediction": str})
        if "values" in case:
            expected = [float("nan") if value is None else value for value in case["values"]]
            assert list(predicted["decision"]) == pytest.approx(expected, rel=1e-5, nan_ok=True)
        if "labels" in case:
            assert list(predicted["prediction"]) == case["labels"]
