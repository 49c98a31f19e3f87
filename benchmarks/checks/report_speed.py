"""How large a report is, how soon it opens in Chromium, and how long it takes to answer a key.

python -m benchmarks.checks.report_speed REPORT.html ...
"""

import json
import sys
import time
from pathlib import Path

from tests.support.browser import chromium, opened

# The time from a key's event to the frame after its handlers.
WATCH = """() => {
  window.delays = [];
  addEventListener("keydown", (event) => {
    requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - event.timeStamp)));
  }, true);
}"""
KEYS = ["/", *"sa war", *["Backspace"] * 6, "ArrowDown", "ArrowRight", *["ArrowDown"] * 4]


def measure(browser, file: Path) -> dict:
    start = time.perf_counter()
    with opened(browser, file) as page:
        page.wait_for_selector(".views .item")
        seconds = time.perf_counter() - start
        page.evaluate(WATCH)
        for key in KEYS:
            page.keyboard.press(key)
            page.wait_for_timeout(150)
        delays = sorted(page.evaluate("delays"))
    return {
        "megabytes": round(file.stat().st_size / 1e6, 2),
        "seconds_to_open": round(seconds, 2),
        "median_key_ms": round(delays[len(delays) // 2]),
        "slowest_key_ms": round(delays[-1]),
    }


if __name__ == "__main__":
    with chromium() as browser:
        for name in sys.argv[1:]:
            print(json.dumps({"report": name} | measure(browser, Path(name).resolve())), flush=True)
