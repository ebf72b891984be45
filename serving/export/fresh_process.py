"""Run requests against a SavedModel in a fresh process, which has none of the model's code."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from serving.session import Session

if __name__ == "__main__":
    session = Session(sys.argv[1])
    # A signature's first call optimises its graph, which takes seconds on one core.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = list(pool.map(lambda request: session.run(*request), json.load(sys.stdin)))
    json.dump(answers, sys.stdout, default=lambda array: array.tolist())
