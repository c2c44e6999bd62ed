"""Make report.png from a report on the public trace that docs/results.md names.

rackslice simulate --racks 22 --faults fault_trace.json --fault-nodes 400 --runs 40 \
    --report out.html
python -m docs.images.make_report out.html
"""

import sys
from pathlib import Path

from tests.report.browser import find_chromium, launch, open_report

ONLY_THE_CHARTS = """
    header, footer, .cards, table, .footnote, .lead, section:not(#hours, #map) { display: none }
    body { padding-block: 4px 20px }
"""

with launch(find_chromium()) as browser, open_report(browser, Path(sys.argv[1]), 1160) as page:
    page.add_style_tag(content=ONLY_THE_CHARTS)
    page.locator("body").screenshot(path=Path(__file__).with_name("report.png"))
