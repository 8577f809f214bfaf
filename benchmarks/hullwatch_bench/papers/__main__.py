"""`python -m hullwatch_bench.papers`: the command, from the source folder of a box with nothing installed."""

import logging
import sys

from hullwatch.errors import HullwatchError
from hullwatch_bench.commands.papers import app

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("hullwatch_bench").setLevel(logging.INFO)
    try:
        app(prog_name="python -m hullwatch_bench.papers")
    except (HullwatchError, OSError) as error:
        sys.exit(f"error: {error}")
