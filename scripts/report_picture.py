"""Saves the first screen of a study's report as the picture in the README.

    dse run camera
    python scripts/report_picture.py results/camera docs/images/report.png

It needs the `dev` extra, and `chromium` on PATH.
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH_PX = 1140
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def main(folder: str, picture: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        tab = browser.new_page(viewport={"width": WIDTH_PX, "height": 2000})
        tab.goto(Path(folder, "report.html").resolve().as_uri())
        tab.wait_for_selector("body[data-drawn]", timeout=120_000)
        bottom_px = tab.evaluate("document.getElementById('summary').getBoundingClientRect().bottom + 16")
        shot = tab.screenshot(clip={"x": 0, "y": 0, "width": WIDTH_PX, "height": bottom_px})
    Image.open(io.BytesIO(shot)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(picture, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
