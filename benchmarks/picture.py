"""The README's picture: the top of a real report, with its map beside its learning curve.

    python benchmarks/picture.py BOLOGNA.toml

BOLOGNA.toml is a scenario with Bologna's trace and its signalled junctions, which is run over 802.11p. The
folder of a finished run will do as well. It needs Chromium.
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from roadfed import Scenario, run
from roadfed.reports.writing import report

SIDE_BY_SIDE = """
    body { margin: 0 auto; padding: .5rem 1.25rem; }
    main { display: grid; grid-template-columns: 3fr 2fr; gap: 1.5rem; }
    section { min-width: 0; }
    h2 { margin-top: 1rem; border: 0; padding: 0; }
    section:nth-of-type(n + 3), section p, figure:has(#by-round), details, .save { display: none; }
    #map { height: 34rem !important; }
    #by-time, #by-bytes { height: 18rem; }
"""


def picture(page_file, out):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1160, "height": 900}, device_scale_factor=1.5)
        page.goto(page_file.as_uri())
        page.add_style_tag(content=SIDE_BY_SIDE)
        page.evaluate(
            """async () => {
                for (const id of ["map", "by-time", "by-bytes"]) await Plotly.Plots.resize(id);
                const [left, bottom, right, top] = firstView.sections[0].map.box;
                await Plotly.relayout("map", {
                    "xaxis.range": [left - 150, right + 150], "yaxis.range": [bottom - 150, top + 150]
                });
            }"""
        )
        shot = Image.open(io.BytesIO(page.locator("body").screenshot()))
    shot.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(out, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/report.png")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.source
        if not folder.is_dir():
            folder = run(Scenario.load(args.source, {"radio.kind": "802.11p"}), Path(scratch, "run")).folder
        picture(report(folder, Path(scratch, "report.html")), args.out)
