"""Interleaved timing."""

import statistics
import time

#: A contender is not repeated past this many seconds in all.
PATIENCE = 6.0


def timed(fit):
    began = time.perf_counter()
    result = fit()
    return time.perf_counter() - began, result


def race(contenders, repeats=7, pause=0.15):
    """name -> (median seconds, result, setting), for name -> {setting: fit}.

    A first run of each setting warms it up and picks the fastest. It counts if too slow to repeat.
    """
    best = {}
    for name, settings in contenders.items():
        trials = [(*timed(fit), setting) for setting, fit in settings.items()]
        if len(trials) > 1 and trials[0][0] < 1:  # the first also paid for loading the library
            setting = trials[0][2]
            trials[0] = (*timed(settings[setting]), setting)
        best[name] = min(trials, key=lambda trial: trial[0])
    times = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, (first, _, setting) in best.items():
            if name == "marginqp" or sum(times[name]) + first < PATIENCE:
                time.sleep(pause)  # lets the last contender's threads stop spinning
                times[name].append(timed(contenders[name][setting])[0])
    return {name: (statistics.median(times[name] or [first]), *rest) for name, (first, *rest) in best.items()}


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s"


def table(columns, rows):
    """Print Markdown, a row as soon as it is known."""
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
