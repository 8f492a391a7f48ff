"""Take docs/family.png: the Family view of the demo's conversation.

It needs Chromium on the PATH and the extra ``browser``. Run ``python -m docs.family_screenshot``.
"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.support.browser import chromium
from tests.support.ui import running_ui

PICTURE = Path(__file__).with_name("family.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        program = [sys.executable, "-m", "hermes_tracing"]
        subprocess.run([*program, "demo", "--home", home], check=True, stdout=subprocess.DEVNULL)
        listed = subprocess.check_output([*program, "list", "--type", "user", "--json", "--home", home])
        with running_ui("ui", "--no-open", "--home", home) as url:
            page = browser.new_page(viewport={"width": 1240, "height": 400}, device_scale_factor=2)
            page.goto(f"{url}&family={json.loads(listed)[0]['own_session_id']}")
            picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    # A palette makes the file a third of the size, and the page has few colours.
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(
        PICTURE, optimize=True
    )
    print(f"Wrote {PICTURE} ({PICTURE.stat().st_size // 1000} kB)")


if __name__ == "__main__":
    main()
