"""Time whole commands, start-up included: beside a scikit-learn script, and each on two sizes of input.

python -m benchmarks.commands [script] [sizes]
"""

import argparse
import contextlib
import tempfile

from benchmarks.datasets import load_frame
from benchmarks.measurement import print_header, print_row, time_python

FIT_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
table = pd.read_csv("data.csv")
x, y = pd.get_dummies(table.iloc[:, :-1]), table.iloc[:, -1]
C = float(sys.argv[2])
machine = SVC(C=C) if sys.argv[1] == "svc" else SVR(C=C, epsilon=0.1)
scaler = StandardScaler().fit(x)
# As in svmcli, indicator columns are not scaled.
is_indicator = (x.dtypes == bool).to_numpy()
scaler.mean_[is_indicator], scaler.scale_[is_indicator] = 0, 1
scaled = scaler.transform(x)
machine.set_params(gamma=1 / scaled.var(axis=0).sum(), cache_size=2000).fit(scaled, y)
pickle.dump(make_pipeline(scaler, machine), open("model.pickle", "wb"))
"""
PREDICT_SCRIPT = """
import pickle, sys
import pandas as pd
x = pd.get_dummies(pd.read_csv("data.csv").iloc[:, :-1])
pd.Series(pickle.load(open("model.pickle", "rb")).predict(x)).to_csv(sys.stdout, index=False)
"""
# The data set, its row count, the kind and C.
SCRIPT_WORKLOADS = (
    ("letter", 500, "svc", 10),
    ("letter", 20_000, "svc", 10),
    ("shuttle", 58_000, "svc", 10),
    ("cps1988", 28_155, "svr", 1),
    ("classes200", 2000, "svc", 1),
)
SMALL_ROW_COUNT = 200
# Each command, with the row count of its large run. The first writes the model that others read.
COMMANDS = {
    "fit data.csv -o model.json": 20_000,
    "predict model.json data.csv": 20_000,
    "score model.json data.csv": 20_000,
    "vectors model.json": 20_000,
    "plot model.json data.csv -o plot.png": 20_000,
    "export model.json --to libsvm -o exported": 20_000,
    "tune data.csv": 2000,
    "path data.csv": 5000,
    "explain data.csv": 500,
    "explain data.csv -o page.html": 500,
    "equivalence data.csv --features weight --target ageOFocc": 2000,
    "fit data.csv --kind rvm": 5000,
    "fit data.csv --kind bpm": 5000,
}


def compare_with_script() -> None:
    print_header("beside a script", "Command", "svmcli, s", "pandas + scikit-learn, s", "Ratio")
    print_row("--help", f"{time_python('-m', 'svmcli', '--help'):.2f}", "", "")
    for name, row_count, kind, cost in SCRIPT_WORKLOADS:
        load_frame(name).head(row_count).to_csv("data.csv", index=False)
        for command, script in (
            (f"fit data.csv --kind {kind} -C {cost} -o model.json", FIT_SCRIPT),
            ("predict model.json data.csv", PREDICT_SCRIPT),
        ):
            seconds = time_python("-m", "svmcli", *command.split())
            script_seconds = time_python("-c", script, kind, cost)
            title = f"{command.split()[0]}, {name}, {row_count:,} rows"
            print_row(title, f"{seconds:.2f}", f"{script_seconds:.2f}", f"{script_seconds / seconds:.1f}")


def compare_sizes() -> None:
    frame = load_frame("crashes").sample(frac=1, random_state=0)

    def time_command(command: str, row_count: int) -> str:
        frame.head(row_count).to_csv("data.csv", index=False)
        return f"{time_python('-m', 'svmcli', *command.split(), time_budget=2):.1f}"

    print_header("every command", "Command", f"{SMALL_ROW_COUNT} rows, s", "Large, s", "Its rows")
    small_seconds = {command: time_command(command, SMALL_ROW_COUNT) for command in COMMANDS}
    for command, row_count in COMMANDS.items():
        print_row(f"`{command}`", small_seconds[command], time_command(command, row_count), f"{row_count:,}")


def main() -> None:
    tables = {"script": compare_with_script, "sizes": compare_sizes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables), help="default: both")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in parser.parse_args().tables or tables:
            tables[name]()


if __name__ == "__main__":
    main()
