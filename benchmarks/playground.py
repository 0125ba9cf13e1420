"""Milliseconds from a change in the playground to its redraw, measured in Chromium.

    python -m benchmarks.playground [--repeats N]

A measurement starts when the event is dispatched, and ends after the frame with the new solution is painted.
It includes the request, both solves, the rendering on the server, and layout and paint in the browser.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.measurement import print_header, print_row

EXAMPLES = Path(__file__).parents[1] / "examples" / "data"
# The preset, machine, kernel and changed quantity of each case. Overlap has 50 points.
CASES = [
    ("Overlap", "SVMC", "rbf", "point"),
    ("Overlap", "SVMC", "rbf", "C"),
    ("Overlap", "SVMC", "linear", "point"),
    ("Overlap", "SVMC", "poly", "point"),
    ("Overlap", "SVMR", "rbf", "point"),
    ("Overlap", "RN", "rbf", "point"),
    ("synth_train.csv", "SVMC", "rbf", "point"),
]
MEASURE_CHANGES = """async ([quantity, repeats]) => {
  const [main, plot] = [document.querySelector("main"), document.getElementById("plot")];
  const slider = document.querySelector("[data-name=C] [type=range]");
  const pressKey = (key) => plot.dispatchEvent(new KeyboardEvent("keydown", { key }));
  const durations = [];
  pressKey("n");
  for (let index = 0; index < repeats; index++) {
    const start = performance.now();
    if (quantity === "point") {
      pressKey(["ArrowRight", "ArrowUp", "ArrowLeft", "ArrowDown"][Math.floor(index / 5) % 4]);
    } else {
      slider.value = -2 + (index % 21) / 5;
      slider.dispatchEvent(new Event("input"));
    }
    const observer = await new Promise((resolve) => {
      new MutationObserver((_, self) => main.ariaBusy === "false" && resolve(self))
        .observe(main, { attributes: true });
    });
    observer.disconnect();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    durations.push(performance.now() - start);
    const error = document.getElementById("error").textContent;
    if (error) throw new Error(error);
  }
  return durations;
}"""


def measure_cases(url: str, repeats: int) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(url)
        print_header(
            "playground", "Points", "Machine", "Kernel", "Change", "Median, ms", "95th percentile, ms"
        )
        for preset, machine, kernel, quantity in CASES:
            for name, label in (("preset", preset), ("machine", machine), ("kernel", kernel)):
                page.select_option(f"#{name}", label=label)
                page.wait_for_selector("main[aria-busy=false]")
            median, tail = np.percentile(page.evaluate(MEASURE_CHANGES, [quantity, repeats]), [50, 95])
            point_count = page.locator("#table tbody tr").count()
            print_row(point_count, machine, kernel, quantity, f"{median:.0f}", f"{tail:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=40, help="changes for each case")
    repeats = parser.parse_args().repeats
    command = [
        sys.executable,
        "-m",
        "svmcli",
        "playground",
        str(EXAMPLES / "synth_train.csv"),
        "--no-browser",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            measure_cases(server.stdout.readline().strip(), repeats)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
