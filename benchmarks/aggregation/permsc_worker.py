"""Reads one JSON election per line, and writes permsc's time and order. Runs in permsc's interpreter."""

import importlib
import importlib.util
import json
import sys
import time

import numpy as np

# Skipping the package's __init__ avoids its LLM and data-set dependencies.
sys.modules["permsc"] = importlib.util.module_from_spec(importlib.util.find_spec("permsc"))
aggregator = importlib.import_module("permsc.aggregator").KemenyOptimalAggregator()
aggregator.aggregate(np.array([[0, 1, 2]]), verbose=False)  # numba compiles here, outside the timings
print("ready", flush=True)
for line in sys.stdin:
    preferences = np.array(json.loads(line))
    start_time = time.perf_counter()
    order = aggregator.aggregate(preferences, verbose=False)
    print(json.dumps([time.perf_counter() - start_time, order.tolist()]), flush=True)
